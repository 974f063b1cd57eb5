"""Looking ahead from a position."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Final

from structout.core.positions.lexemes import Literals
from structout.core.positions.position import END, Position, Stack
from structout.errors import LimitError
from structout.meter import spend

_PATIENCE: Final = 20_000
_LONGEST_FORCED: Final = 1024
_NESTED_SEARCHES: Final = 48
_goals: Final[ContextVar[tuple[object, ...]]] = ContextVar("goals", default=())


class _CircularSearchError(Exception):
    pass


def closings(position: Position) -> Iterator[bytes]:
    """Ways to finish, the nearest to the usual closing first, and some more than once.

    It gives up after many steps. A caller that then forbids a token loses a far-fetched text, and makes no dead end.
    """
    if (usual := _closing(position)) is not None:
        yield usual
    levels = deque([(b"", position)])
    patience = _PATIENCE
    while levels:
        text, place = levels.popleft()
        if has_one_ending(place):
            continue
        for choice, after in place.choices():
            spend(2)
            if not (patience := patience - 1):
                return
            levels.append((text + choice, after))
            if (rest := _closing(after)) is not None:
                yield text + choice + rest


def has_one_ending(position: Position) -> bool:
    if not isinstance(position, Stack) or position.below is not END:
        return position is END
    top = position.top
    return isinstance(top, Literals) and top.node.count == 1


def _closing(position: Position) -> bytes | None:
    try:
        return position.closing()
    except _CircularSearchError:
        return None


@contextmanager
def seeking(goal: object) -> Iterator[None]:
    """Mark a search. In a recursive schema a closing may need the same search again; `closings` passes over those."""
    goals = _goals.get()
    if goal in goals:
        raise _CircularSearchError
    if len(goals) >= _NESTED_SEARCHES:
        raise LimitError("arrays of unique items are nested too deeply for a value to be found", "depth")
    entry = _goals.set((*goals, goal))
    try:
        yield
    finally:
        _goals.reset(entry)


def forced(position: Position, most: int = _LONGEST_FORCED) -> bytes:
    """The text that must come next, or about `most` bytes of it."""
    text = b""
    while not position.can_end and len(text) < most:
        ways = position.choices()
        only = next(ways, None)
        if only is None or next(ways, None) is not None:
            break
        # Choices leave out free text, optional whitespace and other spellings, which all allow one of these.
        if any(position.feed(other) is not None for other in (b" ", b"\\") if other != only[0]):
            break
        text, position = text + only[0], only[1]
    return text
