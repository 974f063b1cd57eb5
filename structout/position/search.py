"""Looking ahead from a position."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice

from structout.position.stack import Position

_PATIENCE = 20_000
_LONGEST_FORCED = 1024
_goals: ContextVar[tuple[object, ...]] = ContextVar("goals", default=())


class _Circular(Exception):
    pass


def closings(position: Position) -> Iterator[bytes]:
    """Ways to finish, the nearest to the usual closing first, and some more than once.

    It gives up after many steps. A caller that then forbids a token loses a far-fetched text, and makes no dead end.
    """

    def walk() -> Iterator[tuple[bytes, Position]]:
        yield b"", position
        levels = deque([(b"", position)])
        while levels:
            text, place = levels.popleft()
            for choice, after in place.choices():
                levels.append((text + choice, after))
                yield levels[-1]

    for text, place in islice(walk(), _PATIENCE):
        try:
            rest = place.closing()
        except _Circular:
            continue
        if rest is not None:
            yield text + rest


@contextmanager
def seeking(goal: object) -> Iterator[None]:
    """Mark a search. In a recursive schema a closing may need the same search again; `closings` passes over those."""
    if goal in _goals.get():
        raise _Circular
    entry = _goals.set((*_goals.get(), goal))
    try:
        yield
    finally:
        _goals.reset(entry)


def verdicts(position: Position, pieces: Iterable[bytes]) -> Iterator[bool]:
    """Whether each piece may come next. One reading of a text is enough, and mostly the one that took the last."""
    branches = list(position.branches)
    for piece in pieces:
        taker = next((at for at, branch in enumerate(branches) if branch.feed(piece)), None)
        if taker:
            branches.insert(0, branches.pop(taker))
        yield taker is not None


def forced(position: Position) -> bytes:
    """The bytes that must come next."""
    text = b""
    while not position.can_end and len(text) < _LONGEST_FORCED:
        ways = dict(islice(position.choices(), 2))
        # Choices leave out optional whitespace and other spellings, which all start with one of these.
        if len(ways) != 1 or any(position.feed(other) for other in (b" ", b"\\") if other not in ways):
            break
        choice, position = ways.popitem()
        text += choice
    return text
