"""The record of one generation: what the model wrote, and what it would have written without the mask."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from structout.core.masks.rows import allows
from structout.errors import StructoutError
from structout.hosts.loop.numbers import loses_digits, may_be_separator
from structout.matcher import Matcher
from structout.processors.budget import budget_overrides
from structout.processors.sequence import Scores
from structout.tokenizer import Tokenizer

NAN_LOGITS = "the model's logits are NaN: its weights are damaged, or overflow their type"
_LIKELIEST = 32


class Step(NamedTuple):
    """The model's own view of one place in its answer."""

    top: int
    """Its likeliest token, before the mask."""
    probabilities: dict[int, float]
    """Those of its likeliest tokens, if a confidence was asked for."""
    is_refused: bool = False
    """Whether the mask refused `top`."""
    cut_by: Literal["budget", "bound", "separator", None] = None
    """What kept it from going on as it meant to."""


class Transcript:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        """With the stop token, unless something else ended the generation."""
        self.steps: list[Step] = []
        """One for each token."""
        self.settled = 0
        """How many of the tokens will not be taken back."""
        self.failure: StructoutError | None = None


def unmasked_step(scores: Scores, details: bool) -> Step:
    top = int(scores.argmax())
    if not details or not np.isfinite(scores[top]):
        return Step(top, {})
    weights = np.exp(scores - scores[top])
    likeliest = np.argpartition(scores, -min(_LIKELIEST, len(scores)))[-_LIKELIEST:]
    return Step(top, dict(zip(likeliest.tolist(), (weights[likeliest] / weights.sum()).tolist(), strict=True)))


def observe(matcher: Matcher, scores: Scores, masked: Scores, temperature: float, details: bool) -> Step:
    """The step that `matcher` is about to take."""
    step = unmasked_step(scores, details)
    step = step._replace(is_refused=bool(masked[step.top] == -np.inf))
    if budget_overrides(matcher, scores, masked, temperature):
        return step._replace(cut_by="budget")
    if step.is_refused and loses_digits(matcher, piece_of(matcher.grammar.tokenizer, step.top)):
        banned = matcher.ruled_out_by_bad_words()
        if banned is None or not allows(banned, step.top):
            return step._replace(cut_by="bound")
    return step


def next_after_number(tokenizer: Tokenizer, step: Step, token: int) -> int:
    """The token that was chosen, or else the separator that the mask refused, such as the comma of `1,250`."""
    return step.top if step.is_refused and may_be_separator(piece_of(tokenizer, step.top)) else token


def piece_of(tokenizer: Tokenizer, token: int) -> bytes:
    """A model may have more logits than its tokenizer has tokens."""
    return tokenizer.pieces[token] if token < tokenizer.vocab_size else b""


def bytes_of(tokenizer: Tokenizer, tokens: Iterable[int]) -> bytes:
    return b"".join(piece_of(tokenizer, token) for token in tokens)


def check_numbers(scores: Scores) -> None:
    """A mask would make a valid answer even of logits that are no numbers."""
    if not scores.max() < np.inf:
        raise StructoutError(NAN_LOGITS)
