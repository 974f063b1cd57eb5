"""A GGUF model run by llama.cpp."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from structout.hosts.runners import Logits
from structout.models.loading import loading


class LlamaCppRunner:
    def __init__(self, path: Path, context_length: int | None) -> None:
        self._path = path
        self.context_length = context_length

    def start(self, prompt: Sequence[int], max_tokens: int) -> list[int]:
        # Memory for the context is taken at once, so the model is loaded when the length is known.
        with loading(self._path):
            self._llm = _llama(self._path, len(prompt) + max_tokens)
        return list(prompt)

    def forward(self, tokens: Sequence[int]) -> Logits:
        from llama_cpp import llama_get_logits_ith

        self._llm.eval(tokens)
        return np.ctypeslib.as_array(llama_get_logits_ith(self._llm.ctx, -1), (self._llm.n_vocab(),)).copy()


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
