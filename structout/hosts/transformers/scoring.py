"""The probabilities of given answers to a prompt. A start that several answers share is read only once."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from structout.hosts.prompts import ModelInput
from structout.hosts.transformers.context import has_fixed_positions
from structout.hosts.transformers.forward import Continuations, on_device
from structout.processors.rows import check_width
from structout.processors.sequence import shared_length
from structout.tokenizer import Tokenizer

if TYPE_CHECKING:
    from torch import Tensor

Tokens: TypeAlias = tuple[int, ...]

_TREE_TOKENS = 256
"""About how many tokens of answers one pass reads. Each has a row of logits."""
_ROWS = 16
"""How many answers are read at once where each takes a copy of the prompt's cache."""


class Scorer:
    def __init__(self, model: Any, vocabulary: Tokenizer, stops: list[int], opening: list[int] | None) -> None:
        """`opening` is what the answer of an encoder-decoder model follows."""
        self._model, self._vocabulary, self._stops, self._opening = model, vocabulary, stops, opening
        self._cache = Continuations(model)
        self._cached: list[int] = []
        """The last prompt. The next one may start like it."""

    def log_probabilities(self, prompt: ModelInput, answers: Sequence[Tokens]) -> dict[Tokens, float]:
        """Each with a stop token after it. `answers` are sorted."""
        as_tree = self._takes_a_tree(prompt, max(map(len, answers)))
        logits = self._read(prompt, as_tree)
        check_width(self._vocabulary, logits.shape[-1])
        scores = {}
        for group in _groups(answers, _TREE_TOKENS if as_tree else 0):
            starts = sorted({answer[:length] for answer in group for length in range(1, len(answer) + 1)})
            rest = self._tree(starts) if as_tree else self._rows(starts, prompt)
            after = {start: row.log_softmax(-1).cpu() for start, row in [((), logits), *rest]}
            for answer in group:
                steps = [after[answer[:at]][token] for at, token in enumerate(answer)]
                scores[answer] = float(sum(steps, after[answer][self._stops].logsumexp(-1)))
        return scores

    def _takes_a_tree(self, prompt: ModelInput, depth: int) -> bool:
        """Whether the model follows an attention mask of ours. That would replace its sliding window."""
        config = self._model.config.get_text_config()
        is_plain = self._cache.is_plain and self._opening is None and not prompt.media
        windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
        return bool(
            is_plain
            and self._cache.takes("position_ids")
            and has_fixed_positions(self._model, len(prompt.ids) + depth)
            and self._model._supports_attention_backend  # It builds its masks with the functions of transformers.
            and config._attn_implementation in ("sdpa", "eager")
            and all(len(prompt.ids) + depth <= window for window in windows if window)
        )

    def _read(self, prompt: ModelInput, as_tree: bool) -> "Tensor":
        """The logits after the prompt."""
        media = on_device(self._model, prompt.media)
        known = shared_length(self._cached, prompt.ids[:-1]) if as_tree else 0
        if known:
            self._cache.crop(len(self._cached) - known)
        else:
            self._cache.clear()
        self._cached = prompt.ids if as_tree else []
        if self._opening is None:
            inputs = media or self._cache.positions([range(known, len(prompt.ids))])
            return self._cache.forward([prompt.ids[known:]], **inputs)[0, 0]
        self._cache.encode(prompt.ids, media)
        return self._cache.forward([self._opening])[0, 0]

    def _tree(self, starts: list[Tokens]) -> Iterator[tuple[Tokens, "Tensor"]]:
        """The logits after each start, in one pass: each token attends to the prompt and to its own start alone."""
        import torch

        if not starts:
            return
        cache, length, dtype = self._cache, len(self._cached), self._model.dtype
        index = {start: at for at, start in enumerate(starts)}
        mask = torch.full((len(starts), length + len(starts)), torch.finfo(dtype).min, dtype=dtype)
        mask[:, :length] = 0
        for start, at in index.items():
            mask[at, [length + index[start[:end]] for end in range(1, len(start) + 1)]] = 0
        logits = cache.forward(
            [[start[-1] for start in starts]],
            range(len(starts)),
            attention_mask=mask[None, None].to(self._model.device),
            **cache.positions([[length + len(start) - 1 for start in starts]]),
        )
        cache.crop(len(starts))
        yield from zip(starts, logits[0], strict=True)

    def _rows(self, starts: list[Tokens], prompt: ModelInput) -> Iterator[tuple[Tokens, "Tensor"]]:
        """The same for any model: each pass goes one token deeper, with a row for each start of that length."""
        rows, parents = self._cache.fork(), list[Tokens]([()])
        while level := [start for start in starts if len(start) == len(parents[0]) + 1]:
            rows.select([parents.index(start[:-1]) for start in level])
            positions: dict[str, Any] = {}
            if not prompt.media:
                positions = rows.positions([len(prompt.ids) + len(start) - 1] for start in level)
            yield from zip(level, rows.forward([start[-1:] for start in level], **positions)[:, 0], strict=True)
            parents = level


def _groups(answers: Sequence[Tokens], tokens: int) -> Iterator[list[Tokens]]:
    """Runs of answers that have about so many `tokens` of their own, or if that is 0, of `_ROWS` answers."""
    group: list[Tokens] = []
    size = 0
    for answer in answers:
        size += len(answer) - shared_length(group[-1] if group else (), answer)
        group.append(answer)
        if size >= tokens if tokens else len(group) == _ROWS:
            yield group
            group, size = [], 0
    if group:
        yield group
