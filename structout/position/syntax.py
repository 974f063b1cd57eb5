"""The frames of what surrounds JSON values: sequences, alternatives, loops and special tokens."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat

from structout.limits import spend
from structout.pattern.terms import Term
from structout.position.leaves import Text
from structout.position.stack import LONGEST_CLOSING, Cells, Frame, Position, joined, shortest_of, special_bytes, union
from structout.position.values import Layout
from structout.syntax.expr import Alternatives, Expr, Json, Loop, Rule, Sequence, Special, walk


def is_followable(root: Expr) -> bool:
    """Whether the grammar has positions. One with recursive rules is left to the engine's parser."""
    return not any(isinstance(expr, Rule) for expr in walk(root))


def start(root: Expr, reach: int = 1 << 16) -> Position:
    """The position before any text. `Position.blurred` takes it that no token has more than `reach` bytes."""
    cells = Cells(reach)
    return cells.end.push(_Frames(cells).of(root))


class _Frames:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self._known: dict[Expr, Frame] = {}

    def of(self, expr: Expr) -> Frame:
        return self._known.get(expr) or self._known.setdefault(expr, self._make(expr))

    def _make(self, expr: Expr) -> Frame:
        match expr:
            case Term():
                return Text(expr)
            case Json(node, max_whitespace):
                return Layout(max_whitespace, self._cells).value(node)
            case Special(token):
                return Marker(special_bytes(token))
            case Alternatives(options):
                return OneOf([self.of(option) for option in options])
            case Sequence(parts):
                return InOrder([self.of(part) for part in parts])
            case Loop(body, low, high):
                frame = self.of(body)
                return Repeated(frame, 0 if frame.nullable else low, high)
        raise TypeError(f"a position cannot follow {expr!r}")


@dataclass(slots=True, unsafe_hash=True)
class Marker(Frame):
    spelling: bytes

    def read(self, data: bytes, below: Position) -> Position | None:
        return below.feed(data[len(self.spelling) :]) if data.startswith(self.spelling) else None

    def closing(self) -> bytes:
        return self.spelling

    def choices(self) -> Iterable[bytes]:
        return (self.spelling,)


class OneOf(Frame):
    def __init__(self, options: list[Frame]) -> None:
        self._options = options
        self._nullable = any(option.nullable for option in options)

    @property
    def nullable(self) -> bool:
        return self._nullable

    def read(self, data: bytes, below: Position) -> Position | None:
        spend(len(self._options))
        return union([option.read(data, below) for option in self._options])

    def closing(self) -> bytes | None:
        spend(len(self._options))
        return shortest_of(option.closing() for option in self._options)

    def openings(self, below: Position) -> Iterator[Position]:
        return map(below.push, self._options)


class InOrder(Frame):
    def __init__(self, parts: list[Frame]) -> None:
        self._parts = parts
        self._nullable = all(part.nullable for part in parts)

    @property
    def nullable(self) -> bool:
        return self._nullable

    def read(self, data: bytes, below: Position) -> Position | None:
        return union([part.read(data, after) for part, after in self._leading(below)])

    def _leading(self, below: Position) -> Iterator[tuple[Frame, Position]]:
        """The parts that the first byte may belong to, each with what follows it."""
        spend(len(self._parts))
        afters = [below]
        for part in self._parts[:0:-1]:
            afters.append(afters[-1].push(part))
        for part, after in zip(self._parts, reversed(afters), strict=True):
            yield part, after
            if not part.nullable:
                break

    def closing(self) -> bytes | None:
        return joined(part.closing() for part in self._parts)

    def openings(self, below: Position) -> Iterator[Position]:
        return (after.push(part) for part, after in self._leading(below))


@dataclass(slots=True, unsafe_hash=True)
class Repeated(Frame):
    body: Frame
    low: int
    high: int | None

    @property
    def nullable(self) -> bool:
        return not self.low

    def read(self, data: bytes, below: Position) -> Position | None:
        return self.body.read(data, self._after_one(below))

    def _after_one(self, below: Position) -> Position:
        return (
            below
            if self.high == 1
            else below.push(Repeated(self.body, max(self.low - 1, 0), self.high and self.high - 1))
        )

    def closing(self) -> bytes | None:
        if not self.low:
            return b""
        return joined(repeat(self.body.closing(), self.low)) if self.low <= LONGEST_CLOSING else None

    def openings(self, below: Position) -> Iterator[Position]:
        yield self._after_one(below).push(self.body)
