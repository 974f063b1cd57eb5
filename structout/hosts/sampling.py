"""The choice of one token."""

from collections.abc import Sequence
from typing import Any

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


class TransformersSampler(Sampler):
    """Applies the logits processors that `model.generate` would, on each side of the mask."""

    def __init__(
        self, prompt: Any, before: Sequence[Any], after: Sequence[Any], temperature: float, seed: Sequence[int]
    ) -> None:
        """`prompt` is a tensor of one row. The processors `after` the mask include the temperature's."""
        super().__init__(temperature, seed)
        self._prompt, self._before, self._after = prompt, before, after

    def adjust(self, answer: Sequence[int], logits: Scores) -> Scores:
        return self._processed(self._before, answer, logits)

    def _warp(self, answer: Sequence[int], masked: Scores) -> Scores:
        scores = self._processed(self._after, answer, masked)
        warped: Scores = scores - scores.max()
        return warped

    def _processed(self, processors: Sequence[Any], answer: Sequence[int], scores: Scores) -> Scores:
        import torch

        if not processors:
            return scores
        ids = torch.cat([self._prompt, self._prompt.new_tensor([answer])], dim=1)
        processed = torch.tensor(scores[None], device=ids.device)
        with torch.no_grad():
            for processor in processors:
                processed = processor(ids, processed)
        return processed[0].float().cpu().numpy()
