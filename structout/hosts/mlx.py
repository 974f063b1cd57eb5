"""A logits processor for mlx-lm."""

import inspect
import traceback
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from structout.backends.protocol import BackendChoice
from structout.compiler import compile
from structout.matcher import Matcher
from structout.options import Options, Reasoning
from structout.processors.rows import check_width
from structout.processors.sequence import SequenceProcessor
from structout.tokenizer import load_tokenizer
from structout.tokenizer.core import for_host

_STEPS_KEPT = 1024
"""More than a batch has sequences, or a draft has tokens."""


def mlx_processor(
    tokenizer: Any,
    spec: object,
    *,
    bad_words: Iterable[str] | None = None,
    max_tokens: int | None = None,
    reasoning: Reasoning | None = None,
    backend: BackendChoice = "auto",
) -> Callable[[Any, Any], Any]:
    """One of mlx-lm's `logits_processors`, to be put last. `tokenizer` is the one that `mlx_lm.load` returns.

    It may serve one generation after another, a batch, and a draft model. mlx-lm does not tell it `max_tokens`, so give
    that to both. Where it overrides the model's own choice, the processor warns with `BudgetWarning`.
    """
    from mlx_lm.tokenizer_utils import TokenizerWrapper

    wrapper = tokenizer if isinstance(tokenizer, TokenizerWrapper) else TokenizerWrapper(tokenizer)  # as mlx-lm does
    ours = for_host(load_tokenizer(wrapper._tokenizer), wrapper.eos_token_ids)
    options = Options.of(None, bad_words, max_tokens, reasoning)
    return _Processor(compile(spec, ours, backend=backend)._matcher(options), options.max_tokens)


class _Generation(NamedTuple):
    prompt_length: int
    sequence: SequenceProcessor


class _Processor:
    def __init__(self, start: Matcher, max_tokens: int | None) -> None:
        self._start = start
        self._max_tokens = max_tokens
        self._tokenizer = start.grammar.tokenizer
        self._steps = WeakKeyDictionary[object, OrderedDict[int, _Generation]]()
        """For each sequence that is running: its latest steps' generations, by the hash of their tokens."""

    def __call__(self, tokens: Any, logits: Any) -> Any:
        import mlx.core as mx

        ids = np.array(tokens, np.int32)
        prompt_length, sequence = self._generation_of(ids, logits.shape[-1])
        answer = ids[prompt_length:].tolist()
        # mlx-lm runs a step ahead, and drops what follows a stop token.
        if not self._tokenizer.stop_tokens.isdisjoint(answer):
            return logits
        has_warned = sequence.warning is not None
        masked = sequence(answer, np.array(logits.astype(mx.float32)).ravel())
        if sequence.warning is not None and not has_warned:
            warnings.warn(sequence.warning, stacklevel=1)
        return mx.array(masked).reshape(logits.shape).astype(logits.dtype)

    def _generation_of(self, ids: NDArray[np.int32], width: int) -> _Generation:
        """No loop says where a prompt ends. Tokens are a new one unless they are an earlier step's, plus one."""
        sequence = _running_sequence()
        steps = self._steps.setdefault(self if sequence is None else sequence, OrderedDict())
        if (generation := steps.get(hash(ids[:-1].tobytes()))) is None:
            check_width(self._tokenizer, width)
            generation = _Generation(len(ids), SequenceProcessor(self._start.fork(), self._max_tokens))
        steps[step := hash(ids.tobytes())] = generation
        steps.move_to_end(step)
        if len(steps) > _STEPS_KEPT:
            steps.popitem(last=False)
        return generation


def _running_sequence() -> object:
    """An object that mlx-lm's loop, above us on the stack, has for this sequence alone. None under any other loop.

    The ids cannot tell: an earlier prompt plus one token looks just like that generation's next step.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        match frame.f_globals.get("__name__"), frame.f_code.co_qualname:
            case "mlx_lm.generate", "generate_step" | "speculative_generate_step":
                return frame.f_locals["_step"]
            case "mlx_lm.generate", "GenerationBatch._step":
                return frame.f_locals["self"]._token_context[frame.f_locals["e"]]
    return None
