"""An engine's cursor that lags behind a matcher, and catches up only when a mask is missing from the cache."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from structout.backends.protocol import Cursor, EngineError, Program, Row


class Origin(NamedTuple):
    """Where the grammar's text starts: with `lead`, and then the matcher's tokens from `first` on."""

    first: int
    lead: tuple[int, ...] = ()
    settled: bool = True
    """False while later tokens may still move it."""


class Follower:
    """The matcher keeps its tokens in `tokens`. Without `find_origin`, the grammar starts at its first token."""

    __slots__ = ("_cursor", "_find_origin", "_origin", "_program", "_synced", "tokens")

    def __init__(
        self, program: Program | None, tokens: list[int], find_origin: Callable[[Sequence[int]], Origin] | None = None
    ) -> None:
        self._program = program
        self.tokens = tokens
        self._find_origin = find_origin
        self._origin = _UNSETTLED if find_origin else _START
        self._cursor: Cursor | None = None
        self._synced = 0

    def fill(self, row: Row) -> None:
        cursor, self._cursor = self._cursor, None  # A cursor that fails is of no further use.
        if self._program is None:
            raise EngineError("there is no grammar")
        if self._find_origin and not self._origin.settled:
            self._origin, cursor = self._find_origin(self.tokens), None
        if cursor is None:
            cursor, skipped = self._program.cursor(), [*self._origin.lead, *self.tokens[self._origin.first :]]
        else:
            skipped = self.tokens[self._synced :]
        if skipped and cursor.advance(skipped) != len(skipped):
            raise EngineError("the engine refused a token that the grammar allows")
        cursor.fill(row)
        self._cursor, self._synced = cursor, len(self.tokens)

    def answer(self) -> list[int]:
        """The tokens of the grammar's own text, once any thought is over."""
        origin = self._find_origin(self.tokens) if self._find_origin else _START
        return [*origin.lead, *self.tokens[origin.first :]]

    def rewind(self) -> None:
        """Call this after the list has got shorter."""
        length = len(self.tokens)
        if self._find_origin and length <= self._origin.first:
            self._origin, self._cursor = _UNSETTLED, None
        elif self._cursor is not None and self._synced > length:
            cursor, self._cursor = self._cursor, None
            try:
                cursor.retreat(self._synced - length)
            except EngineError:
                return
            self._cursor, self._synced = cursor, length

    def fork(self) -> "Follower":
        twin = Follower(self._program, self.tokens.copy(), self._find_origin)
        if self._cursor is not None:
            twin._origin, twin._cursor, twin._synced = self._origin, self._cursor.fork(), self._synced
        return twin


_START = Origin(0)
_UNSETTLED = Origin(0, settled=False)
