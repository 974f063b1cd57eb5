"""What one request may cost, and the meter that holds a compile to it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass, fields

from structout.errors import LimitError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The bounds on what one request may cost. Past one, `LimitError` names it."""

    spec_bytes: int = 4 << 20
    """The size of a spec as text."""
    depth: int = 128
    """The nesting of a schema, a regex or a grammar."""
    work: int = 3_000_000
    """The steps spent on compiling one spec, or later on one mask or token."""
    mask_milliseconds: int = 200
    """The CPU time that one request's masks may take on average. A few may take 25 times this between them."""
    regex_size: int = 100_000
    """The characters in one regex."""
    bad_words: int = 10_000
    """The words in one request's list."""
    waiting_compiles: int = 4096
    """The distinct specs that a manager has queued or is compiling."""
    grammar_cache_bytes: int = 512 << 20
    """The compiled grammars that are kept for reuse."""
    mask_cache_bytes: int = 256 << 20
    """The states and masks that are kept for reuse."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 0:
                raise ValueError(f"Limits.{field.name} must be a whole number, 0 or more, not {value!r}")


_STEPS_BETWEEN_CHECKS = 64


class Meter:
    """Counts the work of one job and stops it at its limit or its deadline.

    Nothing can interrupt a thread from outside, so every loop that a spec can make long calls `spend`.
    """

    def __init__(self, limits: Limits, timeout: float | None = None, pause: Callable[[], None] | None = None) -> None:
        self.limits = limits
        self._timeout = timeout
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._pause = pause
        self._entries: list[Token[Meter | None]] = []
        self._spent = 0
        self._next_check = _STEPS_BETWEEN_CHECKS

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent >= self._next_check:
            self._next_check = self._spent + _STEPS_BETWEEN_CHECKS
            self.check()

    def check(self) -> None:
        """Raise if the job is out of work or time; otherwise let more urgent threads run."""
        if self._spent > self.limits.work:
            raise LimitError(f"the spec takes more than {self.limits.work:,} steps of work; simplify it", "work")
        if self._deadline is not None and time.monotonic() > self._deadline:
            raise LimitError(f"the spec did not compile within {self._timeout:g} s", "compile_timeout")
        if self._pause is not None:
            self._pause()

    @contextmanager
    def stopped_clock(self) -> Iterator[None]:
        """Leave out of the time-out what is not the spec's fault, such as loading an engine."""
        started = time.monotonic()
        try:
            yield
        finally:
            if self._deadline is not None:
                self._deadline += time.monotonic() - started

    def __enter__(self) -> "Meter":
        """From here on, this thread's `spend` calls are charged to this meter."""
        self._entries.append(_running.set(self))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _running.reset(self._entries.pop())
        if kind is RecursionError:
            raise LimitError("the spec is nested too deeply", "depth") from None


_running: ContextVar[Meter | None] = ContextVar("meter", default=None)
_DEFAULT_LIMITS = Limits()


def spend(steps: int = 1) -> None:
    """Charge the running job, if there is one."""
    if meter := _running.get():
        meter.spend(steps)


def current_meter() -> Meter:
    """The meter of the running job; outside of one, a new meter with the default limits."""
    return _running.get() or Meter(_DEFAULT_LIMITS)
