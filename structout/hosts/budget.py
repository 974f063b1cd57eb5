"""A budget for a matcher that was started without one, since a server learns late how much is left for the answer."""

from collections.abc import Iterable

from structout.errors import LimitError, StructoutError
from structout.matcher import Matcher
from structout.meter import Meter


def limited(matcher: Matcher, left: int) -> Matcher:
    """A fork whose text is complete within `left` more tokens, or else a `LimitError`.

    A server ends a request at its last token, so no room is kept for a stop token.
    """
    twin = matcher.fork()
    with Meter(twin._sequence.space.cache.limits):
        twin._sequence.begin(left + 1)
    return twin


def can_finish(matcher: Matcher, tokens: Iterable[int], left: int) -> bool:
    """Whether the text could be complete `left` tokens after `tokens`. The matcher does not move.

    It is true of tokens that the matcher will refuse or fail on, as that is no matter of the budget.
    """
    space, state = matcher._sequence.space, matcher._sequence.state
    try:
        for token in tokens:
            after = space.successor(state, token) if 0 <= token < space.vocabulary.size else None
            if after is None:
                return True
            state = after
        if space.costs.bytes_are_tokens and state.position.bound() <= left:
            return True
        with Meter(space.cache.limits):
            if space.costs.at_most(state.position, left) <= left:
                return True
            closing = space.costs.spell(state.position.closing())
    except StructoutError:
        return True
    return closing is not None and len(closing) <= left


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
