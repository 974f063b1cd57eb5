"""The work that a manager does before a request has its matcher: loading the tokenizer, and compiling."""

import threading
from concurrent.futures import CancelledError, Future
from copy import copy
from functools import partial
from typing import NamedTuple

from structout.compiler import Compiler, Key
from structout.errors import LimitError, StructoutError, TokenizerError
from structout.grammar import Grammar
from structout.limits import Limits
from structout.matcher import Matcher
from structout.meter import Meter
from structout.options import Options
from structout.pool import GilYielder, Promise, Workers
from structout.tokenizer import Tokenizer, load_tokenizer


class _Request(NamedTuple):
    promise: Promise[Matcher]
    options: Options


class _Job(NamedTuple):
    """The work that requests for one spec share. `key` is None for those that have no grammar."""

    loading: Future[Compiler]
    key: Key | None


class CompileQueue:
    """Requests for one spec share a job. With no `threads`, all work is done in `submit`."""

    def __init__(
        self,
        source: object,
        vocab_size: int | None,
        limits: Limits,
        timeout: float | None,
        threads: int,
        yielder: GilYielder,
    ) -> None:
        self._source = source
        self._vocab_size = vocab_size
        self._limits = limits
        self._timeout = timeout
        self._synchronous = not threads
        self._yielder = yielder
        self._workers = Workers(threads, "structout-compile")
        self._lock = threading.Lock()
        self._loading: Future[Compiler] | None = None
        self._jobs: dict[_Job, list[_Request]] = {}
        self.compiler: Compiler | None = None
        """None until the tokenizer is loaded."""
        self.ended: str | None = None
        """Why it takes no more requests."""

    @property
    def waiting(self) -> int:
        return len(self._jobs)

    @property
    def is_at_work(self) -> bool:
        return bool(self._jobs or (self._loading and not self.compiler))

    def promises(self) -> list[Promise[Matcher]]:
        return [request.promise for requests in self._jobs.values() for request in requests]

    def submit(self, key: Key | None, options: Options, promise: Promise[Matcher]) -> None:
        """A request like an earlier one is served at once."""
        grammar = self.compiler.cached(key) if self.compiler and key else None
        if grammar and grammar._factory.is_prepared(options):
            promise.set_result(grammar._matcher(options))
        else:
            self._enqueue(_Job(self.load(), key), _Request(promise, options))

    def check_open(self) -> None:
        if self.ended:
            raise StructoutError(self.ended)

    def close(self) -> None:
        self.ended = self.ended or "the manager is closed"
        self._workers.close()

    def load(self) -> Future[Compiler]:
        """The attempt to build the compiler that is under way or has succeeded; or else a new one."""
        if (loading := self._loading) is None:
            with self._lock:
                first = (loading := self._loading) is None
                if loading is None:
                    loading = self._loading = Future()
            if first:
                self._workers.submit(partial(self._build_compiler, loading))
        return loading

    def _build_compiler(self, loading: Future[Compiler]) -> None:
        try:
            self.check_open()
            tokenizer = _tokenizer_from(self._source)
            self.compiler = Compiler(tokenizer, self._vocab_size or tokenizer.vocab_size, self._limits)
        except BaseException as error:
            self._loading = None
            loading.set_exception(error)
        else:
            loading.set_result(self.compiler)

    def _enqueue(self, job: _Job, request: _Request) -> None:
        with self._lock:
            if job in self._jobs:
                self._jobs[job].append(request)
                return
            if len(self._jobs) >= (allowed := self._limits.waiting_compiles):
                raise LimitError(f"{allowed:,} specs are waiting to be compiled; try again later", "waiting_compiles")
            self._jobs[job] = [request]
        if self._synchronous:
            self._run(job)
        else:
            job.loading.add_done_callback(lambda _: self._workers.submit(partial(self._run, job)))

    def _run(self, job: _Job) -> None:
        requests = self._jobs[job]
        outcome: Promise[Grammar | None] = Promise(self._yielder)
        try:
            outcome.settle(partial(self._compile, job, requests))
        finally:
            while request := self._next_request(job, requests):
                request.promise.settle(partial(self._start, job, outcome, request.options))

    def _next_request(self, job: _Job, requests: list[_Request]) -> _Request | None:
        with self._lock:
            if requests:
                return requests.pop(0)
            del self._jobs[job]
            return None

    def _compile(self, job: _Job, requests: list[_Request]) -> Grammar | None:
        def pause() -> None:
            self.check_open()
            if requests[-1].promise.cancelled() and all(request.promise.cancelled() for request in requests):
                raise CancelledError
            self._yielder.give_way()

        compiler = job.loading.result()
        pause()
        return job.key and compiler.compile(job.key, self._timeout, pause)

    def _start(self, job: _Job, outcome: Future[Grammar | None], options: Options) -> Matcher:
        error = outcome.exception()
        if isinstance(error, CancelledError):  # This request came just after all others had given up.
            grammar = self._compile(job, [_Request(Promise(self._yielder), options)])
        elif error:
            raise copy(error) if isinstance(error, StructoutError) else error from error.__cause__
        else:
            grammar = outcome.result()
        with Meter(self._limits, self._timeout, self._yielder.give_way):
            return grammar._matcher(options) if grammar else Matcher(job.loading.result().unconstrained.start(options))


def _tokenizer_from(source: object) -> Tokenizer:
    # A transformers tokenizer is callable too.
    if callable(source) and not hasattr(source, "get_vocab"):
        try:
            source = source()
        except StructoutError:
            raise
        except Exception as error:
            raise TokenizerError(f"the tokenizer could not be loaded: {error}") from error
    return load_tokenizer(source)
