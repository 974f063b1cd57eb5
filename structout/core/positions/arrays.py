"""The frames of a JSON array: between its items, and inside one that must differ from those before it."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from structout.core.positions.array_info import ArrayInfo, Counts
from structout.core.positions.encoding import WHITESPACE
from structout.core.positions.lexemes import Gap, Lexeme, Literals, as_count
from structout.core.positions.objects import AFTER_COMMA, AFTER_VALUE, OPENED
from structout.core.positions.position import (
    END,
    LONGEST_CLOSING,
    PRIVATE,
    TOKEN,
    UNBOUNDED,
    UNCERTAIN,
    UNCERTAIN_LENGTH,
    Frame,
    Position,
    Stack,
    either,
    joined,
    mix,
    shorter,
)
from structout.core.positions.search import closings, has_one_ending, seeking
from structout.core.positions.seen import (
    BETWEEN,
    NO_BYTES,
    NONE_SEEN,
    RepeatWatch,
    Seen,
    Transcript,
    check_decided,
    identity,
    lexemes_in,
    watch_after,
)
from structout.core.positions.trie import Trie
from structout.core.positions.watch import Watch, watch_both
from structout.errors import LimitError
from structout.meter import spend
from structout.schema.form import Node

_DEEPEST_UNIQUE: Final = 128
"""An item holds the position within it, so stepping and comparing recurse once for each array of unique items."""
_FEW_TRIES: Final = 12
_VALUE_STARTS: Final = b']"[{0123456789-tfn'


@final
@mypyc_attr(acyclic=True)
class InArray(Frame):
    """An array between its items, with `room` for so many more."""

    def __init__(self, info: ArrayInfo, phase: i64, index: i64, room: i64, counts: Counts, seen: Seen) -> None:
        code = mix(mix(id(info), index), room * 4 + phase)
        if counts:
            code = mix(code, hash(counts))
        super().__init__(code if info.is_endless else mix(code, seen.hash), False, PRIVATE if seen.count else 0)
        self.has_delegates = phase != AFTER_VALUE
        self.info = info
        self.phase = phase
        self.index = index
        self.room = room
        self.counts = counts
        self.seen = seen
        self._made_up: Trie | None = None
        self._after_comma: InArray | None = None

    def equals(self, other: Frame) -> bool:
        if not isinstance(other, InArray) or self.info is not other.info or self.phase != other.phase:
            return False
        if self.index != other.index or self.room != other.room or self.counts != other.counts:
            return False
        return self.seen is other.seen or self.seen.equals(other.seen)

    def step(self, symbol: i64, below: Position) -> Position | None:
        if symbol == ord("]"):
            return below if self.may_close() else None
        if self.phase == AFTER_VALUE:
            return (
                self.info.layout.after_gap(self.after_comma(), below)
                if symbol == ord(",") and self._has_more()
                else None
            )
        result: Position | None = None
        if symbol < TOKEN and symbol in _VALUE_STARTS:
            for stack in self.delegates(below):
                result = either(result, stack.top.step(symbol, stack.below))
        return result

    def delegates(self, below: Position) -> list[Stack]:
        layout = self.info.layout
        if self.info.unique:
            return [Stack(self._unique_item(node, after), below) for node, after in self.next_items()]
        return [Stack(layout.value(node), layout.after_gap(after, below)) for node, after in self.next_items()]

    def own_bytes(self) -> bytes:
        return b"]," if self.phase == AFTER_VALUE else b"]"

    def next_bytes(self) -> bytes:
        if self.phase == AFTER_VALUE:
            return b"],"
        items = self.info.at(self.index)
        return b"]" + self.info.layout.value(items[0].node).next_bytes() if len(items) == 1 else _VALUE_STARTS

    def may_close(self) -> bool:
        if self.phase == AFTER_COMMA or self.index < self.info.min_items:
            return False
        return not self.counts or self.info.are_enough(self.counts)

    def changed(self, phase: i64, seen: Seen) -> "InArray":
        return InArray(self.info, phase, self.index, self.room, self.counts, seen)

    def next_items(self) -> list[tuple[Node, "InArray"]]:
        """What the next item may be, each with the array after it."""
        ways: list[tuple[Node, InArray]] = []
        info = self.info
        index, room = min(self.index + 1, info.last_index), self.room - 1 if self.room > 0 else self.room
        for item in info.at(self.index) if self.room != 0 else ():
            counts = info.counted(self.counts, item) if self.counts else self.counts
            if counts is not None and (not counts or info.fewest(index, room, counts) is not None):
                ways.append((item.node, InArray(info, AFTER_VALUE, index, room, counts, self.seen)))
        return ways

    def _has_more(self) -> bool:
        if not (self.counts or self.info.unique):
            return self.room != 0
        for node, after in self.next_items():
            if not self.info.unique or self.info.layout.variety(node) > self.seen.count:
                return True
            if self._unique_item(node, after).is_live():
                return True
        return False

    def _unique_item(self, node: Node, after: "InArray") -> "UniqueItem":
        lexemes = self.seen.lexemes
        watch = RepeatWatch(lexemes, lexemes, BETWEEN) if self.seen.count else None
        return UniqueItem(Stack(self.info.layout.value(node), END), NO_BYTES, after, watch)

    def find_closing(self) -> bytes | None:
        info, layout = self.info, self.info.layout
        if self.phase == AFTER_COMMA:
            best: bytes | None = None
            for node, after in self.next_items():
                if info.unique:
                    best = shorter(best, self._unique_item(node, after).closing())
                else:
                    best = shorter(best, joined([layout.example(node), after.closing()]))
            return best
        if self.may_close():
            return b"]"
        missing = info.min_items - self.index
        path = None if missing > LONGEST_CLOSING // 2 else info.fewest(self.index, self.room, self.counts)
        if path is None:
            return None
        counts = self.counts
        for item in path:
            counts = info.counted(counts, item) or ()
        filler = info.filler(counts)
        nodes = [item.node for item in path] + ([] if filler is None else [filler.node] * (missing - len(path)))
        spend(len(nodes) // 16)
        values = self._distinct_values(nodes) if info.unique else [layout.example(node) for node in nodes]
        return joined([b"," if self.phase == AFTER_VALUE else b"", joined(values, b","), b"]"])

    def _distinct_values(self, nodes: list[Node]) -> list[bytes | None]:
        layout = self.info.layout
        supplies = {node: closings(Stack(layout.value(node), END)) for node in nodes}
        values: dict[str, bytes | None] = {}
        for node in nodes:
            if layout.example(node) is None:
                return [None]
            with seeking(node):
                text = next(supplies[node], None)
                while text is not None and ((value := identity(text)) in values or self.seen.has(value)):
                    text = next(supplies[node], None)
            if text is None:
                return [None]
            values[identity(text)] = text
        return list(values.values())

    def find_bound(self) -> i64:
        return 1 if self.may_close() else super().find_bound()

    def made_up(self) -> Trie:
        """The strings and numbers that its closing writes."""
        if self._made_up is None:
            self._made_up = lexemes_in([self.closing()])
        return self._made_up

    def after_comma(self) -> "InArray":
        if self._after_comma is None:
            self._after_comma = self.changed(AFTER_COMMA, self.seen)
        return self._after_comma

    def choices(self) -> Iterator[bytes]:
        yield b"]"
        yield b","
        if self.phase != AFTER_VALUE:
            for node, _ in self.next_items():
                yield from self.info.layout.value(node).choices()


def opened_array(info: ArrayInfo) -> InArray:
    return InArray(info, OPENED, 0, as_count(info.shape.max_items), (0,) * len(info.shape.contains), NONE_SEEN)


@final
@mypyc_attr(acyclic=True)
class UniqueItem(Frame):
    """Inside an item that must differ from those before it. `item` is the position within that item alone.

    `watch` is None once the item is sure to differ.
    """

    def __init__(self, item: Position, text: Transcript, after: InArray, watch: Watch | None) -> None:
        # The hash leaves out a text that is of no other use, so that a search takes all such texts for one.
        code = mix(item.hash, after.hash)
        flags = PRIVATE | item.flags
        if after.seen.has_unknown:
            flags |= UNCERTAIN if after.info.slack != UNBOUNDED else UNCERTAIN | UNCERTAIN_LENGTH
        super().__init__(code if watch is None else mix(code, hash(text.data())), False, flags)
        self.is_watched = True
        self.item = item
        self.text = text
        self.after = after
        self._watch = watch
        self._ending: bytes | None = None
        """A way to finish the item as a new one, once one is known."""
        self._finished: InArray | None = None
        self.nesting: i64 = 1 + _nesting_in(item)
        if self.nesting > 2:  # A byte goes through each of the items, and makes a new frame for each.
            spend(2)
        if self.nesting > _DEEPEST_UNIQUE:
            raise LimitError("the text is nested too deeply for its items to be compared", "depth")

    def equals(self, other: Frame) -> bool:
        if not isinstance(other, UniqueItem):
            return False
        return self.text.equals(other.text) and self.after.equals(other.after) and self.item.equals(other.item)

    def step(self, symbol: i64, below: Position) -> Position | None:
        item = self.item.step(symbol)
        if item is None:  # A number ends where something else begins.
            may_follow = symbol < TOKEN and (symbol in WHITESPACE or symbol in b",]")
            rest = self._finish(below) if may_follow and self.item.can_end else None
            return None if rest is None else rest.step(symbol)
        # Whitespace changes no value, so it is read above this frame.
        gap: Frame | None = None
        if isinstance(item, Stack) and isinstance(item.top, Gap):
            gap, item = item.top, item.below
        watch = None if self._watch is None else self._watch.step(symbol)
        longer = UniqueItem(item, self.text.plus(symbol), self.after, watch)
        if item is END:
            return longer._finish(below)
        if self._ending and self._ending[0] == symbol:
            longer._ending = self._ending[1:]
        if not longer.is_live():
            return None
        return Stack(longer, below) if gap is None else Stack(gap, Stack(longer, below))

    def _finish(self, below: Position) -> Position | None:
        after = self.after
        if self._finished is None:
            value = identity(self.text.data())
            if after.seen.has(value):
                return None
            if after.seen.has_unknown:
                check_decided()
            self._finished = after.changed(AFTER_VALUE, after.seen.plus(value))
        return after.info.layout.after_gap(self._finished, below)

    def is_live(self) -> bool:
        seen, item = self.after.seen, self.item
        if self.after.info.is_endless or (self._watch is None and not seen.has_unknown):
            return True
        if isinstance(item, Stack) and isinstance(item.top, Lexeme) and item.top.variety() > seen.count:
            return True
        if isinstance(item, Stack) and isinstance(item.top, Literals):
            free = self._free_words(item.top)
            if free == 0 or free > (1 if seen.has_unknown else 0):
                return free > 0
        if not seen.has_unknown:
            return self._ending is not None or self._can_leave_the_watch() or self._fresh_ending() is not None
        first: str | None = None
        text = self.text.data()
        for ending in closings(item):  # Of two, one is not the unknown item.
            value = identity(text + ending)
            if not seen.has(value):
                if first is not None and value != first:
                    return True
                first = value
        if first is not None:
            check_decided()
        return first is not None

    def _free_words(self, words: Literals) -> i64:
        """How many words of an enum the item can still become, by the counts of two tries. -1 for any other item."""
        watch = self._watch
        if not (self.after.info.is_enum and isinstance(watch, RepeatWatch)) or words.pending:
            return -1
        return max(words.node.count - watch.node.count, 0)

    def _can_leave_the_watch(self) -> bool:
        watch, item = self._watch, self.item
        if watch is not None and isinstance(item, Stack):
            tries = item.top.next_bytes()
            for at in range(min(len(tries), _FEW_TRIES)):
                if watch.step(tries[at]) is None and item.top.step(tries[at], item.below) is not None:
                    return True
        return False

    def _fresh_ending(self) -> bytes | None:
        if self._ending is None:
            text, seen = self.text.data(), self.after.seen
            spend(1 + len(text) // 32)
            for ending in [self.item.closing() or b""] if has_one_ending(self.item) else closings(self.item):
                if not seen.has(identity(text + ending)):
                    self._ending = ending
                    break
        return self._ending

    def next_bytes(self) -> bytes:
        inside = self.item.next_bytes()
        return bytes(sorted({*inside, *WHITESPACE, *b",]"})) if self.item.can_end else inside

    def choices(self) -> Iterator[bytes]:
        for choice, _ in self.item.choices():
            yield choice
        yield b"]"
        yield b","

    def find_closing(self) -> bytes | None:
        ending, after = self._fresh_ending(), self.after
        if ending is None or after.may_close():
            return joined([ending, b"]"])
        value = identity(self.text.data() + ending)
        # Unless this item is one that the array would make up, the rest is the same as without it.
        if watch_after(after.made_up(), BETWEEN, self.text.data() + ending) is not None:
            after = after.changed(AFTER_VALUE, after.seen.plus(value))
        return joined([ending, after.closing()])

    def watch(self, for_closings: bool) -> Watch | None:
        watch = self._watch
        if for_closings:  # The items that a closing would make up must differ from this one too.
            for array in (self.after, self.after.after_comma()):
                watch = watch_both(watch, watch_after(array.made_up(), BETWEEN, self.text.data()))
        return watch

    def stand_in(self, below: Position) -> Position | None:
        after = self.after
        if after.seen.has_unknown or after.info.has_few_values:
            return None
        rest = after.changed(AFTER_VALUE, after.seen.plus_unknown())
        return self.item.rebased(after.info.layout.after_gap(rest, below))

    def is_endless(self) -> bool:
        # A free string runs out of endings only at its full length.
        return self.after.info.is_endless or self.after.seen.longest < self.after.info.free_length

    def slack(self) -> i64:
        return self.after.info.slack


def _nesting_in(item: Position) -> i64:
    """How many unique items are open within a position. Such a frame is at a front, or just under a gap."""
    nesting: i64 = 0
    if item.flags & PRIVATE:
        for front in item.fronts():
            if isinstance(front.top, UniqueItem):
                nesting = max(nesting, front.top.nesting)
    return nesting
