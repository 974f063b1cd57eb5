"""Structured output for an inference engine's core process."""

import os
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

from structout.backends.protocol import BackendChoice
from structout.compiler import Compiler, check_backend, key_for
from structout.core import is_compiled
from structout.core.batch import BatchStepper, accept_each, is_known, sequences_of
from structout.errors import LimitError, StructoutError, TokenizerError
from structout.grammar import Grammar
from structout.intake.stand_ins import Spec
from structout.intake.unread import Unread, capture
from structout.kernels import BatchMask, warm_up_kernel
from structout.limits import Limits, checked_limits
from structout.matcher import Matcher, masks_of
from structout.meter import Meter
from structout.options import Draft, Options, Reasoning
from structout.runtime.factory import SequenceFactory
from structout.runtime.pool import Pool
from structout.runtime.promise import Promise
from structout.runtime.queue import CompileQueue
from structout.runtime.turns import turns
from structout.specs import JsonSchema
from structout.tokenizer import load_tokenizer

if TYPE_CHECKING:
    import torch

_COUNTERS = (
    "compiles refusals timeouts compile_seconds compile_seconds_max grammar_cache_hits grammar_cache_entries "
    "grammar_cache_bytes grammar_cache_evictions mask_cache_misses mask_cache_masks mask_cache_bytes "
    "mask_cache_evictions masks_from_core masks_from_engine tokens_refused_by_engine grammar_evicted_bytes "
    "spec_cache_bytes shared_cache_bytes"
)
_CALLER_SECONDS = 0.001
"""How long the thread that submits a request may spend on starting it."""
_NO_CLOCK = 1 << 40
"""As `mask_milliseconds`, this is 35 years."""
_WARM_UP_SCHEMA = {
    "properties": {"id": {"type": "integer"}, "kind": {"enum": ["leaf"]}, "code": {"pattern": "^[a-z]+-[0-9]+$"}},
    "required": ["id", "kind"],
}
_WARM_UP_TEXT = b'{"id": 1, "kind": "leaf", "code": "ab-12", "more": [1.5, true, "a"]}'


class StructuredOutputManager:
    """Compiles grammars in the background, and fills the masks of a batch.

    `source` is anything that `load_tokenizer` takes, or a callable that returns one; nothing is loaded before the first
    request. `vocab_size` is the width of the model's logits, if it is not the tokenizer's size. With `synchronous`, all
    work is done in the call that asks for it and no thread is started. `deterministic` is for ranks that each hold
    a manager and must agree: it is synchronous too, and no limit goes by the clock.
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
        deterministic: bool = False,
    ) -> None:
        if vocab_size is not None and not isinstance(vocab_size, Integral):
            raise TypeError(f"vocab_size must be an integer or None, not {type(vocab_size).__name__}")
        if vocab_size is not None and vocab_size < 1:
            raise ValueError(f"vocab_size must be 1 or more, not {vocab_size}")
        if compile_timeout is not None and not compile_timeout > 0:
            raise ValueError(f"compile_timeout must be a positive number of seconds, or None, not {compile_timeout}")
        self._source = source
        self._vocab_size = vocab_size and int(vocab_size)
        self._backend = check_backend(backend)
        self._timeout = compile_timeout
        self._limits = checked_limits(limits)
        self._synchronous = synchronous or deterministic
        self._deterministic = deterministic
        if deterministic:
            self._timeout, self._limits = None, replace(self._limits, mask_milliseconds=_NO_CLOCK)
        self._reset()
        _managers.add(self)

    def _reset(self) -> None:
        self._stepper = BatchStepper()
        load = partial(_load_compiler, self._source, self._vocab_size, self._limits, self._deterministic)
        self._queue = CompileQueue(load, self._limits.waiting_compiles, self._synchronous)
        self._mask_pool = Pool(0 if self._synchronous else 1, "structout-masks")
        self._fills: set[Promise[BatchMask]] = set()
        self._requests = 0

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
        self._queue.check_open()
        self._requests += 1
        promise: Promise[Matcher] = Promise()
        try:
            options = Options.of(stop_tokens, bad_words, max_tokens, reasoning)
            self._submit(promise, spec, check_backend(backend or self._backend), options)
        except BaseException as error:
            promise.fail(error)
            if not isinstance(error, Exception):
                raise
        return promise

    def _submit(self, promise: Promise[Matcher], source: object, backend: BackendChoice, options: Options) -> None:
        spec: Spec | Unread | None = None
        if isinstance(source, Grammar):
            spec, backend = key_for(source, backend)
        elif source is not None:
            spec = capture(source, self._limits.spec_bytes)
        compiler, start = self._queue.compiler, partial(self._start, options)
        grammar = compiler.cached((spec, backend)) if compiler and isinstance(spec, Spec) else None
        if grammar is None:
            compile = partial(self._compile, spec, backend)
            self._queue.compile(promise, (spec, backend), spec.nbytes if spec else 0, compile, start)
        elif not self._synchronous and (matcher := self._start_at_once(options, grammar)):
            promise.set_result(matcher)
        else:
            self._queue.start(promise, partial(start, grammar))

    def _compile(
        self, spec: Spec | Unread | None, backend: BackendChoice, compiler: Compiler
    ) -> Grammar | SequenceFactory:
        if isinstance(spec, Unread):
            with Meter(replace(self._limits, work=1 << 60)):  # Its size is what bounds this.
                spec = spec.read(self._limits.spec_bytes)
        return compiler.unconstrained if spec is None else compiler.compile((spec, backend), self._timeout)

    def _start(self, options: Options, compiled: Grammar | SequenceFactory) -> Matcher:
        with Meter(self._limits, self._timeout):
            return compiled._matcher(options) if isinstance(compiled, Grammar) else Matcher(compiled.start(options))

    def _start_at_once(self, options: Options, grammar: Grammar) -> Matcher | None:
        """A request like an earlier one is quick to start, unless what they share has left a cache."""
        if grammar._factory.is_prepared(options):
            try:
                with Meter(self._limits, _CALLER_SECONDS):
                    return grammar._matcher(options)
            except LimitError as error:
                if error.limit != "compile_timeout":
                    raise
        return None

    def grammar_bitmask(self, matchers: Sequence[Matcher | None], drafts: Sequence[Draft] | None = None) -> BatchMask:
        """The masks of one step. A None matcher is an unconstrained row.

        With `drafts`, one list of tokens or `DraftTree` for each matcher, a matcher takes `1 + len(draft)` rows: the
        first for its present place, and one for the place after each draft token. The matchers are left as they were.
        A matcher that fails is named in `failed`, and its rows offer only stop tokens.
        """
        turns.note_step()
        compiler, stepper = self._queue.compiler, self._stepper
        misses = stepper.misses
        masks = masks_of(matchers, drafts, stepper, compiler.masks if compiler else None, self._vocab_size)
        if compiler:
            compiler.tend(stepper.misses - misses)
        return masks

    def draft(
        self, matchers: Sequence[Matcher | None], limit: int, prompts: Sequence[Sequence[int] | None] | None = None
    ) -> list[list[int]]:
        """`Matcher.draft` for each matcher, with its own prompt. A None matcher gets no guess."""
        sequences_of(matchers)
        if prompts is not None and len(prompts) != len(matchers):
            raise ValueError(f"there are {len(matchers)} matchers and {len(prompts)} prompts")
        pairs = zip(matchers, [None] * len(matchers) if prompts is None else prompts, strict=True)
        return [[] if matcher is None else matcher.draft(limit, prompt) for matcher, prompt in pairs]

    def start_bitmask(
        self, matchers: Sequence[Matcher | None], drafts: Sequence[Draft] | None = None
    ) -> Future[BatchMask]:
        """`grammar_bitmask` in the background, to overlap the forward pass. Leave the matchers alone meanwhile."""
        promise: Promise[BatchMask] = Promise()
        promise.set_running_or_notify_cancel()
        fill = partial(self.grammar_bitmask, list(matchers), None if drafts is None else list(drafts))
        if is_known(matchers, drafts is not None):
            return promise.settle(fill)
        turns.note_step()
        try:
            promise.add_done_callback(self._fills.discard)
            self._fills.add(promise)
            self._mask_pool.submit(promise, fill, is_mask=True)
        except BaseException as error:
            promise.fail(error)
            raise
        return promise

    def accept_tokens(self, matchers: Sequence[Matcher | None], tokens: Sequence[int]) -> list[bool]:
        """Give each matcher its one token. A matcher that refuses its token stays as it was."""
        return accept_each(matchers, tokens)

    def warm_up(self, device: "torch.device | str | None" = None) -> None:
        """Load and build now all that a request or a step would have to wait for.

        That is the tokenizer with its encoder, any named engine, and the kernel for `device`, by default the CPU.
        """
        self._queue.check_open()
        vocabulary = self._queue.load().result().masks.vocabulary
        stops = vocabulary.stops or [vocabulary.size - 1]  # Requests may bring their own.
        # Each kind of place in a text has its tables, which are built at the first visit.
        tokens = vocabulary.spell(_WARM_UP_TEXT, frozenset(stops)) or []
        budget = len(tokens) + 1 if tokens else None  # It is ample at first, and tight at the end.
        with suppress(LimitError):  # The limits may be too tight for this schema, and still do for a client's.
            matcher = self.grammar_init(JsonSchema(_WARM_UP_SCHEMA), stop_tokens=stops, max_tokens=budget).result()
            for token in tokens:
                masks_of([matcher]).endings()
                matcher.forced_tokens()
                matcher.accept(token)
        self._mask_pool.submit(Promise(), lambda: None, is_mask=True)  # This starts its thread.
        warm_up_kernel(device)

    def stats(self) -> dict[str, float]:
        """Counters and gauges under flat names, ready for a host to export."""
        compiler, stepper = self._queue.compiler, self._stepper
        stats = dict.fromkeys(_COUNTERS.split(), 0) | (compiler.stats() if compiler else {})
        return stats | {
            "requests": self._requests,
            "compiles_waiting": self._queue.waiting,
            "mask_steps": stepper.steps,
            "mask_rows": stepper.row_count,
            "mask_seconds": stepper.seconds,
            "mask_cache_hits": stepper.row_count - stepper.misses,
            "core_compiled": int(is_compiled()),
        }

    def close(self) -> None:
        """Fail the waiting requests, stop the compiles and empty the caches. Matchers that exist go on working."""
        self._queue.close()
        self._mask_pool.close()
        if compiler := self._queue.compiler:
            compiler.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _after_fork(self) -> None:
        """The child has none of our threads, and cannot trust a lock that one of them, or an engine in one, held."""
        queue, ended = self._queue, self._queue.ended
        if queue.is_at_work or self._fills:
            ended = "the process was forked while this manager was at work; make a new manager in the child"
            waiting: list[Promise[Any]] = [*queue.pending, *self._fills]
            for promise in waiting:
                promise.abandon(StructoutError(ended))
        if compiler := self._queue.compiler:
            self._source = compiler.masks.vocabulary.tokenizer
        self._reset()
        self._queue.ended = ended


def _load_compiler(source: object, vocab_size: int | None, limits: Limits, deterministic: bool) -> Compiler:
    if callable(source) and not hasattr(source, "get_vocab"):  # A transformers tokenizer is callable too.
        try:
            source = source()
        except StructoutError:
            raise
        except Exception as error:
            raise TokenizerError(f"the tokenizer could not be loaded: {error}") from error
    tokenizer = load_tokenizer(source)
    return Compiler(tokenizer, vocab_size or tokenizer.vocab_size, limits, deterministic)


def _after_fork() -> None:
    for manager in _managers:
        manager._after_fork()


_managers: weakref.WeakSet[StructuredOutputManager] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
