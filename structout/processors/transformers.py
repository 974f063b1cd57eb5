"""A logits processor for transformers' `generate`."""

import inspect
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from structout.errors import TokenizerError
from structout.kernels import apply_bitmask
from structout.matcher import Matcher
from structout.options import Options
from structout.processors.rows import LAST_RESORT, Ids, Rows, check_width
from structout.tokenizer import Tokenizer, byte_tokenizer
from structout.tokenizer.detokenizer import as_list

if TYPE_CHECKING:
    from torch import Tensor


class _Running(NamedTuple):
    identity: object
    """An object that lives as long as the call."""
    config: Any


class _Call:
    """One call of `generate`. Its first step shows where the prompts end."""

    def __init__(self, rows: Rows, prompts: Ids, width: int) -> None:
        self.rows = rows
        self.prompts = prompts
        self.width = width

    def follow(self, input_ids: "Tensor") -> None:
        self.rows.follow(_ids(input_ids[:, self.prompts.shape[1] :]))


class TransformersProcessor:
    """Get one from `Grammar.logits_processor`. Any number of `generate` calls may use it, also at once."""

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
        apply_bitmask(masked, call.rows.masks())
        return masked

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
        return _Call(Rows(matcher, stops), _ids(input_ids).copy(), width)


def _running_generate() -> _Running | None:
    """The `generate` call that is above us on the stack.

    transformers does not tell a processor that a call has begun, and the ids cannot: a new prompt that extends the
    last one looks just like a draft that was taken back. An assistant's `generate` runs inside the one that counts.
    """
    outermost, frame = None, inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "generate" and frame.f_globals.get("__name__") == "transformers.generation.utils":
            outermost = frame
    variables = outermost.f_locals if outermost else {}
    if (processors := variables.get("prepared_logits_processor")) is None:
        return None
    return _Running(processors, variables["generation_config"])


def _ids(tensor: "Tensor") -> Ids:
    return np.asarray(tensor.cpu().numpy(), np.int64)
