"""What the frames of one JSON document share."""

from typing import Final

from structout.core.positions.encoding import WHITESPACE
from structout.core.positions.lexemes import Gap, as_count
from structout.core.positions.position import Frame, Position, Stack
from structout.schema.form import Node

# Where a container is between its members or items.
OPENED: Final = 0
AFTER_VALUE: Final = 1
AFTER_COMMA: Final = 2


class Layout:
    """What objects and arrays ask of `values.JsonLayout`. They cannot import it, since it makes their frames."""

    def __init__(self, max_whitespace: int, blanks: bytes = WHITESPACE) -> None:
        self.max_whitespace = max_whitespace
        self.blanks = blanks
        self._gap = Gap(as_count(max_whitespace), blanks) if max_whitespace else None

    def is_like(self, other: "Layout") -> bool:
        return self.max_whitespace == other.max_whitespace and self.blanks == other.blanks

    def charge(self, nbytes: int) -> None:
        """Count what a frame keeps for as long as the layout does."""
        raise NotImplementedError

    def value(self, node: Node) -> Frame:
        """The frame before a value of `node`."""
        raise NotImplementedError

    def example(self, node: Node) -> bytes | None:
        """A short value of `node`."""
        raise NotImplementedError

    def after_gap(self, frame: Frame, below: Position) -> Position:
        """The position at which whitespace may come, and then `frame`."""
        gap, stack = self._gap, Stack(frame, below)
        return stack if gap is None else Stack(gap, stack)
