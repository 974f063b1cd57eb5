"""One sequence whose scores are a numpy array: what the decoding loop and the processors of such hosts share."""

from collections.abc import Sequence
from itertools import compress, count
from operator import ne
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from structout.errors import StructoutError
from structout.kernels import constrain_logits
from structout.matcher import Matcher, masks_of
from structout.processors.budget import BudgetWarning, budget_overrides
from structout.processors.rows import LAST_RESORT

Scores: TypeAlias = NDArray[np.float32]


def constrained(scores: Scores, matcher: Matcher) -> Scores:
    """A copy of one row of scores under the matcher's mask. Raises the error of a matcher that has failed."""
    mask = masks_of([matcher])
    if matcher.error:
        raise matcher.error
    masked: Scores = np.maximum(scores, np.float32(LAST_RESORT))
    constrain_logits(masked[None], mask)
    return masked


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens both start with."""
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


class SequenceProcessor:
    """Masks the scores of one generation, for a host that shows the whole answer so far at each step."""

    def __init__(self, matcher: Matcher, max_tokens: int | None) -> None:
        """`max_tokens` is the matcher's own."""
        self.matcher = matcher
        self.warning: BudgetWarning | None = None
        """Set where the budget first overrides the model. The host decides when to issue it."""
        self._max_tokens = max_tokens

    def __call__(self, answer: Sequence[int], scores: Scores) -> Scores:
        """`answer` is the tokens after the prompt. The host may have taken some back since the last call."""
        matcher, taken = self.matcher, self.matcher.tokens
        unchanged = shared_length(taken, answer)
        matcher.rollback(len(taken) - unchanged)
        if not matcher.accept(answer[unchanged:]):
            raise matcher.error or StructoutError("the host chose a token that the grammar forbids")
        masked = constrained(scores, matcher)
        if self._max_tokens and self.warning is None and budget_overrides(matcher, scores, masked):
            self.warning = BudgetWarning.after(matcher.grammar.tokenizer.decode(answer), self._max_tokens)
        return masked
