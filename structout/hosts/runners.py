"""What the decoding loop needs of a model, and how a model of transformers gives it."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from structout.hosts.forward import Continuations
from structout.hosts.prompts import context_length

Logits: TypeAlias = NDArray[np.float32]


class Runner(Protocol):
    """A model's weights, and its memory of one sequence."""

    context_length: int | None

    def start(self, prompt: Sequence[int], max_tokens: int) -> list[int]:
        """Begin a sequence. The result is what to give `forward` before the answer."""

    def forward(self, tokens: Sequence[int]) -> Logits:
        """One pass over these further tokens, for the logits after the last."""


class TransformersRunner:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.context_length = context_length(model)
        self.width: int = model.config.get_text_config().vocab_size

    def start(self, prompt: Sequence[int], max_tokens: int) -> list[int]:
        self._sequence = Continuations(self._model, prompt)
        return self._sequence.opening

    def forward(self, tokens: Sequence[int]) -> Logits:
        return self._sequence.forward([tokens])[0].cpu().numpy()
