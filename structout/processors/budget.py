"""Whether `max_tokens` has changed what a model would have written."""

import numpy as np
from numpy.typing import NDArray

from structout.core.masks.rows import tokens_in
from structout.matcher import Matcher

_QUOTED = 40


class BudgetWarning(UserWarning):
    """`max_tokens`, or under `allow_cut` anything else, cut an answer. It is valid, but may be wrong: 125 for 1250000.

    `row` is the answer's index in its batch, or None if it was alone.
    """

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row

    @classmethod
    def after(cls, text: str, max_tokens: int, row: int | None = None) -> "BudgetWarning":
        """`text` is what the model had written freely. Python shows equal warnings only once, so it is quoted."""
        answer = "the answer" if row is None else f"the answer in row {row}"
        steered = f"{answer} was kept within {max_tokens:,} tokens against the model's choice, {place_after(text)}"
        return cls(f"{steered}; it may be wrong or lack data, so raise max_tokens", row)


def place_after(text: str) -> str:
    """For a message: where in an answer something happened."""
    return f"after {'…' * (len(text) > _QUOTED) + text[-_QUOTED:]!r}" if text else "from its start"


def budget_overrides(
    matcher: Matcher, scores: NDArray[np.float32], masked: NDArray[np.float32], temperature: float = 0.0
) -> bool:
    """Whether the budget rules out the next token that the model, under the grammar alone, would choose.

    `masked` are the `scores` after `constrain_logits`. A model that samples has no one choice, so it also counts as
    overridden where it loses most of its probability: ten digits can each be less likely than the end of a number.
    """
    if (ruled_out := matcher.ruled_out_by_budget()) is None:
        return False
    lost, kept = (scores[tokens[tokens < len(scores)]] for tokens in map(tokens_in, (ruled_out, matcher.bitmask())))
    # The best lost token equals the best masked one if it lent its score to it, as `",` does to `"}`.
    if (best := lost.max(initial=-np.inf)) > kept.max(initial=-np.inf) and best >= masked.max():
        return True
    return temperature > 0 and bool(np.logaddexp.reduce(lost / temperature) > np.logaddexp.reduce(masked / temperature))
