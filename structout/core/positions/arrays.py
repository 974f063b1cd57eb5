"""The frames of a JSON array: between its items, and inside one that must differ from those before it."""

from collections.abc import Iterator
from itertools import islice
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from structout.core.positions.array_info import ArrayInfo, Counts
from structout.core.positions.encoding import QUOTE, WHITESPACE
from structout.core.positions.lexemes import Gap, Lexeme, Literals, as_count
from structout.core.positions.objects import AFTER_COMMA, AFTER_VALUE, OPENED
from structout.core.positions.position import (
    END,
    LONGEST_CLOSING,
    PRIVATE,
    TOKEN,
    UNBOUNDED,
    UNCERTAIN,
    Frame,
    Position,
    Stack,
    either,
    joined,
    mix,
    repeated,
    shorter,
)
from structout.core.positions.search import closings, has_one_ending, seeking
from structout.core.positions.seen import (
    BETWEEN,
    FORGOTTEN,
    NO_BYTES,
    NONE_SEEN,
    Remembering,
    RepeatWatch,
    Seen,
    Transcript,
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
_FEW_TRIES: Final = 14
_MANY_TRIES: Final = 32
_AFTER_AN_ITEM: Final = WHITESPACE + b",]"
_VALUE_STARTS: Final = b']"[{0123456789-tfn'


@final
@mypyc_attr(acyclic=True)
class InArray(Remembering):
    """An array between its items, with `room` for so many more."""

    def __init__(self, info: ArrayInfo, phase: i64, index: i64, room: i64, counts: Counts, seen: Seen) -> None:
        code = mix(mix(info.serial, index), room * 4 + phase)
        if counts:
            code = mix(code, hash(counts))
        # Where items never run out, those seen hardly matter to what is guessed or searched for by hash.
        code = code if info.is_endless and seen.is_private else mix(code, seen.hash)
        super().__init__(code, PRIVATE if seen.is_private else 0, seen)
        self.has_forgotten = seen.is_forgotten and phase != AFTER_VALUE
        self.has_delegates = phase != AFTER_VALUE
        self.info = info
        self.phase = phase
        self.index = index
        self.room = room
        self.counts = counts
        self._made_up: Trie | None = None
        self._after_comma: InArray | None = None
        self._with_unknown: InArray | None = None
        self._forgetful: InArray | None = None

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
            goes_on = symbol == ord(",") and self._has_more()
            return self.info.layout.after_gap(self.after_comma(), below) if goes_on else None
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
            if not self.info.unique or self.info.variety(node) > self.seen.count:
                return True
            if self._unique_item(node, after).is_live():
                return True
        return False

    def _has_items_to_spare(self, node: Node) -> bool:
        """Whether two values of the node are unseen, so that a comma may follow one more item, whichever that is."""
        info, seen = self.info, self.seen
        if info.is_endless or info.variety(node) >= seen.values.count + 2:
            return True
        unseen: set[str] = set()
        for text in () if info.is_enum else closings(Stack(info.layout.value(node), END)):
            if not seen.has(value := identity(text)):
                unseen.add(value)
                if len(unseen) == 2:
                    return True
        return False

    def with_unknown(self) -> "InArray":
        if self._with_unknown is None:
            self._with_unknown = self.changed(self.phase, self.seen.plus_unknown())
        return self._with_unknown

    def forgotten(self, below: Position) -> Position | None:
        forgetful = self.forgetful()
        return None if forgetful is None else Stack(forgetful, below)

    def forgetful(self) -> "InArray | None":
        """The array as if it had had no items. None if those are about to run out, or if one was a container."""
        info = self.info
        can_forget = info.can_forget and not self.seen.has_containers
        if self._forgetful is None and can_forget and self._has_items_to_spare(info.shape.rest[0].node):
            self._forgetful = self.changed(self.phase, FORGOTTEN)
        return self._forgetful

    def recalling(self, private: Remembering) -> Remembering:
        return self.changed(self.phase, private.seen)

    def container(self) -> i64:
        return self.info.serial

    def watch_along(self, lexemes: Trie, text: bytes) -> Watch | None:
        return watch_after(lexemes, BETWEEN, text)

    def is_endless(self) -> bool:
        # A free string runs out of endings only at its full length.
        return self.info.is_endless or self.seen.longest < self.info.free_length

    def slack(self) -> i64:
        return 0 if self.info.has_plain_bounds else UNBOUNDED

    def _unique_item(self, node: Node, after: "InArray") -> "UniqueItem":
        lexemes = self.seen.lexemes
        watch = RepeatWatch(lexemes, lexemes, BETWEEN) if self.seen.is_private else None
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
        runs = self.missing_items()
        if runs is None:
            return None
        if info.unique:
            values = self._distinct_values([node for node, count in runs for _ in range(count)])
        else:
            values = [repeated(layout.example(node), count, b",") for node, count in runs]
        return joined([b"," if self.phase == AFTER_VALUE else b"", joined(values, b","), b"]"])

    def missing_items(self) -> list[tuple[Node, int]] | None:
        """The fewest items that complete it, each with how often it comes. None if they are too many for a closing."""
        info, counts = self.info, self.counts
        missing = int(info.min_items - self.index)
        path = None if missing > LONGEST_CLOSING // 2 else info.fewest(self.index, self.room, counts)
        if path is None:
            return None
        for item in path:
            counts = info.counted(counts, item) or ()
        runs, filler = [(item.node, 1) for item in path], info.filler(counts)
        return runs if filler is None or missing <= len(path) else [*runs, (filler.node, missing - len(path))]

    def _distinct_values(self, nodes: list[Node]) -> list[bytes | None]:
        layout = self.info.layout
        spend(len(nodes) // 16)
        if self.info.has_plain_bounds:
            unseen: list[bytes | None] = [text for key, text in self.info.fillers().items() if not self.seen.has(key)]
            if len(unseen) >= len(nodes):
                return unseen[: len(nodes)]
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
        info, missing = self.info, max(self.info.min_items - self.index, 0)
        if self.may_close():
            return 1
        if not info.has_plain_bounds or missing > LONGEST_CLOSING // 2:
            return super().find_bound()
        if self.phase == AFTER_COMMA:
            node, after = self.next_items()[0]
            return info.layout.value(node).bound() + (info.slack if info.unique else 0) + after.bound()
        filler = info.longest_filler()  # Each comes with a comma or the closing bracket.
        return UNBOUNDED if filler == UNBOUNDED else missing * (filler + 1) + (0 if self.phase == OPENED else 1)

    def made_up(self) -> Trie:
        """The strings and numbers that its closing writes."""
        if self._made_up is None:
            self._made_up = lexemes_in([self.closing()])
        return self._made_up

    def after_comma(self) -> "InArray":
        if self._after_comma is None:
            expecting = self.changed(AFTER_COMMA, self.seen)
            if self.seen.has_unknown and not any(self._has_items_to_spare(node) for node, _ in self.next_items()):
                expecting.flags |= UNCERTAIN
            self._after_comma = expecting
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
class UniqueItem(Remembering):
    """Inside an item that must differ from those before it. `item` is the position within that item alone.

    `watch` is None once the item is sure to differ.
    """

    def __init__(self, item: Position, text: Transcript, after: InArray, watch: Watch | None) -> None:
        # The hash leaves out a text that is of no other use, so that a search takes all such texts for one.
        code = mix(item.hash, after.hash)
        flags = PRIVATE | item.flags
        if after.seen.has_unknown:
            flags |= UNCERTAIN
        super().__init__(code if watch is None else mix(code, hash(text.data())), flags, after.seen)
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
            may_follow = symbol < TOKEN and symbol in _AFTER_AN_ITEM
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
            self._finished = after.changed(AFTER_VALUE, after.seen.plus(value))
        return after.info.layout.after_gap(self._finished, below)

    def is_live(self) -> bool:
        item = self.item
        if self.after.info.is_endless or self._watch is None or self._ending is not None:
            return True
        if isinstance(item, Stack) and isinstance(item.top, Lexeme) and item.top.variety() > self.seen.count:
            return True
        if isinstance(item, Stack) and isinstance(item.top, Literals) and (free := self._free_words(item.top)) >= 0:
            return free > 0
        return self._way_off_the_watch() is not None or self._fresh_ending() is not None

    def _free_words(self, words: Literals) -> i64:
        """How many words of an enum the item can still become, by the counts of two tries. -1 for any other item."""
        watch = self._watch
        if not (self.after.info.is_enum and isinstance(watch, RepeatWatch)) or words.pending:
            return -1
        return max(words.node.count - watch.node.count, 0)

    def _way_off_the_watch(self) -> bytes | None:
        """A few bytes that make the item a new one. Among the numbers up to 9999, `1` takes four more digits."""
        watch, item, text = self._watch, self.item, b""
        while watch is not None and isinstance(item, Stack) and len(text) < _FEW_TRIES:
            tries, top, below, node = item.top.next_bytes()[:_FEW_TRIES], item.top, item.below, watch
            for at in range(len(tries)):
                if node.step(tries[at]) is None and top.step(tries[at], below) is not None:
                    return text + tries[at : at + 1]
            digits = [byte for byte in tries if ord("1") <= byte <= ord("9")]
            deeper = top.step(digits[-1], below) if digits else None
            if deeper is None:
                break
            watch, item, text = node.step(digits[-1]), deeper, text + bytes(digits[-1:])
        return None

    def _fresh_ending(self) -> bytes | None:
        if self._ending is None:
            text = self.text.data()
            spend(1 + len(text) // 32)
            for ending in self._endings():
                if not self.seen.has(identity(text + ending)):
                    self._ending = ending
                    break
        return self._ending

    def _endings(self) -> Iterator[bytes]:
        """The shortest first. If those are all taken then so may be thousands more, so a short cut comes next."""
        if has_one_ending(self.item):
            yield self.item.closing() or b""
            return
        endings = closings(self.item)
        yield from islice(endings, _MANY_TRIES)
        way = self._way_off_the_watch()
        after = None if way is None else self.item.feed(way)
        if way is not None and after is not None and (rest := after.closing()) is not None:
            yield way + rest
        yield from endings

    def next_bytes(self) -> bytes:
        item = self.item
        inside = item.top.next_bytes() if isinstance(item, Stack) and item.below is END else item.next_bytes()
        return inside + _AFTER_AN_ITEM if self.item.can_end else inside  # Only a number can both end and go on.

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

    def find_bound(self) -> i64:
        info = self.after.info
        return self.item.bound() + info.slack + self.after.bound() if info.has_plain_bounds else super().find_bound()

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
        return self._as_plain_value(after, below)

    def forgotten(self, below: Position) -> Position | None:
        after = self.after.forgetful()
        return None if after is None else self._as_plain_value(after, below)

    def _as_plain_value(self, after: InArray, below: Position) -> Position:
        return self.item.rebased(after.info.layout.after_gap(after.with_unknown(), below))

    def container(self) -> i64:
        return self.after.info.serial

    def so_far(self) -> bytes | None:
        return None if self._watch is None else self.text.data()

    def watch_along(self, lexemes: Trie, text: bytes) -> Watch | None:
        return self.after.watch_along(lexemes, text)

    def may_clash(self, token: bytes) -> bool:
        return self.text.start[0] != QUOTE or self._may_clash_as_string(token, self.text.start[1:2])

    def is_endless(self) -> bool:
        return self.after.is_endless()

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
