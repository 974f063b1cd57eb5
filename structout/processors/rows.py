"""Matchers for a host that shows only token ids, and reorders, copies and shortens its rows without notice."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from structout.errors import TokenizerError
from structout.kernels import apply_bitmask, constrain_logits
from structout.matcher import Matcher, masks_of
from structout.tokenizer import Tokenizer

Ids: TypeAlias = NDArray[np.int64]

LAST_RESORT = -1e4
"""The score of a token that the host has banned and the grammar allows: it is chosen only if there is no other."""


@dataclass
class _Row:
    matcher: Matcher
    taken: int = 0
    """How many of the row's tokens the matcher has accepted. Any others are padding, or follow a forbidden token."""

    def follow(self, tokens: Ids, unchanged: int) -> None:
        if unchanged > self.taken:
            return
        self.matcher.rollback(self.taken - unchanged)
        self.taken = unchanged
        while self.taken < len(tokens) and self.matcher.accept(int(tokens[self.taken])):
            self.taken += 1


class Rows:
    """The answers of one generation. A step feeds a matcher only the tokens that are new to it."""

    def __init__(self, start: Matcher, stop_tokens: Iterable[int]) -> None:
        self._rows = [_Row(start)]
        self._answers: Ids = np.empty((1, 0), np.int64)
        self._stop_mask = np.zeros_like(start.bitmask())
        for token in stop_tokens:
            self._stop_mask.view(np.uint32)[token // 32] |= np.uint32(1 << token % 32)

    @property
    def length(self) -> int:
        return int(self._answers.shape[1])

    @property
    def matchers(self) -> list[Matcher | None]:
        """None for a row that has ended, or has left the grammar as a dead beam or a rejected draft does."""
        return [row.matcher if row.taken == self.length and not row.matcher.finished else None for row in self._rows]

    def follow(self, answers: Ids) -> None:
        """Move to `answers`, the `[rows, length]` tokens after the prompt."""
        parents = self._parents(answers)
        rows, claimed = [], set()
        for parent in parents:
            row = self._rows[parent]
            rows.append(_Row(copy(row.matcher), row.taken) if parent in claimed else row)
            claimed.add(parent)
        overlap = min(self.length, answers.shape[1])
        for row, parent, tokens in zip(rows, parents, answers, strict=True):
            changed = np.flatnonzero(tokens[:overlap] != self._answers[parent, :overlap])
            row.follow(tokens, int(changed[0]) if len(changed) else overlap)
        self._rows, self._answers = rows, answers.copy()

    def constrain(self, scores: Any) -> None:
        """Mask `[rows, width]` scores in place. Raises the error of a matcher that has failed."""
        matchers = self.matchers
        mask = masks_of(matchers)
        for row in self._rows:
            if row.matcher.error:
                raise row.matcher.error
        constrain_logits(scores, mask)
        if ended := [row for row, matcher in enumerate(matchers) if matcher is None]:
            apply_bitmask(scores, np.stack([self._stop_mask] * len(ended)), ended)

    def _parents(self, answers: Ids) -> list[int]:
        """For each row, the row of the last step that it extends. Where there is none any will do, at some cost."""
        if np.array_equal(answers[:, : self.length], self._answers):
            return list(range(len(answers)))
        known = {tokens.tobytes(): at for at, tokens in enumerate(self._answers)}
        last = len(self._rows) - 1
        return [known.get(tokens[: self.length].tobytes(), min(at, last)) for at, tokens in enumerate(answers)]


def check_width(tokenizer: Tokenizer, width: int) -> None:
    """The number of logits is all that a processor sees of the model's vocabulary.

    Models pad it by a few percent, to a round number, and some lack the tokens that were added last.
    """
    padding = width - tokenizer.vocab_size
    if padding >= 0:
        plausible = padding <= 256 or (padding <= width // 20 and width % 8 == 0)
    else:
        lost = (token for token in range(width, tokenizer.vocab_size) if token not in tokenizer.special_tokens)
        plausible = sum(bool(tokenizer.pieces[token]) for token in lost) <= min(256, width // 20)
    if not plausible:
        raise TokenizerError(
            f"the model has {width:,} logits, and the grammar was compiled for a tokenizer of {tokenizer.vocab_size:,} "
            "tokens; compile it with the model's own tokenizer, which an assistant model must share"
        )
