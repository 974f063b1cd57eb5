"""How long an answer may be, and the errors if there is none."""

from typing import Any, NamedTuple

from structout.errors import GrammarError, LimitError, StructoutError
from structout.grammar import Grammar

DEFAULT_MAX_TOKENS = 512
NAN_LOGITS = "the model's logits are NaN: its weights are damaged, or overflow their type"


class IncompleteAnswerError(StructoutError):
    """The generation ended before the answer did. `text` is what there is of it."""

    def __init__(self, reason: str, text: str) -> None:
        super().__init__(reason, text)
        self.reason = reason
        self.text = text

    def __str__(self) -> str:
        return f"the answer is incomplete: {self.reason}"


class Budget(NamedTuple):
    limit: int
    """The generation is cut off after this many tokens."""
    promised: int | None
    """The matcher's `max_tokens`: the same, or None for a grammar that cannot promise to finish."""


def budget_for(grammar: Grammar, max_tokens: int | None, room: int | None, **options: Any) -> Budget:
    """By default, a fixed allowance on top of the shortest answer. `room` is what the prompt leaves of the context."""
    check_room(room)
    shortest = _shortest(grammar, options)
    limit = DEFAULT_MAX_TOKENS + (shortest or 0) if max_tokens is None else max_tokens
    limit = min(limit, room or limit)
    return Budget(limit, None if shortest is None else limit)


def check_room(room: int | None) -> None:
    if room is not None and room < 1:
        raise LimitError(f"the prompt is {1 - room:,} tokens too long for the model's context", "max_tokens")


def _shortest(grammar: Grammar, options: dict[str, Any]) -> int | None:
    try:
        grammar.matcher(max_tokens=1, **options)
    except LimitError as error:
        return error.needed
    except GrammarError:
        return None
    return 1
