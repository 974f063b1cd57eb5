"""The frames of a JSON array."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import TYPE_CHECKING

from structout.lazy import lazy
from structout.limits import spend
from structout.pattern.terms import Term
from structout.position.leaves import after_gap, gap
from structout.position.objects import AFTER_COMMA, AFTER_VALUE, OPENED, is_endless
from structout.position.search import closings, seeking
from structout.position.seen import NONE_SEEN, Seen, endings, identity, strings_in
from structout.position.spelling import read_string
from structout.position.stack import LONGEST_CLOSING, Frame, Hazard, Position, joined, shortest_of, union
from structout.schema.form import Array, Item, Node, String

if TYPE_CHECKING:
    from structout.position.values import Layout


class ArrayPlan:
    """What the frames need to know of an array's shape."""

    def __init__(self, shape: Array, layout: "Layout") -> None:
        self.shape = shape
        self.layout = layout
        self.last_index = max(len(shape.prefix), shape.min_items)
        """All places from this one on are alike."""
        self.opened = Items(self, OPENED, 0, shape.max_items, (0,) * len(shape.tallies), NONE_SEEN)

    def at(self, index: int) -> tuple[Item, ...]:
        return self.shape.prefix[index] if index < len(self.shape.prefix) else self.shape.rest

    @lazy
    def hazard(self) -> Hazard:
        shapes = (shape for item in chain(*self.shape.prefix, self.shape.rest) for shape in item.node.shapes)
        return Hazard.REPEAT if all(isinstance(s, String) and is_endless(s) for s in shapes) else Hazard.EXHAUSTION

    @lazy
    def repeatable(self) -> "ArrayPlan":
        """The plan of the same array without `unique`."""
        return ArrayPlan(replace(self.shape, unique=False), self.layout) if self.shape.unique else self

    def counted(self, tallies: tuple[int, ...], item: Item) -> tuple[int, ...] | None:
        """The tallies after `item`, each kept only as far as a bound depends on it; None if one is over."""
        after = []
        for index, (count, (low, high)) in enumerate(zip(tallies, self.shape.tallies, strict=True)):
            count += item.counts >> index & 1
            if high is not None and count > high:
                return None
            after.append(min(count, low) if high is None else count)
        return tuple(after)

    def fewest(self, index: int, room: int | None, tallies: tuple[int, ...]) -> tuple[Item, ...] | None:
        """The fewest items that satisfy the tallies, such that the array can then be filled up to `min_items`."""
        paths: dict[tuple[int, ...], tuple[Item, ...]] = {tallies: ()}
        visited: set[tuple[int, tuple[int, ...]]] = set()
        while paths:
            for counts, path in paths.items():
                met = all(count >= tally.low for count, tally in zip(counts, self.shape.tallies, strict=True))
                if met and (index >= self.shape.min_items or (index >= len(self.shape.prefix) and self.filler(counts))):
                    return path
            if room == 0:
                break
            visited.update((index, counts) for counts in paths)
            items, index, room = self.at(index), min(index + 1, self.last_index), room and room - 1
            spend(sum(4 + len(path) // 64 for path in paths.values()) * len(items))
            paths = {
                after: (*path, item)
                for counts, path in paths.items()
                for item in reversed(items)
                if (after := self.counted(counts, item)) is not None and (index, after) not in visited
            }
        return None

    def filler(self, tallies: tuple[int, ...]) -> Item | None:
        """An item that may be added any number of times."""
        return next((item for item in self.shape.rest if self.counted(tallies, item) == tallies), None)


@dataclass(slots=True, unsafe_hash=True)
class Items(Frame):
    """An array between its items."""

    plan: ArrayPlan
    phase: int
    index: int
    room: int | None
    """How many more items there may be."""
    tallies: tuple[int, ...]
    seen: Seen

    @property
    def hazard(self) -> Hazard:
        return self.plan.hazard if self.plan.shape.unique else Hazard.NONE

    @property
    def bounded(self) -> bool:
        return self.room is not None

    def read(self, data: bytes, below: Position) -> Position | None:
        plan, room = self.plan, self.plan.layout.max_whitespace
        if data[:1] == b"]":
            return below.feed(data[1:]) if self.may_close() else None
        if self.phase == AFTER_VALUE:
            if data[:1] != b"," or not any(self._has_value(*way) for way in self.next_items()):
                return None
            expecting = Items(plan, AFTER_COMMA, self.index, self.room, self.tallies, self.seen)
            return after_gap(room, expecting, data[1:], below)
        if plan.shape.unique:
            return union([self._distinct(node, after).read(data, below) for node, after in self.next_items()])
        return union(
            [plan.layout.value(node).read(data, gap(room, below.push(after))) for node, after in self.next_items()]
        )

    def may_close(self) -> bool:
        shape = self.plan.shape
        if self.phase == AFTER_COMMA or self.index < shape.min_items:
            return False
        return not self.tallies or all(n >= tally.low for n, tally in zip(self.tallies, shape.tallies, strict=True))

    def next_items(self) -> list[tuple[Node, "Items"]]:
        """What the next item may be, each with the array after it."""
        if self.room == 0:
            return []
        plan, ways = self.plan, []
        index, room = min(self.index + 1, plan.last_index), self.room and self.room - 1
        for item in plan.at(self.index):
            tallies = plan.counted(self.tallies, item) if self.tallies else ()
            if tallies is not None and (not tallies or plan.fewest(index, room, tallies) is not None):
                ways.append((item.node, Items(plan, AFTER_VALUE, index, room, tallies, self.seen)))
        return ways

    def _has_value(self, node: Node, after: "Items") -> bool:
        return not self.plan.shape.unique or self._distinct(node, after).is_live()

    def _distinct(self, node: Node, after: "Items") -> "Distinct":
        return Distinct(self.plan.layout.alone(node), b"", after)

    def closing(self) -> bytes | None:
        plan = self.plan
        if self.phase == AFTER_COMMA:
            if plan.shape.unique:
                return shortest_of(self._distinct(*way).closing() for way in self.next_items())
            return shortest_of(
                joined([plan.layout.example(node), after.closing()]) for node, after in self.next_items()
            )
        if plan.shape.min_items - self.index > LONGEST_CLOSING // 2:
            return None
        if (path := plan.fewest(self.index, self.room, self.tallies)) is None:
            return None
        tallies = self.tallies
        for item in path:
            tallies = plan.counted(tallies, item) or ()
        filler = plan.filler(tallies)
        nodes = [
            item.node for item in chain(path, repeat(filler, plan.shape.min_items - self.index - len(path))) if item
        ]
        items = joined(self._distinct_values(nodes) if plan.shape.unique else map(plan.layout.example, nodes), b",")
        return joined([b"," if items and self.phase == AFTER_VALUE else b"", items, b"]"])

    def _distinct_values(self, nodes: list[Node]) -> Iterator[bytes | None]:
        layout, seen = self.plan.layout, self.seen
        supplies = {node: closings(layout.alone(node)) for node in nodes}
        for node in nodes:
            if text := layout.example(node):
                with seeking(node):
                    text = next((text for text in supplies[node] if identity(text) not in seen), None)
            yield text
            seen = seen.plus(identity(text or b"null"))

    def choices(self) -> Iterator[bytes]:
        yield from (b"]", b",")
        if self.phase != AFTER_VALUE:
            yield from (choice for node, _ in self.next_items() for choice in self.plan.layout.value(node).choices())

    def blur(self, below: Position) -> Position:
        plan = self.plan
        far = (
            self.room is not None and not self.tallies and self.room > below.cells.reach + plan.last_index - self.index
        )
        return below.push(
            Items(plan.repeatable, self.phase, self.index, None if far else self.room, self.tallies, NONE_SEEN)
        )

    def remembered(self) -> Iterable[tuple[str | None, Collection[str]]]:
        return [(None, self.seen)]


@dataclass(slots=True, unsafe_hash=True)
class Distinct(Frame):
    """An array inside an item that must differ from those before it. `item` is the position within that item alone."""

    item: Position
    text: bytes
    after: Items

    @property
    def hazard(self) -> Hazard:
        return self.after.plan.hazard

    def read(self, data: bytes, below: Position) -> Position | None:
        spend(10)
        item, length = self.item.feed(data), len(data)
        if item is None:  # The item may end inside `data`: a whole value is never continued by what may follow it.
            item, length = self.item, 0
            while longer := item.feed(data[length : length + 1]):
                item, length = longer, length + 1
        text = self.text + data[:length]
        if length == len(data) and item is not item.cells.end:
            longer_item = Distinct(item, text, self.after)
            if longer_item.hazard is Hazard.EXHAUSTION:
                below.cells.other_bytes += len(text)
            return below.push(longer_item) if longer_item.is_live() else None
        if not item.can_end or (value := identity(text)) in self.after.seen:
            return None
        after = replace(self.after, seen=self.after.seen.plus(value))
        return after_gap(after.plan.layout.max_whitespace, after, data[length:], below)

    def is_live(self) -> bool:
        return self.hazard is Hazard.REPEAT or not self.after.seen or self._fresh_ending() is not None

    def _fresh_ending(self) -> bytes | None:
        return next((rest for rest in closings(self.item) if identity(self.text + rest) not in self.after.seen), None)

    def closing(self) -> bytes | None:
        if (rest := self._fresh_ending()) is None:
            return None
        return joined([rest, replace(self.after, seen=self.after.seen.plus(identity(self.text + rest))).closing()])

    def choices(self) -> Iterable[bytes]:
        return chain((choice for choice, _ in self.item.choices()), (b"]", b","))

    def blur(self, below: Position) -> Position:
        return self.item.blurred_onto(gap(self.after.plan.layout.max_whitespace, self.after.blur(below)))

    def terms(self) -> Collection[Term] | None:
        inner = [None if front.top.shadows() is None else front.top.terms() for front in self.item.fronts()]
        return None if None in inner else [term for terms in inner for term in terms or ()]

    def shadows(self) -> Iterable[str] | None:
        inner = [front.top.shadows() for front in self.item.fronts()]
        if None in inner:
            return None
        earlier = (string for value in self.after.seen for string in strings_in(value))
        return chain(endings(earlier, *self._open_string()), *(shadows or () for shadows in inner))

    def _open_string(self) -> tuple[str, bytes]:
        opening = len(self.text)
        while (opening := self.text.rindex(b'"', 0, opening)) and self.text[opening - 1] == ord("\\"):
            pass
        piece = read_string.__wrapped__(self.text[opening + 1 :], True)
        return (piece.text, piece.pending) if piece else ("", b"")

    def remembered(self) -> Iterable[tuple[str | None, Collection[str]]]:
        return [(self._open_string()[0], self.after.seen)]
