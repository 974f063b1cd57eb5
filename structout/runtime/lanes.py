"""A thread pool in which quick tasks do not wait for slow ones, though nobody knows beforehand which are which."""

import logging
import threading
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from math import inf
from time import perf_counter
from typing import TypeAlias

from structout.runtime.pool import GilYielder, Workers

logger = logging.getLogger(__name__)

Task: TypeAlias = Callable[[Callable[[], None]], "Task | None"]
"""It gets a function to call often, and may be stopped there and run again. It may return a task to go on with."""

_LANE_SECONDS = (0.05, 1.0, inf)
_LONGEST_STRETCH = 0.002
"""More than this between two pauses is as a rule an import, or a wait for the GIL, and not the task's own work."""


class Overtaken(BaseException):
    """Stops a task that must wait for a place in the next lane. It is no `Exception`, so that nothing swallows it."""


class Lanes:
    """A multilevel feedback queue. Each lane runs up to `width` tasks, and takes the smallest that waits first.

    A task that has used up its lane's time moves on to the next. If that is full, it is stopped, which frees its
    memory, and starts again when there is room.
    """

    def __init__(self, width: int, yielder: GilYielder) -> None:
        self._width = width
        self._yielder = yielder
        self._workers = Workers(width * len(_LANE_SECONDS), "structout-compile")
        self._waiting: list[list[tuple[int, int, Task]]] = [[] for _ in _LANE_SECONDS]
        self._running = [0] * len(_LANE_SECONDS)
        self._arrivals = count()
        self._lock = threading.Lock()

    def submit(self, task: Task, size: int) -> None:
        self._wait_in(0, task, size)
        self._workers.submit(self._work)

    def close(self) -> None:
        self._workers.close()

    def _wait_in(self, lane: int, task: Task, size: int) -> None:
        entry = (size, next(self._arrivals), task)
        with self._lock:
            heappush(self._waiting[lane], entry)

    def _work(self) -> None:
        """Places are taken and given back only here, where no Ctrl-C can come between the two."""
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._lock:
            ready = [lane for lane, tasks in enumerate(self._waiting) if tasks and self._running[lane] < self._width]
            if not ready:
                return False
            turn = _Turn(ready[0])
            size, _, first = heappop(self._waiting[turn.lane])
            self._running[turn.lane] += 1
        if ready[1:]:
            self._workers.submit(self._work)
        task: Task | None = first
        try:
            while task:
                task = task(lambda: self._pause(turn))
        except Overtaken:
            assert task
            self._wait_in(turn.lane + 1, task, size)
        except BaseException as error:  # A future's callback can raise one; the other tasks must still run.
            logger.warning("a compile's thread caught %s", type(error).__name__)
        with self._lock:
            self._running[turn.lane] -= 1
        return True

    def _pause(self, turn: "_Turn") -> None:
        turn.seconds += min(perf_counter() - turn.resumed, _LONGEST_STRETCH)
        if turn.seconds > _LANE_SECONDS[turn.lane]:
            self._move_on(turn)
        self._yielder.give_way(turn.lane > 0 and bool(self._running[0] or self._waiting[0]))
        turn.resumed = perf_counter()

    def _move_on(self, turn: "_Turn") -> None:
        with self._lock:
            if self._running[turn.lane + 1] >= self._width:
                if self._waiting[turn.lane]:
                    raise Overtaken
                return  # It is in nobody's way yet.
            self._running[turn.lane] -= 1
            self._running[turn.lane + 1] += 1
            turn.lane += 1
        self._workers.submit(self._work)


class _Turn:
    """One run of a task: where it is, and how long it has worked."""

    def __init__(self, lane: int) -> None:
        self.lane = lane
        self.seconds = 0.0
        self.resumed = perf_counter()
