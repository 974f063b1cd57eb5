"""The programs that run a model's weights."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from structout.cli.decoding import Logits
from structout.cli.terminal import CommandError, status
from structout.errors import StructoutError
from structout.hosts.one_call import context_length, decoder_prompt

_CACHES = ("past_key_values", "cache", "cache_params", "state")


class TransformersRunner:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._state: dict[str, Any] = {}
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
        import torch

        model = self._model
        self._state = {}
        if not model.config.is_encoder_decoder:
            return list(prompt)
        with torch.inference_mode():
            self._state["encoder_outputs"] = model.get_encoder()(torch.tensor([prompt], device=model.device))
        return decoder_prompt(model)

    def forward(self, tokens: Sequence[int]) -> Logits:
        import torch

        model = self._model
        name = "decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"
        inputs: dict[str, Any] = {name: torch.tensor([tokens], device=model.device)}
        parameters = inspect.signature(model.forward).parameters
        if "logits_to_keep" in parameters:
            inputs["logits_to_keep"] = 1
        with torch.inference_mode():
            output = model(**inputs, **self._state, use_cache=True)
        caches = {name: cache for name, cache in output.items() if name in _CACHES and name in parameters}
        if not caches:
            raise CommandError(f"a {type(model).__name__} keeps no cache that this command can use")
        self._state |= caches
        logits: Logits = output.logits[0, -1].float().cpu().numpy()
        return logits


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
