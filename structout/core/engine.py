"""What the core asks of a grammar engine. `structout.backends` has the three that there are."""

from typing import Protocol

from structout.core.masks.rows import Row


class EngineCursor(Protocol):
    """An engine's place in one sequence. It lags behind, and catches up when it is asked for a mask."""

    def mask_after(self, tokens: list[int]) -> Row | None:
        """The ordinary and named tokens that may follow the grammar's text so far. None if the engine has failed."""

    def fork(self) -> "EngineCursor": ...


class Engine(Protocol):
    """One grammar in one engine, which may not have been built yet."""

    @property
    def named(self) -> int:
        """0 under "auto". Otherwise a number for the engine that the caller has named, which computes each new mask."""

    def cursor(self) -> EngineCursor: ...
