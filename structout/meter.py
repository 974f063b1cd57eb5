"""The meter that holds a compile, a mask or a token to its limit on work and to its deadline."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter, thread_time
from typing import Final, final

from mypy_extensions import mypyc_attr

from structout.errors import LimitError, too_deep
from structout.limits import Limits
from structout.memos import SHARED, Memos, Worker, this_thread

_STEPS_BETWEEN_CHECKS: Final = 64
_DEFAULT_LIMITS: Final = Limits()


@final
class Clock:
    """What every limit on time goes by: the CPU seconds of the calling thread, so that waiting costs a job nothing.

    Tests replace both of its readings.
    """

    def __init__(self) -> None:
        self.now: Callable[[], float] = thread_time
        self.wall: Callable[[], float] = perf_counter
        """Elapsed time, which runs at least as fast as `now` and is read without a system call."""


clock: Final = Clock()


@final
@mypyc_attr(acyclic=True)
class Meter:
    """Counts the work of one job and stops it at its limit or its deadline.

    Nothing can interrupt a thread from outside, so every loop that a spec can make long calls `spend`. A meter that
    runs inside another has its own limit on work, and keeps to the other's deadline too.
    """

    def __init__(
        self,
        limits: Limits,
        timeout: float | None = None,
        pause: Callable[[], None] | None = None,
        memos: Memos | None = None,
    ) -> None:
        """What the job works out belongs to `memos`; by default, to the owner that the thread already works for."""
        self.limits = limits
        self.work = limits.work
        self._timeout = timeout
        self._deadline = None if timeout is None else clock.now() + timeout
        self._pause = pause
        self._memos = memos
        self._outer_memos = SHARED
        self._outer: Meter | None = None
        self._thread: Worker | None = None
        self._entries = 0
        self._spent = 0
        self._next_check = _STEPS_BETWEEN_CHECKS

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent >= self._next_check:
            self._next_check = self._spent + _STEPS_BETWEEN_CHECKS
            self.check()

    def check(self) -> None:
        """Raise if the job is out of work or time; otherwise let more urgent threads run."""
        if self._spent > self.work:
            raise LimitError(f"the spec takes more than {self.work:,} steps of work; simplify it", "work")
        if self._deadline is not None and clock.now() >= self._deadline:
            raise LimitError(f"the spec did not compile within {self._timeout:g} s", "compile_timeout")
        if self._pause is not None:
            self._pause()
        if self._outer is not None:
            self._outer.check()

    def spend_seconds(self, seconds: float) -> None:
        """Charge time that the clock does not see, such as that of a child process."""
        if self._deadline is not None:
            self._deadline -= seconds
        self.check()

    @contextmanager
    def stopped_clock(self) -> Iterator[None]:
        """Leave out of the time-out what is not the spec's fault, such as loading an engine."""
        started = clock.now()
        try:
            yield
        finally:
            if self._deadline is not None:
                self._deadline += clock.now() - started

    def __enter__(self) -> "Meter":
        """From here on, this thread's `spend` calls are charged to this meter."""
        if not self._entries:
            self._thread = thread = this_thread()
            outer: Meter | None = thread.meter
            if outer is not None:  # A long run of jobs that are each too short to check must check too.
                outer._next_check -= _STEPS_BETWEEN_CHECKS // 4
                outer.spend(0)
            self._outer, self._outer_memos = outer, thread.owner
            thread.meter, thread.owner = self, self._memos or thread.owner
        self._entries += 1
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._entries -= 1
        if not self._entries and self._thread is not None:
            self._thread.meter, self._thread.owner = self._outer, self._outer_memos
            self._outer, self._outer_memos = None, SHARED
        if kind is RecursionError:
            raise too_deep() from None


def spend(steps: int = 1) -> None:
    """Charge the running job, if there is one."""
    meter: Meter | None = this_thread().meter
    if meter is not None:
        meter.spend(steps)


def current_meter() -> Meter:
    """The meter of the running job; outside of one, a new meter with the default limits."""
    meter: Meter | None = this_thread().meter
    return meter or Meter(_DEFAULT_LIMITS)


class TooLarge(Exception):
    """Work that was worth trying, but not worth failing a request for, has run out of steps."""


@contextmanager
def at_most(steps: int) -> Iterator[None]:
    """Raise `TooLarge` past `steps`, which the running job is not charged for. Its deadline still holds."""
    job = current_meter()
    meter = Meter(job.limits)
    meter.work = steps
    try:
        with meter:
            yield
    except LimitError:
        job.check()
        raise TooLarge from None
