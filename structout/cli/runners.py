"""The programs that run a model's weights."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from structout.cli.decoding import Logits
from structout.cli.terminal import CommandError, status
from structout.errors import StructoutError
from structout.hosts.forward import Continuations
from structout.hosts.prompts import context_length


class TransformersRunner:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.context_length = context_length(model)
        self.width: int = model.config.get_text_config().vocab_size

    @classmethod
    def load(cls, source: str, **options: Any) -> "TransformersRunner":
        import torch
        import transformers

        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False, **options)
        kind: Any = (
            transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        )
        device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        # Most CPUs have no arithmetic in half precision.
        dtype = "auto" if device else torch.float32
        model, report = kind.from_pretrained(
            source, config=config, dtype=dtype, trust_remote_code=False, output_loading_info=True, **options
        )
        if missing := report["missing_keys"]:  # transformers would make them up
            raise ValueError(f"it lacks {len(missing):,} weights of a {type(model).__name__}, such as {min(missing)}")
        return cls(model.to(device or "cpu"))

    def start(self, prompt: Sequence[int], max_tokens: int) -> list[int]:
        self._sequence = Continuations(self._model, prompt)
        return self._sequence.opening

    def forward(self, tokens: Sequence[int]) -> Logits:
        return self._sequence.forward([tokens])[0].cpu().numpy()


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


@contextmanager
def loading(name: object) -> Iterator[None]:
    """The errors of transformers, the hub client and llama.cpp share no base class, and some run to pages."""
    try:
        with status(f"Loading {Path(str(name)).name}"):
            yield
    except (StructoutError, CommandError):
        raise
    except Exception as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise CommandError(f"cannot load {name}: {reason}") from error
