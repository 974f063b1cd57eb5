"""A GGUF model run by llama.cpp."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from structout.hosts.runners import Logits, Read
from structout.models.loading import loading
from structout.processors.sequence import shared_length


class LlamaCppRunner:
    max_rows, tokens_per_pass = 1, 0

    def __init__(self, path: Path, context_length: int | None) -> None:
        self._path = path
        self.context_length = context_length

    def start(self, prompts: Sequence[Sequence[int]], max_tokens: int) -> None:
        # Memory for the context is taken at once, so the model is loaded when the length is known.
        (self._prompt,) = prompts
        with loading(self._path):
            self._llm = _llama(self._path, len(self._prompt) + max_tokens)

    def forward(self, reads: Mapping[int, Read]) -> list[Logits]:
        from llama_cpp import llama_get_logits_ith

        (read,), llm = reads.values(), self._llm
        text = [*self._prompt, *read.answer]
        llm.n_tokens = shared_length(llm.input_ids[: llm.n_tokens].tolist(), text[:-1])
        llm.eval(text[llm.n_tokens :])
        return [np.ctypeslib.as_array(llama_get_logits_ith(llm.ctx, -1), (1, llm.n_vocab())).copy()]


def _llama(path: Path, context: int) -> Any:
    from llama_cpp import Llama

    # A model that failed to load raises again in its finalizer. So it is dropped here, where that prints no traceback.
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        return Llama(str(path), n_ctx=context, n_gpu_layers=-1, verbose=False)
    except ValueError as error:
        reason = str(error)
    finally:
        sys.unraisablehook = hook
    raise ValueError(reason)
