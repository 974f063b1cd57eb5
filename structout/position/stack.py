"""Positions, and what they ask of the frames that they are made of."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any

from structout.limits import spend
from structout.pattern.terms import Term

LONGEST_CLOSING = 1 << 20
"""No closing is longer: `minItems` may be a billion."""
_CELL_BYTES = 320
_UNKNOWN: Any = object()


class Hazard(IntEnum):
    """What the keys and items that a position remembers can do to its mask."""

    NONE = 0
    REPEAT = 1
    """Fresh values never run out, so only a closing quote can complete a repeat."""
    EXHAUSTION = 2
    """Values may run out, so any token can lead to where only repeats are left."""


_NONE, _REPEAT = Hazard.NONE, Hazard.REPEAT  # Python 3.11 is slow to look up a member of an enum.


class Frame:
    """One unfinished thing: a string, an object, a gap. Frames are values, and are never changed."""

    __slots__ = ()

    @property
    def nullable(self) -> bool:
        """Whether the frame may end here."""
        return False

    @property
    def hazard(self) -> Hazard:
        return _NONE

    @property
    def bounded(self) -> bool:
        """Whether it has a bound that `blur` may drop."""
        return False

    def read(self, data: bytes, below: "Position") -> "Position | None":
        """Take at least one byte of `data`, and pass what lies past the frame's end to `below`."""
        raise NotImplementedError

    def closing(self) -> bytes | None:
        """A short text that ends the frame."""
        raise NotImplementedError

    def choices(self) -> Iterable[bytes]:
        """The ways to go on by a character, in their usual spelling and with no optional whitespace.

        Some of them may turn out not to be allowed.
        """
        return ()

    def blur(self, below: "Position") -> "Position":
        """This frame on `below`, less what it remembers and the bounds that no single token can reach."""
        return below.push(self)

    def openings(self, below: "Position") -> Iterable["Position"]:
        """For a frame that only groups others: the positions that have one of those on top."""
        return ()

    def terms(self) -> Collection[Term] | None:
        """Between two characters of a text: the terms that judge its rest. None anywhere else.

        The frame treats tokens alike if they lead to the same derivatives; in quotes, only plain ones of one length
        that begin none of `shadows`; without quotes, only those that run past no place where the text may end.
        """
        return None

    def shadows(self) -> Iterable[str] | None:
        """Inside a JSON string: the endings that would make it one that is taken. None anywhere else."""
        return None

    def remembered(self) -> Iterable[tuple[str | None, Collection[str]]]:
        """Each set of strings that must not be repeated, with the unfinished one if there is one."""
        return ()


class Cells:
    """Interns the positions of one grammar. Clearing it costs cache misses, and changes no result.

    No token has more than `reach` bytes.
    """

    __slots__ = ("_counted", "end", "forks", "other_bytes", "reach", "stacks")

    def __init__(self, reach: int) -> None:
        self.reach = reach
        self.stacks: dict[int, Stack] = {}
        self.forks: dict[frozenset[Position], Fork] = {}
        self.other_bytes = self._counted = 0
        self.end = End(self)

    def growth(self) -> int:
        """The bytes added since the last call."""
        before, self._counted = self._counted, _CELL_BYTES * len(self.stacks) + self.other_bytes
        return self._counted - before

    def clear(self) -> None:
        self.stacks, self.forks = {}, {}
        self.other_bytes = self._counted = 0


class Position:
    """Where a text stands. Equal positions are as a rule the same object, unless their hazard is `REPEAT`."""

    __slots__ = ("_blurred", "_closing", "can_end", "cells", "hazard")
    cells: Cells
    can_end: bool
    hazard: Hazard
    _blurred: "Position | None"
    """None if there is nothing to blur."""
    _closing: bytes | None

    def feed(self, data: bytes) -> "Position | None":
        """The position after `data`, or None if no text of the grammar goes on so. It recurses: feed short pieces."""
        raise NotImplementedError

    @property
    def branches(self) -> Collection["Position"]:
        """The readings of the text so far; none of them is a fork."""
        return (self,)

    def under(self) -> Collection["Position"]:
        """The positions that this one is made from."""
        return ()

    def push(self, frame: Frame) -> "Position":
        # A number as the key, where a pair would be one more object for each pass of the garbage collector.
        known, key = self.cells.stacks, hash((frame, self))
        while (stack := known.get(key)) is not None:
            if stack.below is self and (stack.top is frame or stack.top == frame):
                return stack
            key += 1
        stack = Stack(frame, self)
        if stack.hazard is not _REPEAT:  # Such a position holds a model's own words, which no other request will share.
            known[key] = stack
        return stack

    def run(self, frame: Frame, data: bytes) -> "Position | None":
        """`push(frame).feed(data)`, without naming the position in between."""
        if not data:
            return self.push(frame)
        inside = frame.read(data, self)
        if frame.nullable and (past := self.feed(data)):
            return fork([inside, past]) if inside else past
        return inside

    def fronts(self) -> Iterator["Stack"]:
        """The stacks whose top the next byte may belong to."""
        pending: list[Position] = [self]
        known = set(pending)
        for position in pending:
            parts = list(position.under())
            if isinstance(position, Stack):
                if not (openings := list(position.top.openings(position.below))):
                    yield position
                parts = openings + parts if position.top.nullable else openings
            fresh = [part for part in parts if part not in known]
            known.update(fresh)
            pending += fresh

    def choices(self) -> Iterator[tuple[bytes, "Position"]]:
        """The allowed ones of the frames' choices, each with where it leads."""
        tried = set()
        for front in self.fronts():
            for choice in front.top.choices():
                if choice not in tried and (after := self.feed(choice)):
                    yield choice, after
                tried.add(choice)

    def closing(self) -> bytes | None:
        """A short text that finishes the whole; None if that would be longer than `LONGEST_CLOSING`."""
        if self._closing is _UNKNOWN:
            for position in self._bottom_up(lambda part: part._closing is _UNKNOWN):
                position._closing = position._find_closing()
                self.cells.other_bytes += len(position._closing or b"")
        return self._closing

    def blurred(self) -> "Position":
        """A position that more requests share, and whose mask differs only by the vetoes of `hazard`."""
        if self._blurred is _UNKNOWN:
            for position in self._bottom_up(_is_unblurred):
                blurred = position._blur(Position.blurred)
                position._blurred = None if blurred is position else blurred
        return self._blurred or self

    def blurred_onto(self, base: "Position") -> "Position":
        """As `blurred`, with `base` in the place of the end."""
        moved: dict[Position, Position] = {self.cells.end: base}
        for position in self._bottom_up(lambda part: part not in moved):
            moved[position] = position._blur(moved.__getitem__)
        return moved[self]

    def remembered(self) -> Iterator[tuple[str | None, Collection[str]]]:
        pending: list[Position] = [self]
        visited: set[Position] = set()
        for position in pending:
            if position.hazard and position not in visited:
                visited.add(position)
                pending += position.under()
                if isinstance(position, Stack) and position.top.hazard:
                    yield from position.top.remembered()

    def _bottom_up(self, is_open: Callable[["Position"], bool]) -> Iterator["Position"]:
        """The open positions, each after its parts; the caller closes each. A text may nest deeper than Python."""
        pending = [self]
        while pending:
            if not is_open(pending[-1]):
                pending.pop()
            elif parts := [part for part in pending[-1].under() if is_open(part)]:
                pending += parts
            else:
                yield pending.pop()

    def _find_closing(self) -> bytes | None:
        raise NotImplementedError

    def _blur(self, blurred: Callable[["Position"], "Position"]) -> "Position":
        raise NotImplementedError


class End(Position):
    __slots__ = ()

    def __init__(self, cells: Cells) -> None:
        self.cells, self.can_end, self.hazard = cells, True, Hazard.NONE
        self._blurred, self._closing = None, b""

    def feed(self, data: bytes) -> Position | None:
        return None if data else self


class Stack(Position):
    __slots__ = ("below", "top")

    def __init__(self, top: Frame, below: Position) -> None:
        self.top = top
        self.below = below
        self.cells = below.cells
        self.can_end = below.can_end and top.nullable
        hazard = top.hazard
        self.hazard = hazard = hazard if hazard > below.hazard else below.hazard
        self._blurred = _UNKNOWN if hazard or top.bounded or below._blurred is not None else None
        self._closing = _UNKNOWN

    def feed(self, data: bytes) -> Position | None:
        return self.below.run(self.top, data) if data else self

    def under(self) -> Collection[Position]:
        return (self.below,)

    def _find_closing(self) -> bytes | None:
        return joined([self.top.closing(), self.below.closing()])

    def _blur(self, blurred: Callable[[Position], Position]) -> Position:
        return self.top.blur(blurred(self.below))


class Fork(Position):
    __slots__ = ("_branches",)

    def __init__(self, branches: frozenset[Position], cells: Cells) -> None:
        self._branches = branches
        self.cells = cells
        self.can_end = any(branch.can_end for branch in branches)
        self.hazard = max(branch.hazard for branch in branches)
        self._blurred = _UNKNOWN if any(branch._blurred is not None for branch in branches) else None
        self._closing = _UNKNOWN

    def feed(self, data: bytes) -> Position | None:
        return union([branch.feed(data) for branch in self._branches])

    @property
    def branches(self) -> Collection[Position]:
        return self._branches

    def under(self) -> Collection[Position]:
        return self._branches

    def _find_closing(self) -> bytes | None:
        return shortest_of(branch.closing() for branch in self._branches)

    def _blur(self, blurred: Callable[[Position], Position]) -> Position:
        return fork([blurred(branch) for branch in self._branches])


def _is_unblurred(position: Position) -> bool:
    return position._blurred is _UNKNOWN


def special_bytes(token: int) -> bytes:
    """What a position is fed for a special token. It is not UTF-8, so no text can spell it."""
    return b"\xff\xfe%d;" % token


def union(positions: Sequence[Position | None]) -> Position | None:
    if len(positions) == 1:
        return positions[0]
    live = list(filter(None, positions))
    return fork(live) if live else None


def fork(positions: list[Position]) -> Position:
    """Any of the positions. Stacks with the same top share it, or each level of nesting could double their number."""
    if len(positions) == 1:
        return positions[0]
    cells = positions[0].cells
    by_top: dict[Frame | None, set[Position]] = defaultdict(set)
    for position in positions:
        for branch in position.branches:
            by_top[branch.top if isinstance(branch, Stack) else None].add(branch)
    spend(len(positions) + len(by_top))
    branches = frozenset(
        fork([below for stack in alike for below in stack.under()]).push(top) if top and len(alike) > 1 else alike.pop()
        for top, alike in by_top.items()
    )
    if len(branches) == 1:
        return next(iter(branches))
    if known := cells.forks.get(branches):
        return known
    fresh = Fork(branches, cells)
    if fresh.hazard is not Hazard.REPEAT:
        cells.forks[branches] = fresh
        cells.other_bytes += _CELL_BYTES + 64 * len(branches)
    return fresh


def joined(parts: Iterable[bytes | None], separator: bytes = b"") -> bytes | None:
    """The parts as one closing. It stops asking for parts at the first that is None or makes it too long."""
    taken, size = [], 0
    for part in parts:
        if part is None or (size := size + len(part) + len(separator)) > LONGEST_CLOSING:
            return None
        taken.append(part)
    return separator.join(taken)


def shortest_of(closings: Iterable[bytes | None]) -> bytes | None:
    return min(
        (closing for closing in closings if closing is not None), key=lambda text: (len(text), text), default=None
    )
