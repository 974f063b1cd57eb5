"""Structured output for an inference engine's core process."""

import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future
from copy import copy
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np

from structout.backends.protocol import BackendChoice
from structout.compiler import Compiler, Key, check_backend, key_for
from structout.errors import LimitError, StructoutError, TokenizerError
from structout.grammar import Grammar
from structout.kernels import BatchMask, apply_bitmask
from structout.limits import Limits, Meter
from structout.matching.batch import Draft, accept_each, fill_masks, known_masks
from structout.matching.cache import MaskCache
from structout.matching.markers import Reasoning
from structout.matching.matcher import Matcher
from structout.matching.starts import Options
from structout.pool import Promise, RightOfWay, Workers, usable_cpus
from structout.specs import JsonSchema
from structout.tokenizer import Tokenizer, load_tokenizer

_COUNTERS = (
    "compiles refusals timeouts compile_seconds compile_seconds_max grammar_cache_hits grammar_cache_entries "
    "grammar_cache_bytes grammar_cache_evictions mask_cache_misses mask_cache_masks mask_cache_bytes "
    "mask_cache_evictions"
)
_WARM_UP_SCHEMA = {"properties": {"id": {"type": "integer"}, "kind": {"enum": ["leaf"]}}, "required": ["id", "kind"]}
_WARM_UP_TEXT = b'{"id": 1, "kind": "leaf", "more": ["a", 1.5, true]}'


class _Request(NamedTuple):
    promise: Promise[Matcher]
    options: Options


class _Job(NamedTuple):
    """The work that requests for one spec share. `key` is None for those that have no grammar."""

    loading: Future[Compiler]
    key: Key | None


class StructuredOutputManager:
    """Compiles grammars in the background, and fills the masks of a batch.

    `source` is anything that `load_tokenizer` takes, or a callable that returns one; nothing is loaded before the first
    request. `vocab_size` is the width of the model's logits, if it is not the tokenizer's size. With `synchronous`, all
    work is done in the call that asks for it and no thread is started, so that the schedulers of several ranks agree.
    """

    def __init__(
        self,
        source: object,
        vocab_size: int | None = None,
        backend: BackendChoice = "auto",
        compile_timeout: float | None = 10.0,
        *,
        limits: Limits | None = None,
        synchronous: bool = False,
    ) -> None:
        if vocab_size is not None and vocab_size < 1:
            raise ValueError(f"vocab_size must be 1 or more, not {vocab_size}")
        if compile_timeout is not None and not compile_timeout > 0:
            raise ValueError(f"compile_timeout must be a positive number of seconds, or None, not {compile_timeout}")
        self._source = source
        self._vocab_size = vocab_size
        self._backend = check_backend(backend)
        self._timeout = compile_timeout
        self._limits = limits or Limits()
        self._synchronous = synchronous
        self._ended: str | None = None
        self._reset()
        _managers.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loading: Future[Compiler] | None = None
        self._compiler: Compiler | None = None
        self._jobs: dict[_Job, list[_Request]] = {}
        self._fills: set[Promise[BatchMask]] = set()
        # Two threads at least, so that one slow compile does not hold up all others.
        self._compile_workers = Workers(0 if self._synchronous else max(usable_cpus(), 2), "structout-compile")
        self._mask_worker = Workers(0 if self._synchronous else 1, "structout-masks")
        self._traffic = RightOfWay()
        self._requests = self._steps = self._rows = self._hits = 0
        self._mask_seconds = 0.0

    def grammar_init(
        self,
        spec: object,
        *,
        backend: BackendChoice | None = None,
        stop_tokens: Iterable[int] | None = None,
        bad_words: Iterable[str] | None = None,
        max_tokens: int | None = None,
        reasoning: Reasoning | None = None,
    ) -> Future[Matcher]:
        """Start a request. Whatever is wrong with it is raised by the future, which may be cancelled at any time.

        `spec` is None for a request that has only options. The options are those of `Grammar.matcher`.
        """
        self._check_open()
        self._requests += 1
        promise: Promise[Matcher] = Promise(self._traffic)
        try:
            options = Options.of(stop_tokens, bad_words, max_tokens, reasoning)
            backend = check_backend(backend or self._backend)
            key = None if spec is None else key_for(spec, backend)
            grammar = self._compiler.cached(key) if self._compiler and key else None
            if grammar and grammar._starts.is_prepared(options):
                promise.set_result(grammar._matcher(options))
            else:
                self._enqueue(_Job(self._load(), key), _Request(promise, options))
        except Exception as error:
            promise.set_exception(error)
        return promise

    def _load(self) -> Future[Compiler]:
        """The attempt to build the compiler that is under way or has succeeded; or else a new one."""
        if (loading := self._loading) is None:
            with self._lock:
                first = (loading := self._loading) is None
                if loading is None:
                    loading = self._loading = Future()
            if first:
                self._compile_workers.submit(partial(self._build_compiler, loading))
        return loading

    def _build_compiler(self, loading: Future[Compiler]) -> None:
        try:
            self._check_open()
            tokenizer = _tokenizer_from(self._source)
            self._compiler = Compiler(tokenizer, self._vocab_size or tokenizer.vocab_size, self._limits)
        except BaseException as error:
            self._loading = None
            loading.set_exception(error)
        else:
            loading.set_result(self._compiler)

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
            job.loading.add_done_callback(lambda _: self._compile_workers.submit(partial(self._run, job)))

    def _run(self, job: _Job) -> None:
        requests = self._jobs[job]
        outcome: Promise[Grammar | None] = Promise(self._traffic)
        try:
            outcome.settle(partial(self._compile, job, requests))
        finally:
            while request := self._next_request(job, requests):
                request.promise.settle(partial(self._start, job, outcome, request.options))
        # The requests have their matchers, so this overlaps with their first forward pass.
        if not outcome.exception() and (grammar := outcome.result()):
            grammar._starts.finish_compiling()

    def _next_request(self, job: _Job, requests: list[_Request]) -> _Request | None:
        with self._lock:
            if requests:
                return requests.pop(0)
            del self._jobs[job]
            return None

    def _compile(self, job: _Job, requests: list[_Request]) -> Grammar | None:
        def pause() -> None:
            self._check_open()
            if requests[-1].promise.cancelled() and all(request.promise.cancelled() for request in requests):
                raise CancelledError
            self._traffic.give_way()

        compiler = job.loading.result()
        pause()
        return job.key and compiler.compile(job.key, self._timeout, pause)

    def _start(self, job: _Job, outcome: Future[Grammar | None], options: Options) -> Matcher:
        error = outcome.exception()
        if isinstance(error, CancelledError):  # This request came just after all others had given up.
            grammar = self._compile(job, [_Request(Promise(self._traffic), options)])
        elif error:
            raise copy(error) if isinstance(error, StructoutError) else error from error.__cause__
        else:
            grammar = outcome.result()
        with Meter(self._limits, self._timeout, self._traffic.give_way):
            return grammar._matcher(options) if grammar else job.loading.result().unconstrained.matcher(options)

    def grammar_bitmask(self, matchers: Sequence[Matcher | None], drafts: Sequence[Draft] | None = None) -> BatchMask:
        """The masks of one step. A None matcher is an unconstrained row.

        With `drafts`, one list of tokens or `DraftTree` for each matcher, a matcher takes `1 + len(draft)` rows: the
        first for its present place, and one for the place after each draft token. The matchers are left as they were.
        A matcher that fails is named in `failed`, and its rows offer only stop tokens.
        """
        started = perf_counter()
        if drafts is not None and len(drafts) != len(matchers):
            raise ValueError(f"there are {len(matchers)} matchers and {len(drafts)} drafts")
        misses = 0
        if not (cache := self._cache_for(matchers)):
            rows = len(matchers) + sum(len(draft) for draft in drafts or () if draft is not None)
            mask = BatchMask._unconstrained(rows, self._vocab_size)
        elif drafts is None and (known := known_masks(cache, matchers)):
            mask = known
        else:
            before = cache.misses
            mask = fill_masks(cache, matchers, drafts)
            misses = cache.misses - before
        self._count_step(len(mask), misses, started)
        return mask

    def start_bitmask(
        self, matchers: Sequence[Matcher | None], drafts: Sequence[Draft] | None = None
    ) -> Future[BatchMask]:
        """`grammar_bitmask` in the background, to overlap the forward pass. Leave the matchers alone meanwhile."""
        started = perf_counter()
        promise: Promise[BatchMask] = Promise(self._traffic)
        promise.set_running_or_notify_cancel()
        cache = self._cache_for(matchers)
        if cache and drafts is None and (mask := known_masks(cache, matchers)):
            self._count_step(len(mask), 0, started)
            promise.set_result(mask)
            return promise
        fill = partial(self.grammar_bitmask, list(matchers), None if drafts is None else list(drafts))
        if cache is None:
            return promise.settle(fill)
        self._fills.add(promise)
        promise.add_done_callback(self._fills.discard)
        self._mask_worker.submit(partial(promise.settle, fill))
        return promise

    def accept_tokens(self, matchers: Sequence[Matcher | None], tokens: Sequence[int]) -> list[bool]:
        """Give each matcher its one token. A matcher that refuses its token stays as it was."""
        listed: Any = tokens.tolist() if hasattr(tokens, "tolist") else tokens
        if len(listed) != len(matchers):
            raise ValueError(f"there are {len(matchers)} matchers and {len(listed)} tokens")
        cache = self._cache_for(matchers)
        return accept_each(cache, matchers, listed) if cache else [True] * len(matchers)

    def _cache_for(self, matchers: Sequence[Matcher | None]) -> MaskCache | None:
        if len(matchers) and isinstance(matchers[-1], Future):
            raise TypeError("a batch holds matchers, not their futures; take the result() of each")
        if compiler := self._compiler:
            return compiler.masks
        return next((matcher._cache for matcher in matchers if matcher is not None), None)

    def _count_step(self, rows: int, misses: int, started: float) -> None:
        traffic = self._traffic
        traffic.last_step, traffic.stepper = perf_counter(), threading.get_ident()
        self._mask_seconds += traffic.last_step - started
        self._steps += 1
        self._rows += rows
        self._hits += rows - misses if rows > misses else 0

    def warm_up(self) -> None:
        """Load the tokenizer, the engine and the CPU kernel now, so that no request or step has to wait for them."""
        self._check_open()
        cache = self._load().result().masks
        cache.repeats.prepare()
        vocabulary = cache.vocabulary
        stops = vocabulary.stops or [vocabulary.size - 1]  # Requests may bring their own.
        # Each kind of place in a text has its tables, which are built at the first visit.
        matcher = self.grammar_init(JsonSchema(_WARM_UP_SCHEMA), stop_tokens=stops, max_tokens=1024).result()
        for token in vocabulary.spell(_WARM_UP_TEXT) or ():
            matcher.bitmask()
            matcher.accept(token)
        apply_bitmask(np.zeros(vocabulary.size, np.float32), matcher.bitmask())

    def stats(self) -> dict[str, float]:
        """Counters and gauges under flat names, ready for a host to export."""
        stats = dict.fromkeys(_COUNTERS.split(), 0) | (self._compiler.stats() if self._compiler else {})
        return stats | {
            "requests": self._requests,
            "compiles_waiting": len(self._jobs),
            "mask_steps": self._steps,
            "mask_rows": self._rows,
            "mask_seconds": self._mask_seconds,
            "mask_cache_hits": self._hits,
        }

    def close(self) -> None:
        """Fail the requests that are still waiting, and end all threads. Matchers that exist go on working."""
        self._ended = self._ended or "the manager is closed"
        self._compile_workers.close()
        self._mask_worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._ended:
            raise StructoutError(self._ended)

    def _after_fork(self) -> None:
        """The child has none of our threads, and cannot trust a lock that one of them, or an engine in one, held."""
        if self._jobs or self._fills or (self._loading and not self._compiler):
            self._ended = "the process was forked while this manager was at work; make a new manager in the child"
            waiting: list[Promise[Any]] = [request.promise for job in self._jobs.values() for request in job]
            for promise in [*waiting, *self._fills]:
                promise.abandon(StructoutError(self._ended))
        if self._compiler:
            self._source = self._compiler.masks.vocabulary.tokenizer
        self._reset()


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


def _after_fork() -> None:
    for manager in _managers:
        manager._after_fork()


_managers: weakref.WeakSet[StructuredOutputManager] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
