"""The choice of one token."""

from collections.abc import Sequence

import numpy as np

from structout.processors.sequence import Scores


class Sampler:
    """Takes the likeliest token, or samples if `temperature` is above 0. One serves one answer.

    It draws one random number for each token, so a seed gives the same answer with drafts and without.
    """

    def __init__(self, temperature: float = 0.0, seed: int | Sequence[int] | None = None) -> None:
        self.temperature = temperature
        self._random = np.random.default_rng(seed)

    def adjust(self, answer: Sequence[int], logits: Scores) -> Scores:
        """The scores that the mask is applied to. `answer` is the tokens so far."""
        return logits

    def choose(self, answer: Sequence[int], masked: Scores) -> int:
        if not self.temperature:
            return int(masked.argmax())
        totals = np.exp(self._warp(answer, masked)).cumsum(dtype=np.float64)
        return int(totals.searchsorted(self._random.random() * totals[-1], side="right"))

    def _warp(self, answer: Sequence[int], masked: Scores) -> Scores:
        """The logarithms of the weights to sample by, of which the largest is 0."""
        warped: Scores = (masked - masked.max()) / self.temperature
        return warped
