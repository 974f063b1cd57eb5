"""The threads that compile, and how they keep out of the way of the thread that steps."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from structout.core.batch import BatchStepper

_T = TypeVar("_T")

_TURN_SECONDS = 200e-6
_BUSY_SECONDS = 1.0


def usable_cpus() -> int:
    """The CPUs that this process may run on, and no more than a container's quota gives it."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())
        cpus = min(cpus, -(-quota // period))
    return cpus


class Workers:
    """A pool that starts its threads when it gets work. Where it has none, it does the work in `submit`."""

    def __init__(self, threads: int, name: str) -> None:
        self._idents: set[int] = set()
        self._pool = ThreadPoolExecutor(threads, name, self._enrol) if threads else None

    def _enrol(self) -> None:
        self._idents.add(threading.get_ident())

    def submit(self, work: Callable[[], object]) -> None:
        """`work` must do no harm if it is called twice, as it may be when a thread cannot be started."""
        if self._pool is not None:
            with suppress(RuntimeError):
                self._pool.submit(work)
                return
        work()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=threading.get_ident() not in self._idents)


class GilYielder:
    """Makes compiles give up the GIL often while a host is stepping.

    Python takes the GIL from a busy thread only after 5 ms, which is many times the length of a step.
    """

    def __init__(self, stepper: BatchStepper) -> None:
        self._stepper = stepper
        self._turn_ends = 0.0

    def give_way(self, is_needed: bool = False) -> None:
        """With `is_needed`, it does so whether or not a host is stepping."""
        now, stepper = time.perf_counter(), self._stepper
        if now > self._turn_ends and (
            is_needed or (now - stepper.last_step < _BUSY_SECONDS and threading.get_ident() != stepper.thread)
        ):
            time.sleep(1e-6)  # The shortest sleep is long enough for a waiting thread to wake.
            self._turn_ends = time.perf_counter() + _TURN_SECONDS

    def note_waiting(self) -> None:
        """If the thread that steps is about to wait for a compile, there is no step to make way for."""
        if threading.get_ident() == self._stepper.thread:
            self._stepper.last_step = 0.0


class Promise(Future[_T]):
    """A future that its holder may cancel at any time before it is done."""

    def __init__(self, yielder: GilYielder) -> None:
        super().__init__()
        self._yielder = yielder
        self._first_cancel = threading.Lock()

    def result(self, timeout: float | None = None) -> _T:
        if not self.done():
            self._yielder.note_waiting()
        return super().result(timeout)

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled and self._first_cancel.acquire(blocking=False):
            self.set_running_or_notify_cancel()  # `concurrent.futures.wait` does not see a cancellation before this.
        return cancelled

    def settle(self, produce: Callable[[], _T]) -> "Promise[_T]":
        """Take the result of `produce`, or its error, unless the promise is done. An interrupt is raised as well."""
        if not self.done():
            try:
                self.fulfil(produce())
            except BaseException as error:
                self.fail(error)
                if not isinstance(error, Exception):
                    raise
        return self

    def fulfil(self, result: _T) -> None:
        """A promise that is done stays as it is."""
        with suppress(InvalidStateError):
            self.set_result(result)

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.set_exception(error)

    def when_done(self, call: Callable[[], None]) -> None:
        """Unlike a callback, `call` is let go of afterwards, with all that it holds."""
        calls = [call]
        self.add_done_callback(lambda _: calls.pop()())

    def abandon(self, error: Exception) -> None:
        """Fail in a forked child, where the thread that would settle this, and may hold its lock, does not exist."""
        super().__init__()
        self.set_exception(error)
