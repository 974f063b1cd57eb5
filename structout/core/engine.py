"""What the core asks of a second recogniser, whose consent a token needs too. `structout.backends` has three."""

from typing import Protocol

from structout.core.masks.rows import Row


class EngineCursor(Protocol):
    """An engine's place in one sequence. It lags behind, and catches up when it is asked for a mask."""

    def mask_after(self, tokens: list[int]) -> Row | None:
        """The ordinary and named tokens that may follow the grammar's text so far. None if the engine has failed."""

    def fork(self) -> "EngineCursor": ...


class Engine(Protocol):
    """One grammar in one engine."""

    def cursor(self) -> EngineCursor: ...
