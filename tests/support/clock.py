"""A clock for tests of the limits on time, so that none depends on the machine's speed."""

import threading
from collections import Counter
from contextlib import contextmanager

from structout.meter import clock


@contextmanager
def ticking(seconds):
    """Each time that a thread reads the clock, it has worked for `seconds` more. With 0, no time passes."""
    real, readings = (clock.now, clock.wall), Counter()

    def now():
        readings[threading.get_ident()] += 1
        return seconds * readings[threading.get_ident()]

    clock.now = clock.wall = now
    try:
        yield
    finally:
        clock.now, clock.wall = real
