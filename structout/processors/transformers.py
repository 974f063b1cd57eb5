"""A logits processor for transformers' `generate`."""

import inspect
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from structout.errors import TokenizerError
from structout.matcher import Matcher
from structout.options import Options
from structout.processors.budget import BudgetWarning, budget_overrides
from structout.processors.rows import LAST_RESORT, Ids, Rows, check_width
from structout.processors.sequence import Scores
from structout.tokenizer import Tokenizer, byte_tokenizer
from structout.tokenizer.detokenizer import as_list

if TYPE_CHECKING:
    from torch import Tensor


class _Running(NamedTuple):
    identity: object
    """An object that lives as long as the call."""
    config: Any
    is_draft: bool
    """Whether an assistant model is writing."""


class _Call:
    """One call of `generate`. Its first step shows where the prompts end."""

    def __init__(self, rows: Rows, stops: frozenset[int], prompts: Ids, width: int) -> None:
        self.rows = rows
        self.stops = stops
        self.prompts = prompts
        self.width = width
        self.settled: set[int] = set()
        """The rows about whose budget nothing more is to be said."""

    def follow(self, input_ids: "Tensor") -> None:
        self.rows.follow(_ids(input_ids[:, self.prompts.shape[1] :]))


class MaskedStep(NamedTuple):
    """What the processor saw and did at one step of a call."""

    call: _Call
    scores: "Tensor"
    """Before the mask."""
    masked: "Tensor"
    temperature: float
    """0 unless the call is known to sample."""
    beams: int
    is_draft: bool

    @classmethod
    def of(cls, call: _Call, scores: "Tensor", masked: "Tensor", running: _Running | None) -> "MaskedStep":
        if running is None:
            return cls(call, scores, masked, 0.0, 1, False)
        config = running.config
        temperature = (config.temperature or 1.0) if config.do_sample else 0.0
        return cls(call, scores, masked, temperature, config.num_beams or 1, running.is_draft)

    def is_overridden(self, row: int, matcher: Matcher) -> bool:
        # The scores leave their device only near the end of a budget.
        if matcher.ruled_out_by_budget() is None:
            return False
        return budget_overrides(matcher, on_host(self.scores[row]), on_host(self.masked[row]), self.temperature)


class TransformersProcessor:
    """Get one from `Grammar.logits_processor`. Any number of `generate` calls may use it, also at once.

    Where `max_tokens` overrides the model's own choice, it warns with `BudgetWarning`, once for each answer.
    """

    supports_continuous_batching = False

    def __init__(self, tokenizer: Tokenizer, start: Callable[[Options], Matcher], options: Options) -> None:
        if tokenizer == byte_tokenizer():
            raise TokenizerError(
                "this grammar was compiled without a tokenizer; use structout.compile(spec, tokenizer)"
            )
        self._tokenizer = tokenizer
        self._new_matcher = start
        self._options = options
        self._calls: dict[int, _Call] = {}
        self._own_loop: _Call | None = None
        if options.stop_tokens is not None or tokenizer.stop_tokens:
            start(options)  # a bad option is reported before the model has run

    def __call__(self, input_ids: "Tensor", scores: "Tensor") -> "Tensor":
        if (running := _running_generate()) is None:
            call = self._step_of_own_loop(input_ids, scores.shape[-1])
        elif input_ids.shape[1] == 1 and running.config.forced_bos_token_id is not None:
            return scores  # BART's and NLLB's first token is the end of their prompt
        else:
            call = self._step_of_generate(running, input_ids, scores.shape[-1])
        # Not in place: prompt lookup hands over the same tensor for each position.
        masked = scores.clamp(min=LAST_RESORT)
        call.rows.constrain(masked)
        self._watch(MaskedStep.of(call, scores, masked, running))
        return masked

    def _watch(self, step: MaskedStep) -> None:
        """Report where the budget overrides the model.

        Of a prompt's beams only the best counts, and only until it ends: the others then run on in vain.
        """
        if self._options.max_tokens is None:
            return
        matchers, settled = step.call.rows.matchers, step.call.settled
        for row in () if step.is_draft else range(0, len(matchers), step.beams):
            if row in settled or (matcher := matchers[row]) is None:
                continue
            if step.is_overridden(row, matcher):
                settled.add(row)
                self._report(matcher.tokens, row // step.beams if len(matchers) > step.beams else None)
            elif step.beams > 1 and matcher.can_stop and int(step.masked[row].argmax()) in step.call.stops:
                settled.add(row)

    def _report(self, tokens: tuple[int, ...], row: int | None) -> None:
        text = self._tokenizer.decode(tokens)
        warnings.warn(BudgetWarning.after(text, self._options.max_tokens or 0, row), stacklevel=1)

    def _step_of_generate(self, running: _Running, input_ids: "Tensor", width: int) -> _Call:
        identity, eos = running.identity, running.config.eos_token_id
        if (call := self._calls.get(id(identity))) is None:
            call = self._calls[id(identity)] = self._start(input_ids, width, () if eos is None else as_list(eos))
            weakref.finalize(identity, self._calls.pop, id(identity), None)
        if width != call.width or input_ids.shape[1] < call.prompts.shape[1]:
            raise TokenizerError("under a grammar, an assistant model must have the main model's tokenizer")
        call.follow(input_ids)
        return call

    def _step_of_own_loop(self, input_ids: "Tensor", width: int) -> _Call:
        """Only the ids can tell: a new generation has other prompts, or goes on well past the end of each answer."""
        call = self._own_loop
        if call and np.array_equal(_ids(input_ids[:, : call.prompts.shape[1]]), call.prompts):
            before = call.rows.length
            call.follow(input_ids)
            if call.rows.length <= before + 1 or any(call.rows.matchers):
                return call
        call = self._own_loop = self._start(input_ids, width, ())
        call.follow(input_ids)
        return call

    def _start(self, input_ids: "Tensor", width: int, eos: Iterable[int]) -> _Call:
        tokenizer, stops = self._tokenizer, self._options.stop_tokens
        check_width(tokenizer, width)
        if stops is None:
            # `generate` would run on after a stop token that is not its own.
            stops = frozenset(token for token in eos if 0 <= token < tokenizer.vocab_size) or tokenizer.stop_tokens
        matcher = self._new_matcher(self._options._replace(stop_tokens=stops))
        return _Call(Rows(matcher, stops), stops, _ids(input_ids).copy(), width)


def _running_generate() -> _Running | None:
    """The `generate` call that is above us on the stack.

    transformers does not tell a processor that a call has begun, and the ids cannot: a new prompt that extends the
    last one looks just like a draft that was taken back. An assistant's `generate` runs inside the one that counts.
    """
    calls, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "generate" and frame.f_globals.get("__name__") == "transformers.generation.utils":
            calls.append(frame)
    variables = calls[-1].f_locals if calls else {}
    if (processors := variables.get("prepared_logits_processor")) is None:
        return None
    return _Running(processors, variables["generation_config"], is_draft=len(calls) > 1)


def on_host(scores: "Tensor") -> Scores:
    return scores.detach().float().cpu().numpy()


def _ids(tensor: "Tensor") -> Ids:
    return np.asarray(tensor.cpu().numpy(), np.int64)
