"""The work that a manager does before a request has its matcher: reading its spec, compiling, and starting."""

import threading
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from structout.backends.protocol import BackendChoice
from structout.compiler import Compiler
from structout.errors import LimitError, StructoutError
from structout.grammar import Grammar
from structout.intake.stand_ins import Spec
from structout.intake.unread import Unread
from structout.limits import Limits
from structout.matcher import Matcher
from structout.meter import Meter
from structout.options import Options
from structout.runtime.lanes import Lanes, Overtaken, Task
from structout.runtime.loader import Loader
from structout.runtime.pool import GilYielder, Promise

_Pause: TypeAlias = Callable[[], None]
_CALLER_SECONDS = 0.001
"""How long the thread that submits a request may spend on starting it."""


class Job(NamedTuple):
    """What requests can share. `spec` is None for those that have no grammar."""

    spec: Spec | Unread | None
    backend: BackendChoice


class _Request(NamedTuple):
    promise: Promise[Matcher]
    options: Options


class _Unwanted(BaseException):
    """Stops work whose requests have all been cancelled, or failed by `close`."""


class CompileQueue:
    """Requests for one spec share its compile. With no `threads`, all work is done in `submit`."""

    def __init__(
        self, loader: Loader, limits: Limits, timeout: float | None, threads: int, yielder: GilYielder
    ) -> None:
        self._loader = loader
        self._limits = limits
        self._timeout = timeout
        self._lanes = Lanes(threads, yielder) if threads else None
        self._yielder = yielder
        self._lock = threading.Lock()
        self._jobs: dict[Job, list[_Request]] = {}
        self.pending: set[Promise[Matcher]] = set()
        self.ended: str | None = None
        """Why it takes no more requests."""

    @property
    def waiting(self) -> int:
        return len(self._jobs)

    @property
    def is_at_work(self) -> bool:
        return bool(self._jobs or self.pending or self._loader.is_at_work)

    def check_open(self) -> None:
        if self.ended:
            raise StructoutError(self.ended)

    def close(self) -> None:
        """Fail all who wait first: a compile stops only at its next pause."""
        self.ended = self.ended or "the manager is closed"
        for promise in self.pending.copy():
            promise.fail(StructoutError(self.ended))
        self._loader.close(StructoutError(self.ended))
        if self._lanes:
            self._lanes.close()

    def submit(self, job: Job, options: Options, promise: Promise[Matcher]) -> None:
        """The caller must fail `promise` with whatever this raises."""
        compiler, spec = self._loader.compiler, job.spec
        grammar = compiler.cached((spec, job.backend)) if compiler and spec and not isinstance(spec, Unread) else None
        if grammar and self._lanes and (matcher := self._started_at_once(grammar, options)):
            promise.set_result(matcher)
            return
        self.pending.add(promise)
        try:
            if self._lanes is None:
                grammar = grammar or self._compile(self._loader.load(), job, self._pause_in_caller)
                promise.fulfil(self._matcher(grammar, options, self._pause_in_caller))
            elif grammar:
                self._lanes.submit(partial(self._start, grammar, _Request(promise, options)), 0)
            else:
                self._join(job, _Request(promise, options), self._lanes)
            self.check_open()  # `close` may have missed this promise.
        finally:
            promise.add_done_callback(self.pending.discard)

    def _started_at_once(self, grammar: Grammar, options: Options) -> Matcher | None:
        """A request like an earlier one is quick to start, unless what they share has left a cache."""
        if grammar._factory.is_prepared(options):
            try:
                with Meter(self._limits, _CALLER_SECONDS):
                    return grammar._matcher(options)
            except LimitError as error:
                if error.limit != "compile_timeout":
                    raise
        return None

    def _pause_in_caller(self) -> None:
        self.check_open()
        self._yielder.give_way()

    def _join(self, job: Job, request: _Request, lanes: Lanes) -> None:
        loading, requests = self._loader.load(), [request]
        try:
            with self._lock:
                if (shared := self._jobs.get(job)) is not None:
                    shared.append(request)
                    return
                if len(self._jobs) >= (allowed := self._limits.waiting_compiles):
                    reason = f"{allowed:,} specs are waiting to be compiled; try again later"
                    raise LimitError(reason, "waiting_compiles")
                self._jobs[job] = requests
            task, size = partial(self._run, loading, job, requests, lanes), job.spec.nbytes if job.spec else 0
            loading.when_done(partial(lanes.submit, task, size))
        except BaseException as error:  # After a Ctrl-C here, nobody might ever run the job.
            self._leave(job, requests)
            for stranded in requests:
                stranded.promise.fail(error)
            raise

    def _leave(self, job: Job, requests: list[_Request]) -> None:
        """Let no more requests join these."""
        with self._lock:
            if self._jobs.get(job) is requests:
                del self._jobs[job]

    def _run(
        self, loading: Promise[Compiler], job: Job, requests: list[_Request], lanes: Lanes, pause: _Pause
    ) -> Task | None:
        def pause_if_wanted() -> None:
            if requests[-1].promise.done() and all(request.promise.done() for request in requests):
                raise _Unwanted
            pause()

        outcome: Grammar | BaseException | None
        try:
            pause_if_wanted()
            outcome = self._compile(loading, job, pause_if_wanted)
        except Overtaken:
            raise
        except BaseException as error:
            outcome = error.with_traceback(None) if isinstance(error, StructoutError | _Unwanted) else error
        self._leave(job, requests)
        waiting = [request for request in requests if not request.promise.done()]
        requests.clear()  # The compile's garbage refers to this list, and must not keep a matcher alive.
        if isinstance(outcome, _Unwanted) and waiting:  # They came just after all others had given up.
            return partial(self._run, loading, job, waiting, lanes)
        # Each request starts in a task of its own, because one's bad words may be slow to compile.
        starts = [partial(self._start, outcome, request) for request in waiting]
        for start in starts[1:]:
            lanes.submit(start, 0)
        return starts[0] if starts else None

    def _compile(self, loading: Promise[Compiler], job: Job, pause: _Pause) -> Grammar | None:
        compiler, spec = loading.result(), job.spec
        if isinstance(spec, Unread):
            with Meter(replace(self._limits, work=1 << 60), None, pause):  # Its size is what bounds this.
                spec = spec.read(self._limits.spec_bytes)
        return None if spec is None else compiler.compile((spec, job.backend), self._timeout, pause)

    def _start(self, outcome: Grammar | BaseException | None, request: _Request, pause: _Pause) -> None:
        def pause_if_wanted() -> None:
            if promise.done():
                raise _Unwanted
            pause()

        promise = request.promise
        if isinstance(outcome, BaseException):
            promise.fail(_own_copy(outcome))
        elif not promise.done():
            try:
                promise.fulfil(self._matcher(outcome, request.options, pause_if_wanted))
            except Overtaken:
                raise
            except BaseException as error:
                promise.fail(error)

    def _matcher(self, grammar: Grammar | None, options: Options, pause: _Pause) -> Matcher:
        with Meter(self._limits, self._timeout, pause):
            if grammar:
                return grammar._matcher(options)
            return Matcher(self._loader.load().result().unconstrained.start(options))


def _own_copy(error: BaseException) -> BaseException:
    """Raising an error adds to its traceback, so requests do not share ours."""
    if not isinstance(error, StructoutError):
        return error
    own = copy(error)
    own.__cause__ = error.__cause__
    return own
