"""A logits processor for llama-cpp-python."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from structout.backends.protocol import BackendChoice
from structout.compiler import compile
from structout.errors import LimitError, StructoutError, TokenizerError
from structout.grammar import Grammar
from structout.options import Options, Reasoning
from structout.processors.sequence import Scores, SequenceProcessor
from structout.tokenizer import load_tokenizer
from structout.tokenizer.core import for_host

_Ids: TypeAlias = NDArray[np.intc]


@contextmanager
def llama_cpp_processor(
    llm: Any,
    spec: object,
    *,
    bad_words: Iterable[str] | None = None,
    max_tokens: int | None = None,
    reasoning: Reasoning | None = None,
    backend: BackendChoice = "auto",
) -> Iterator[Any]:
    """The `logits_processor` argument for one generation of `llm`, a `llama_cpp.Llama`.

    llama-cpp-python swallows a processor's exceptions and samples on without it. So a failure ends the generation
    with a stop token, and is raised when the `with` block is left.
    """
    from llama_cpp import LogitsProcessorList

    if llm.draft_model is not None:
        raise StructoutError("a draft model cannot be used: llama-cpp-python does not say which token it is sampling")
    stops = end_tokens(llm)
    grammar = compile(spec, for_host(load_tokenizer(llm.model_path), stops), backend=backend)
    processor = _Processor(grammar, Options.of(stops, bad_words, max_tokens, reasoning), stops[0], llm.n_ctx())
    try:
        yield LogitsProcessorList([processor])
    except Exception:
        if processor.failure is None:  # or else this is only its consequence, such as JSON that does not parse
            raise
    finally:
        processor.closed = True
    if processor.failure is not None:
        raise processor.failure
    if processor.seen is None:
        raise StructoutError(
            "the processor was never called, so nothing was constrained: pass it as logits_processor=, read a stream "
            "inside the with block, and leave out logit_bias=, which makes llama-cpp-python drop it"
        )
    if processor.sequence.warning is not None:
        warnings.warn(processor.sequence.warning, stacklevel=3)


_end_tokens: WeakKeyDictionary[Any, list[int]] = WeakKeyDictionary()


def end_tokens(llm: Any) -> list[int]:
    """The tokens at which llama.cpp stops. Builds differ, so the file alone cannot tell."""
    import llama_cpp

    if llm not in _end_tokens:
        vocabulary = llama_cpp.llama_model_get_vocab(llm.model)
        found = [token for token in range(llm.n_vocab()) if llama_cpp.llama_vocab_is_eog(vocabulary, token)]
        if not found:
            raise TokenizerError("the GGUF file has no end-of-generation token, so no answer could end")
        _end_tokens[llm] = found
    return _end_tokens[llm]


class _Processor:
    def __init__(self, grammar: Grammar, options: Options, stop_token: int, context: int) -> None:
        self.sequence = SequenceProcessor(grammar._matcher(options), options.max_tokens)
        self._options = options
        self._stop_token = stop_token
        self._context = context
        self._prompt_length = 0
        self.seen: _Ids | None = None
        self.failure: BaseException | None = None
        self.closed = False

    def __call__(self, input_ids: _Ids, scores: Scores) -> Scores:
        if self.failure is None and not self.closed:
            try:
                return self._masked(input_ids, scores)
            except BaseException as error:  # Ctrl-C would be swallowed too
                self.failure = error
        scores[:] = -np.inf
        scores[self._stop_token] = 0
        if self.closed:
            # All that can be done now is to have ctypes print this. `scores` is a view, so the stop holds.
            raise StructoutError("the processor was used after its with block; the generation was stopped")
        return scores

    def _masked(self, input_ids: _Ids, scores: Scores) -> Scores:
        if self.seen is None:
            self._prompt_length = len(input_ids)
            self._fit(self._context - len(input_ids))
        elif not np.array_equal(input_ids[:-1], self.seen):
            raise StructoutError("a llama_cpp_processor serves one generation; open a with block for each")
        self.seen = input_ids.copy()
        return self.sequence(input_ids[self._prompt_length :].tolist(), scores)

    def _fit(self, room: int) -> None:
        """llama-cpp-python lowers `max_tokens` to the room that the prompt leaves in the context, in silence."""
        if room < (self._options.max_tokens or 0):
            try:
                self.sequence = SequenceProcessor(self.sequence.matcher.fork(max_tokens=room), room)
            except LimitError as error:
                reason = f"the prompt leaves too little of n_ctx={self._context}: {error.reason}"
                raise LimitError(reason, error.limit, error.needed) from None
