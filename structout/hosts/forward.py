"""Forward passes of a transformers model that build on each other, outside of `generate`."""

import inspect
from collections.abc import Sequence
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any

from structout.errors import StructoutError
from structout.hosts.prompts import decoder_prompt

if TYPE_CHECKING:
    from torch import Tensor

_CACHES = ("past_key_values", "cache", "cache_params", "state")


class Continuations:
    """Rows of one length that continue one prompt, as the model's cache. At first there is one row."""

    def __init__(self, model: Any, prompt: Sequence[int]) -> None:
        import torch

        self._model = model
        self._parameters = inspect.signature(model.forward).parameters
        self._caches: dict[str, Any] = {}
        self._encoded: Tensor | None = None
        self.opening = list(prompt)
        """What `forward` must be given before the answer."""
        if model.config.is_encoder_decoder:
            with torch.inference_mode():
                self._encoded = model.get_encoder()(torch.tensor([prompt], device=model.device))[0]
            self.opening = decoder_prompt(model)

    def forward(self, tokens: Sequence[Sequence[int]]) -> "Tensor":
        """Add tokens to each row. The result is each row's logits after its last."""
        import torch

        model, ids = self._model, torch.tensor(tokens, device=self._model.device)
        inputs: dict[str, Any] = {"input_ids": ids}
        if self._encoded is not None:
            inputs = {"decoder_input_ids": ids, "encoder_outputs": (self._encoded.expand(len(ids), -1, -1),)}
        if "logits_to_keep" in self._parameters:
            inputs["logits_to_keep"] = 1
        with torch.inference_mode():
            output = model(**inputs, **self._caches, use_cache=True)
        self._caches = {name: cache for name, cache in output.items() if name in _CACHES and name in self._parameters}
        if not self._caches:
            raise StructoutError(f"a {type(model).__name__} keeps no cache that structout can use")
        logits: Tensor = output.logits[:, -1].float()
        return logits

    def select(self, rows: Sequence[int]) -> None:
        """Go on with these rows, as beam search does. A row may be named several times."""
        import torch

        for cache in self._caches.values():
            if not hasattr(cache, "reorder_cache"):
                raise StructoutError(f"the cache of a {type(self._model).__name__} cannot branch")
            with torch.inference_mode():
                cache.reorder_cache(torch.tensor(rows, device=self._model.device))

    def fork(self) -> "Continuations":
        twin = copy(self)
        twin._caches = deepcopy(self._caches)
        return twin
