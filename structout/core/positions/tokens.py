"""What a grammar can say of the model's tokens: ranges of their ids, and how many of them a terminal may take."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import final

from mypy_extensions import i64, mypyc_attr

from structout.core.positions.encoding import TOKEN, token_text
from structout.core.positions.lexemes import Lexeme
from structout.core.positions.position import (
    COUNTS_TOKENS,
    NAMES_TOKENS,
    Frame,
    Position,
    Stack,
    branches_of,
    fork,
    mix,
)


@final
@mypyc_attr(acyclic=True)
class TokenRanges(Frame):
    """Any one token of some ranges of ids."""

    def __init__(self, ranges: tuple[range, ...]) -> None:
        super().__init__(mix(13, hash(ranges)), False, NAMES_TOKENS)
        self.ranges = ranges

    def equals(self, other: Frame) -> bool:
        return isinstance(other, TokenRanges) and self.ranges == other.ranges

    def step(self, symbol: i64, below: Position) -> Position | None:
        token = int(symbol - TOKEN)
        return below if any(token in span for span in self.ranges) else None

    def next_tokens(self) -> list[int]:
        return list(chain(*self.ranges))

    def choices(self) -> Iterable[bytes]:
        return [token_text(token) for token in islice(chain(*self.ranges), 256)]

    def find_closing(self) -> bytes | None:
        return token_text(self.ranges[0].start)


def named_token(token: int) -> TokenRanges:
    return TokenRanges((range(token, token + 1),))


@final
@mypyc_attr(acyclic=True)
class TokenLimit(Frame):
    """It has no text, and lies under a terminal that may take `left` more tokens. After those comes `instead`."""

    def __init__(self, left: i64, instead: Frame) -> None:
        super().__init__(mix(instead.hash, left), True, COUNTS_TOKENS)
        self.left = left
        self.instead = instead

    def equals(self, other: Frame) -> bool:
        return isinstance(other, TokenLimit) and self.left == other.left and self.instead is other.instead

    def find_closing(self) -> bytes | None:
        return b""


def count_token(position: Position) -> Position:
    """The position at the end of a token. A terminal that has had its last is over, once its character is."""
    readings: list[Position] = []
    for branch in branches_of(position):
        if not isinstance(branch, Stack):
            readings.append(branch)
        elif isinstance(branch.top, TokenLimit):
            readings.append(branch.below)
        else:
            readings += [_counted(branch.top, below) for below in branches_of(branch.below)]
    return fork(readings)


def _counted(top: Frame, below: Position) -> Position:
    if not (isinstance(below, Stack) and isinstance(below.top, TokenLimit) and isinstance(top, Lexeme)):
        return Stack(top, below)
    limit = below.top
    if limit.left > 1 or top.pending:
        return Stack(top, Stack(TokenLimit(max(limit.left - 1, 1), limit.instead), below.below))
    return fork([Stack(limit.instead, after.below) for after in branches_of(below.below) if isinstance(after, Stack)])
