"""How badly a sound model may predict. `benchmarks/smoke.py` measures the files from which these were set."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from structout.errors import StructoutError
from structout.models.shards import block_of
from structout.smoke_test.results import Doubt
from structout.tokenizer.gguf_header import TensorInfo


class Bounds(NamedTuple):
    """In bits for each byte of a text. Unlike a token, a byte is the same for every vocabulary."""

    warning: float
    failure: float

    def judge(self, bits: float, found: str, cause: str, allowance: float = 0.0) -> str:
        if bits > self.failure + allowance:
            raise StructoutError(f"{cause}: {found}, and the limit is {self.failure + allowance:.2f}")
        if bits > self.warning + allowance:
            raise Doubt(f"perhaps {cause}: {found}, and sound files stay under {self.warning + allowance:.2f}")
        return found


CHAT_TEXT = Bounds(0.95, 1.15)
BASE_TEXT = Bounds(1.2, 1.4)
"""A model with no chat template may be as weak as GPT-2."""
RECALL = Bounds(0.5, 1.0)


def quantization_noise(*models: Sequence[TensorInfo]) -> float:
    """The mean squared step between a weight's levels, summed over the models. Each bit halves the step.

    It goes by the tensors, because a file called Q2_K has more bits wherever its rows do not suit that type.
    """
    total = 0.0
    for tensors in models:
        steps = [4 ** (-8 * size / weights) for weights, size in map(block_of, tensors)]
        total += float(np.average(steps, weights=[math.prod(tensor.shape) for tensor in tensors]))
    return total


def explained_divergence(noise: float) -> float:
    """The most KL divergence that this much noise causes in a sound model, in nats for each token."""
    if noise < 1e-8:  # 16 bits or more
        return 0.005
    # For any quantized weights, llama.cpp rounds the activations to 8 bits too.
    return min(0.025 + 250 * noise, 2.0)
