"""Compiles specs for one tokenizer, and keeps the results."""

import os
import threading
import time
import warnings
from collections import Counter, OrderedDict
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from structout.backends import BACKENDS
from structout.backends.protocol import BackendChoice
from structout.core.masks.vocabulary import vocabulary_of
from structout.errors import GrammarError, LimitError, StructoutError
from structout.grammar import Grammar
from structout.intake.stand_ins import Spec, as_spec
from structout.limits import Limits, checked_limits
from structout.memos import SHARED, Memos
from structout.meter import Meter
from structout.runtime.factory import SequenceFactory, SharedCaches
from structout.specs.recent import forget_recent_specs
from structout.tokenizer import Tokenizer, byte_tokenizer, load_tokenizer

Key: TypeAlias = tuple[Spec, BackendChoice]

_FAILURE_SECONDS = 30.0
_FAILURE_BYTES = 2000
_MASKS_BETWEEN_WEIGHINGS = 128
_WEIGHED_AT_ONCE = 64
_NOTEBOOK_TIMEOUT = 120.0


class _Entry(NamedTuple):
    result: Grammar | StructoutError
    nbytes: int
    expires: float = float("inf")


class Compiler:
    """Threads share it. Grammars are kept while they are in use and fit; refusals are kept briefly.

    If it is `deterministic`, each compile uses no shared memo, so that the spec alone decides its count of work.
    """

    def __init__(self, tokenizer: Tokenizer, vocab_size: int, limits: Limits, deterministic: bool = False) -> None:
        self.limits = limits
        self._deterministic = deterministic
        self._caches = SharedCaches(vocabulary_of(tokenizer, vocab_size), limits)
        self.masks = self._caches.masks
        self.unconstrained = SequenceFactory(self._caches)
        self._entries: OrderedDict[Key, _Entry] = OrderedDict()
        self._counts: Counter[str] = Counter()
        self._seconds = self._longest = 0.0
        self._next_weighing = _MASKS_BETWEEN_WEIGHINGS
        self._unweighed: list[Key] = []
        self._lock = threading.Lock()

    def cached(self, key: Key) -> Grammar | None:
        """Raises the error of a compile that failed a moment ago."""
        if self._unweighed or self.masks.misses() >= self._next_weighing:
            self._weigh_again()
        with self._lock:
            entry = self._entries.get(key)
            if entry is None or entry.expires < time.monotonic():
                return None
            self._entries.move_to_end(key)
            self._counts["grammar_cache_hits"] += 1
        if isinstance(entry.result, StructoutError):
            raise copy(entry.result)
        return entry.result

    def compile(self, key: Key, timeout: float | None, pause: Callable[[], None] | None = None) -> Grammar:
        if grammar := self.cached(key):
            return grammar
        spec, backend = key
        started = time.perf_counter()
        if self._deterministic:
            forget_recent_specs()
        try:
            with Meter(self.limits, timeout, pause, Memos(shares=not self._deterministic)):
                grammar = Grammar(spec, backend, self._caches, restore)
        except (GrammarError, LimitError) as error:
            timed_out = isinstance(error, LimitError) and error.limit == "compile_timeout"
            expires = float("inf") if self._deterministic else time.monotonic() + _FAILURE_SECONDS
            # A copy has no traceback, whose frames would keep all of the work alive.
            failure = _Entry(copy(error), _FAILURE_BYTES + spec.nbytes, expires)
            self._record(key, failure, "timeouts" if timed_out else "refusals", started)
        else:
            self._record(key, _Entry(grammar, grammar.nbytes), "compiles", started)
            return grammar
        raise copy(failure.result)  # type: ignore[misc]

    def _record(self, key: Key, entry: _Entry, outcome: str, started: float) -> None:
        seconds, counts = time.perf_counter() - started, self._counts
        with self._lock:
            counts[outcome] += 1
            self._seconds, self._longest = self._seconds + seconds, max(self._longest, seconds)
            dropped = [self._entries.pop(key)] if key in self._entries else []
            self._entries[key] = entry
            counts["grammar_cache_bytes"] += entry.nbytes - sum(old.nbytes for old in dropped)
            self._evict(dropped)

    def _weigh_again(self) -> None:
        """Grammars grow as masks are computed, to several times their first size. Each request weighs a few."""
        with self._lock:
            if not self._unweighed:
                self._next_weighing = self.masks.misses() + _MASKS_BETWEEN_WEIGHINGS + len(self._entries)
                self._unweighed = list(dict.keys(self._entries))  # An OrderedDict's own order hashes each key.
            for _ in range(min(len(self._unweighed), _WEIGHED_AT_ONCE)):
                key = self._unweighed.pop()
                entry = self._entries.get(key)
                if entry and isinstance(entry.result, Grammar) and (growth := entry.result.nbytes - entry.nbytes):
                    self._entries[key] = _Entry(entry.result, entry.nbytes + growth)
                    self._counts["grammar_cache_bytes"] += growth
            self._evict([])

    def _evict(self, dropped: list[_Entry]) -> None:
        counts = self._counts
        while counts["grammar_cache_bytes"] > self.limits.grammar_cache_bytes:
            dropped.append(self._entries.popitem(last=False)[1])
            counts["grammar_cache_bytes"] -= dropped[-1].nbytes
            counts["grammar_cache_evictions"] += 1
        for old in dropped:
            if isinstance(old.result, Grammar):
                old.result._forget()

    def clear(self) -> None:
        """Free all that requests have made it keep."""
        with self._lock:
            dropped, self._entries, self._unweighed = list(self._entries.values()), OrderedDict(), []
            self._counts["grammar_cache_bytes"] = 0
            self._evict(dropped)
        self._caches.clear()
        SHARED.clear()
        forget_recent_specs()

    def stats(self) -> dict[str, float]:
        with self._lock:
            return {
                **self._counts,
                "compile_seconds": self._seconds,
                "compile_seconds_max": self._longest,
                "grammar_cache_entries": len(self._entries),
                "mask_cache_misses": self.masks.misses(),
                "mask_cache_masks": len(self.masks.masks.current.table),
                "mask_cache_bytes": self.masks.nbytes(),
                "masks_from_core": self.masks.masks_from_core,
                "masks_from_engine": self.masks.masks_from_engine,
                "mask_cache_evictions": self.masks.evictions,
            }


def check_backend(backend: BackendChoice) -> BackendChoice:
    if backend != "auto" and backend not in BACKENDS:
        raise GrammarError(f"backend must be 'auto' or one of {', '.join(map(repr, BACKENDS))}, not {backend!r}")
    return backend


def key_for(spec: object, backend: BackendChoice) -> Key:
    """A grammar stands for its spec, and under "auto" for the backend that it was compiled with too."""
    check_backend(backend)
    if isinstance(spec, Grammar):
        return spec.spec, spec._choice if backend == "auto" else backend
    return as_spec(spec), backend


def compile(
    spec: object, tokenizer: object = None, *, backend: BackendChoice = "auto", limits: Limits | None = None
) -> Grammar:
    """Compile a spec, or anything that stands for one.

    `tokenizer` is anything that `load_tokenizer` takes. Without one, the grammar reads bytes, which is all that
    `matches`, `explain` and `sample` need.
    """
    key = key_for(spec, backend)
    loaded = byte_tokenizer() if tokenizer is None else load_tokenizer(tokenizer)
    grammar = restore(*key, loaded, loaded.vocab_size, checked_limits(limits))
    for warning in grammar.warnings:
        warnings.warn(warning, stacklevel=2)
    return grammar


def restore(spec: Spec, backend: BackendChoice, tokenizer: Tokenizer, vocab_size: int, limits: Limits) -> Grammar:
    """Compile outside of any manager."""
    return _shared_compiler(tokenizer, vocab_size, limits).compile((spec, backend), _NOTEBOOK_TIMEOUT)


_shared_compiler = lru_cache(4)(Compiler)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_compiler.cache_clear)  # Another thread may have held one's lock.
