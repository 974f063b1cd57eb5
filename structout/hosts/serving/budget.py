"""A budget for a matcher that was started without one, since a server learns late how much is left for the answer."""

from collections.abc import Iterable

from structout.errors import LimitError
from structout.matcher import Matcher


def limited(matcher: Matcher, left: int) -> Matcher:
    """A fork whose text is complete within `left` more tokens, or else a `LimitError`.

    A server ends a request at its last token, so no room is kept for a stop token.
    """
    return matcher.fork(max_tokens=left + 1)


def can_finish(matcher: Matcher, tokens: Iterable[int], left: int) -> bool:
    """Whether the text could be complete `left` tokens after `tokens`. The matcher does not move.

    It is true of tokens that the matcher will refuse or fail on, as that is no matter of the budget.
    """
    return matcher.can_finish_within(left + 1, tokens)


def shortest_answer(matcher: Matcher) -> int:
    """The tokens of the shortest text that a new matcher allows."""
    try:
        limited(matcher, 0)
    except LimitError as error:
        if error.needed is None:
            raise
        return error.needed - 1
    return 0


def check_budget(matcher: Matcher, max_tokens: int, context_left: int | None, marker: int) -> None:
    """Refuse a request in which no answer fits. `marker` is the length of the marker that must end a thought first."""
    budget, room = max_tokens, f"max_tokens allows {max_tokens}"
    if context_left is not None and context_left <= max_tokens:
        budget, room = context_left, f"the context has room for {context_left}"
    if can_finish(matcher, (), budget - marker):
        return
    needed = shortest_answer(matcher) + marker
    what = "the shortest answer, with the end of its reasoning," if marker else "the shortest answer"
    raise LimitError(f"{what} needs {needed} tokens, and {room}", "max_tokens", needed)
