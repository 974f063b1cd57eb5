"""How background work shares the GIL: one task at a time, in short turns, with rests that leave it to the host.

Python takes the GIL from a busy thread only after 5 ms, and a forward pass must get it back after each of its
operations. Handing it over more often is not enough, as the host would still wait for a turn after each one. So while
the process's other threads are at work, each turn is followed by a rest that is five times as long. A host that is
idle, or blocked, earns no rests.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from math import inf
from time import perf_counter, process_time, thread_time

_SHORT_TURN = 0.0003
_LONG_TURN = 0.004
"""For when the host is neither stepping nor at work: even the shortest rest costs the task 70 µs."""
_SHORTEST_REST = 0.00002
_LONGEST_REST = 0.25
_REST_PER_WORK = 5
"""Each change of hands costs the host a wake-up too, and it must keep two thirds of its speed."""
_CREDIT_PER_HOST_WORK = 8
"""A host that waits for the GIL uses no CPU, so each second that it does use earns it this many of rest."""
_MOST_CREDIT = 0.01
_LEAST_CREDIT = -0.002
"""A paused task's CPU time passes for the host's until that task next reports it, and is then taken off again."""
_STEPPING_SECONDS = 0.1
_BLOCKED_SECONDS = 0.05
"""A task that has not paused for so long is taken to be blocked, as in an import or an engine, and is passed over."""
_POLL_SECONDS = 0.02
_FIRST_LEVEL_SECONDS = 0.05
_BOOST_SECONDS = 0.1

_arrivals = count()


class Task:
    """One piece of background work, as the scheduler sees it. The lowest `rank` runs.

    Masks go before compiles, and small compiles before large ones. Nobody knows beforehand which will be slow, so a
    compile sinks a level after 50 ms, and again each time that it has run four times as long.
    """

    def __init__(self, size: int, is_mask: bool) -> None:
        self.is_mask = is_mask
        self.arrival = next(_arrivals)
        self.rank = self._own_rank = (-1 if is_mask else 0, size, self.arrival)
        self._boost_ends = 0.0
        self.seconds = 0.0
        self.last_seen = 0.0
        self.turn_ends = 0.0
        self.is_awaited = False
        """Whether the host is blocked on it. A mask then has no forward pass to overlap, and takes no rests."""
        # A Ctrl-C in `wake` could leave an Event locked, and `SimpleQueue.get` can hang for good on a tiny time-out.
        self._asleep = threading.Lock()
        self._asleep.acquire()

    def charge(self, seconds: float) -> None:
        self.seconds += seconds
        level, size, arrival = self._own_rank
        if not self.is_mask and self.seconds > _FIRST_LEVEL_SECONDS * 4**level:
            self._own_rank = (level + 1, size, arrival)
        if self.seconds >= self._boost_ends:
            self.rank = self._own_rank

    def boost(self) -> None:
        """Go before all other compiles for a moment."""
        self.rank, self._boost_ends = min(self.rank, (0, -1, self.arrival)), self.seconds + _BOOST_SECONDS

    def sleep(self, seconds: float) -> None:
        self._asleep.acquire(timeout=seconds)

    def wake(self) -> None:
        """End this sleep, or else the next."""
        with suppress(RuntimeError):  # It has been woken already.
            self._asleep.release()


class Turns:
    """Decides which task runs, and when all rest. There is one for the process, as there is one GIL.

    It has no lock: a race at worst makes one turn or one rest too long.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._tasks: set[Task] = set()
        self._stepped_at = -inf
        self._compiles_resume = self._masks_resume = 0.0
        """When each kind of task has rested enough. A mask does not pay for a compile's turn."""
        self._credit = 0.0
        """The seconds of rest that the host has earned, and not yet had."""
        self._own_work = 0.0
        """The seconds for which tasks have run since the last rest."""
        self._process_time = 0.0
        self._thread = threading.local()

    def has(self, task: Task) -> bool:
        return task in self._tasks

    def note_step(self) -> None:
        """A step is too brief to count as work, but the next must not wait for a long turn."""
        self._stepped_at = perf_counter()

    def note_waiting(self) -> None:
        """The host is blocked on a task, so no step is about to come."""
        self._stepped_at = -inf

    def begin(self, task: Task, check: Callable[[], None]) -> None:
        """Wait for the task's first turn. `check` is called meanwhile, and raises to stop the task."""
        self._own_work += self._count_work(is_after_idling=not self._tasks)
        self._tasks.add(task)
        self._wait(task, check)

    def pause(self, task: Task, check: Callable[[], None]) -> None:
        """End the task's turn, and wait for its next."""
        rank = task.rank
        self._end_turn(task)
        if task.rank != rank:
            self._wake_first()
        self._wait(task, check)

    def end(self, task: Task) -> None:
        self._end_turn(task)
        self._tasks.discard(task)
        self._wake_first()

    def _wait(self, task: Task, check: Callable[[], None]) -> None:
        while True:
            now = task.last_seen = perf_counter()
            check()
            rest = (self._masks_resume if task.is_mask else self._compiles_resume) - now
            if any(other.rank < task.rank and now - other.last_seen < _BLOCKED_SECONDS for other in self._tasks.copy()):
                task.sleep(_POLL_SECONDS)
            elif rest > 0 and not task.is_awaited:
                task.sleep(min(rest, _POLL_SECONDS))
            else:
                task.turn_ends = now + self._turn_seconds(now) - self._own_work
                return
            self._count_work()

    def _turn_seconds(self, now: float) -> float:
        is_needed = self._credit > _SHORT_TURN or now - self._stepped_at < _STEPPING_SECONDS
        return _SHORT_TURN if is_needed else _LONG_TURN

    def _end_turn(self, task: Task) -> None:
        now = perf_counter()
        task.charge(now - task.last_seen)
        # A task that the system had set aside has kept the GIL for longer than its CPU time.
        self._own_work += max(self._count_work(), now - task.last_seen)
        if now < task.turn_ends:
            return  # The next task gets what is left of the turn.
        rest = max(min(_REST_PER_WORK * self._own_work, self._credit, _LONGEST_REST), 0.0)
        self._credit = max(min(self._credit - rest, _MOST_CREDIT), _LEAST_CREDIT)
        self._own_work, ends = 0.0, perf_counter() + max(rest, _SHORTEST_REST)
        self._compiles_resume = max(self._compiles_resume, ends)
        if task.is_mask:
            self._masks_resume = ends

    def _count_work(self, is_after_idling: bool = False) -> float:
        """This thread's CPU time since it last asked. What else the process has used, outside tasks, is the host's."""
        thread, process = thread_time(), process_time()
        own = thread - getattr(self._thread, "time", 0.0)
        if not is_after_idling:
            self._credit += _CREDIT_PER_HOST_WORK * (process - self._process_time - own)
        self._thread.time, self._process_time = thread, process
        return own

    def _wake_first(self) -> None:
        if tasks := self._tasks.copy():
            min(tasks, key=lambda task: task.rank).wake()


turns = Turns()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=turns.reset)
