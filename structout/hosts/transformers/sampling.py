"""The sampling options of `model.generate`, in the decoding loop."""

from collections.abc import Sequence
from typing import Any

from structout.hosts.loop.sampling import Sampler
from structout.processors.sequence import Scores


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
