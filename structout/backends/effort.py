"""Work that is worth trying, but not worth failing a request for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from structout.errors import LimitError
from structout.meter import Meter, current_meter


class TooLarge(Exception):
    """A part of a grammar would cost too much. Something wider must stand in for it, or another engine take it."""


@contextmanager
def at_most(steps: int) -> Iterator[None]:
    """Raise `TooLarge` past `steps`, which the request is not charged for. Its deadline still holds."""
    request = current_meter()
    try:
        with Meter(replace(request.limits, work=steps), pause=request.check):
            yield
    except LimitError:
        request.check()
        raise TooLarge from None
