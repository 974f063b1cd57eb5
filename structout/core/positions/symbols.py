"""A context-free grammar in binary form, and what is left of each symbol after a terminal.

That is the left-corner transform (Rosenkrantz and Lewis, 1970), done only where a text asks for it. It turns left
recursion into loops. Symbols form cycles, so the collector does see them.
"""

from collections.abc import Iterator
from itertools import count
from typing import Final, final

from mypy_extensions import i64

from structout.core.positions.derivations import Derivation
from structout.core.positions.position import Frame
from structout.meter import spend
from structout.pattern.lexing import Reading

_SYMBOL_BYTES: Final = 500
_PART_BYTES: Final = 200
_numbers: Final[Iterator[int]] = count(1)


@final
class Census:
    """The size of one grammar's symbols. It grows as texts reach more of them."""

    def __init__(self) -> None:
        self.nbytes: i64 = 0


class Symbol:
    """A set of texts: the empty one if it is `nullable`, and those of each option, which is one symbol or two."""

    def __init__(self, census: Census, nullable: bool = False) -> None:
        census.nbytes += _SYMBOL_BYTES
        self.census = census
        self.number: i64 = next(_numbers)
        self.nullable = nullable
        self.is_star = False
        """Whether two of it in a row have the same texts as one."""
        self.written: list[tuple[Symbol, Symbol | None]] = []
        self.shortest: Derivation | None = None
        """Without regard to a lexer; None until it is asked for."""
        self._goal: Goal | None = None

    def options(self) -> list[tuple["Symbol", "Symbol | None"]]:
        return self.written

    def goal(self) -> "Goal":
        if self._goal is None:
            self._goal = Goal(self)
        return self._goal

    def starts(self) -> list[tuple["Goal", "Symbol | None"]]:
        """The ways to begin a text that is not empty: such a text of a goal, and then perhaps one more symbol."""
        return [(self.goal(), None)]


@final
class Leaf(Symbol):
    """A terminal: either the texts of `frame`, which no lexer looks into, or those of `readings`. None is empty."""

    def __init__(self, census: Census, frame: Frame | None, readings: tuple[Reading, ...] = ()) -> None:
        super().__init__(census)
        self.frame = frame
        self.readings = readings
        self.is_token = False
        self.max_tokens: i64 = 0
        self.first = 0
        """The bytes and tokens that its texts may begin with, as bits; 0 until it is asked for."""


@final
class Goal:
    """A symbol, and its *parts*: those that its texts can begin with."""

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol
        self.leaves: list[Leaf] = []
        self.parents: dict[Symbol, list[tuple[Symbol, Symbol | None]]] = {symbol: []}
        """For each part: the parts that begin with it, and what is left of those."""
        self._corners: dict[Symbol, Symbol | None] = {}
        parts = [symbol]
        size = 0
        for part in parts:
            if isinstance(part, Leaf):
                self.leaves.append(part)
            size += 1 + len(part.written)
            for first, second in part.written:
                self._add(first, part, second, parts)
                if first.nullable and second is not None:
                    self._add(second, part, None, parts)
        self._whole = self._parts_that_may_be_whole()
        self._unfinished = self._parts_that_leave_something()
        symbol.census.nbytes += _PART_BYTES * size
        spend(size)

    def _add(self, part: Symbol, parent: Symbol, rest: Symbol | None, parts: list[Symbol]) -> None:
        parents = self.parents.get(part)
        if parents is None:
            self.parents[part] = [(parent, rest)]
            parts.append(part)
        else:
            parents.append((parent, rest))

    def _parts_that_may_be_whole(self) -> set[Symbol]:
        found, pending = {self.symbol}, [self.symbol]
        while pending:
            for first, second in pending.pop().written:
                if first not in found and (second is None or second.nullable):
                    found.add(first)
                    pending.append(first)
                if second is not None and first.nullable and second not in found:
                    found.add(second)
                    pending.append(second)
        return found

    def _parts_that_leave_something(self) -> set[Symbol]:
        pending = [first for part in self.parents for first, second in part.written if second is not None]
        found: set[Symbol] = set()
        while pending:
            part = pending.pop()
            if part not in found:
                found.add(part)
                for first, second in part.written:
                    pending.append(first)
                    if second is not None and first.nullable:
                        pending.append(second)
        return found

    def after(self, part: Symbol) -> Symbol | None:
        """What is left of the goal once a text of `part` has been read; None if that is nothing."""
        if part not in self._unfinished:
            return None
        corner = self._corners.get(part)
        if corner is None:
            # Equal remainders should be one symbol, so that texts which go on alike get to one state.
            whole, parents = part, self.parents[part]
            while whole is not self.symbol and len(parents) == 1 and parents[0][1] is None:
                whole = parents[0][0]
                parents = self.parents[whole]
            if whole is not self.symbol and len(parents) == 1 and parents[0][0] not in self._unfinished:
                corner = parents[0][1]
            else:
                corner = self._corners.setdefault(whole, self._corners.get(whole) or Corner(self, whole))
            self._corners[part] = corner
        return corner

    def may_be_whole(self, part: Symbol) -> bool:
        return part in self._whole


@final
class Corner(Symbol):
    """What is left of a goal once a text of one of its parts has been read."""

    def __init__(self, goal: Goal, part: Symbol) -> None:
        super().__init__(goal.symbol.census, goal.may_be_whole(part))
        self.is_star = part is goal.symbol
        self._of = goal
        self._part = part
        self._starts: list[tuple[Goal, Symbol | None]] | None = None

    def options(self) -> list[tuple[Symbol, Symbol | None]]:
        if not self.written:
            options: list[tuple[Symbol, Symbol | None]] = []
            for parent, rest in self._of.parents[self._part]:
                outer = self._of.after(parent)
                if rest is not None:
                    options.append((rest, outer))
                elif outer is not None:
                    options.append((outer, None))
            self.written = options
        return self.written

    def starts(self) -> list[tuple[Goal, Symbol | None]]:
        if self._starts is None:
            starts: list[tuple[Goal, Symbol | None]] = []
            # The parts that the text so far is a whole text of.
            wholes, known = [self._part], {self._part}
            for whole in wholes:
                for parent, rest in self._of.parents[whole]:
                    if rest is not None:
                        starts.append((rest.goal(), self._of.after(parent)))
                    if (rest is None or rest.nullable) and parent not in known:
                        known.add(parent)
                        wholes.append(parent)
            spend(len(wholes) + len(starts))
            self.census.nbytes += 64 * len(starts)
            self._starts = starts
        return self._starts


def find_nullable(symbols: list[Symbol]) -> None:
    """Call this once all symbols have their options."""
    users: dict[Symbol, list[tuple[Symbol, Symbol | None]]] = {}
    for symbol in symbols:
        for first, second in symbol.written:
            users.setdefault(first, []).append((symbol, second))
            if second is not None:
                users.setdefault(second, []).append((symbol, first))
    spend(len(users))
    found = [symbol for symbol in symbols if symbol.nullable]
    for symbol in found:
        for user, other in users.get(symbol, []):
            if not user.nullable and (other is None or other.nullable):
                user.nullable = True
                found.append(user)
