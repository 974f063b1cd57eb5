"""What structout asks of an engine. Stop tokens never reach one."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

from structout.core.masks.rows import Row
from structout.errors import StructoutError
from structout.syntax.expr import Expr

BackendName: TypeAlias = Literal["llguidance", "xgrammar", "outlines"]
BackendChoice: TypeAlias = BackendName | Literal["auto"]


class EngineError(StructoutError):
    """An engine gave up in mid-request. The message quotes neither the grammar nor the output."""


class Cursor(Protocol):
    """An engine's place in one sequence. It has one owner at a time, and is of no use after an error."""

    def advance(self, tokens: Sequence[int]) -> int:
        """Take the tokens up to the first that the grammar forbids, and say how many. All ids are in range."""

    def retreat(self, count: int) -> None:
        """Undo the last `count` tokens."""

    def fill(self, row: Row) -> None:
        """Overwrite `row` with the tokens whose bytes keep the text a prefix of the language, and no others.

        A special token is allowed only where the grammar names it. Bits past the vocabulary are 0.
        """

    def can_end(self) -> bool:
        """Whether the text so far is in the language."""

    def fork(self) -> "Cursor": ...


class Program(Protocol):
    """A grammar, compiled by one engine. Threads share it, and no cursor's failure harms it."""

    @property
    def exact(self) -> bool:
        """False if the engine was given a wider language, which only the core narrows.

        Repeated keys and items, which no grammar can forbid, do not count.
        """

    @property
    def nbytes(self) -> int:
        """About how much memory it holds now. That may grow with each mask."""

    def cursor(self) -> Cursor: ...


class Backend(Protocol):
    """An engine, set up for one vocabulary. Threads share it."""

    def compile(self, root: Expr) -> Program:
        """Raise `GrammarError` if this engine cannot take the grammar, and `LimitError` past the running meter."""
