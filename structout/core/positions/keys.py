"""The frames of a key of a JSON object: inside it, and before the colon."""

from collections.abc import Iterable, Iterator
from typing import final

from mypy_extensions import i64, mypyc_attr

from structout.core.positions.closings import UNBOUNDED, bound_of, joined, shorter
from structout.core.positions.encoding import (
    ALL_BYTES,
    CLOSING_QUOTE,
    INVALID,
    LONGEST_CHAR,
    PENDING,
    QUOTED,
    TOKEN,
    bytes_read,
    read,
    spell,
    unspell,
)
from structout.core.positions.layout import AFTER_COMMA, Layout
from structout.core.positions.lexemes import Text, choices_under
from structout.core.positions.object_info import ExtraInfo, places_in
from structout.core.positions.object_state import ObjectState
from structout.core.positions.position import END, PRIVATE, UNCERTAIN, Frame, Position, Stack, mix
from structout.core.positions.seen import FREE_STRING_SLACK, IN_KEY, Remembering, Transcript, lexemes_in, watch_after
from structout.core.positions.trie import Trie
from structout.core.positions.watch import Watch, watch_both
from structout.schema.form import Node


@final
@mypyc_attr(acyclic=True)
class DeclaredKey(Remembering):
    """Inside the name of a property, at `node` of the object's names."""

    def __init__(self, owner: ObjectState, node: Trie, pending: i64 = 0) -> None:
        flags = owner.flags | UNCERTAIN if owner.seen.has_unknown and owner.info.is_wide else owner.flags
        super().__init__(mix(mix(owner.hash, node.low + pending), node.depth), flags, owner.seen)
        self.owner = owner
        self.node = node
        self.pending = pending

    def equals(self, other: Frame) -> bool:
        if not isinstance(other, DeclaredKey) or self.pending != other.pending or not self.node.equals(other.node):
            return False
        return self.owner is other.owner or self.owner.equals(other.owner)

    def step(self, symbol: i64, below: Position) -> Position | None:
        code: i64 = read(self.pending, symbol, QUOTED) if symbol < TOKEN else INVALID
        owner, node = self.owner, self.node
        if code >= PENDING:
            is_live = any(self._is_candidate(child) for _, child in node.children_after(code, QUOTED))
            return Stack(DeclaredKey(owner, node, code), below) if is_live else None
        if code >= 0:
            child = node.child(code)
            # Below the root, a node with one name has had it checked already.
            if child is None or not ((node.count == 1 and node.depth > 0) or self._is_candidate(child)):
                return None
            return Stack(DeclaredKey(owner, child), below)
        place = owner.info.index.get(node.texts[node.low]) if code == CLOSING_QUOTE and node.is_end else None
        if place is None or not owner.candidates() >> place & 1:
            return None
        return _before_colon(owner.info.node_at(place), owner.after_property(place, node.texts[node.low]), below)

    def forgotten(self, below: Position) -> Position | None:
        owner = None if self.pending else self.owner.forgetful()
        return None if owner is None else Stack(DeclaredKey(owner, self.node), below)

    def container(self) -> i64:
        return self.owner.info.serial

    def so_far(self) -> bytes | None:
        if self.node.count == 1 and self.node.depth:  # It has one name left, which is not used.
            return None
        return b'"' + spell(self.node.texts[self.node.low][: self.node.depth], QUOTED)

    def slack(self) -> i64:
        return self.owner.slack()

    def _is_candidate(self, node: Trie) -> bool:
        return self.owner.info.properties_under(node) & self.owner.candidates() != 0

    def next_bytes(self) -> bytes:
        return ALL_BYTES if self.pending else self.node.next_bytes()

    def choices(self) -> Iterable[bytes]:
        return choices_under(self.node, QUOTED, self.pending)

    def find_closing(self) -> bytes | None:
        owner, info = self.owner, self.owner.info
        names = info.properties_under(self.node)
        if self.pending:
            names = sum([info.properties_under(child) for _, child in self.node.children_after(self.pending, QUOTED)])
        best: bytes | None = None
        for place in places_in(names & owner.candidates()):
            prop, ending = info.shape.properties[place], owner.closing_after(place)
            rest = spell(prop.name[self.node.depth :], QUOTED, self.pending)
            best = shorter(best, joined([rest, b'":', info.layout.example(prop.node), ending]))
        return best

    def find_bound(self) -> i64:
        if not self.owner.info.has_plain_bounds:
            return super().find_bound()
        return LONGEST_CHAR + self.owner.bound_with_any_property()


@final
@mypyc_attr(acyclic=True)
class UndeclaredKey(Remembering):
    """Inside a key that must be none of the object's names, and none that it has had.

    `lexeme` judges its rest. `reserved` is None once it starts no name.
    """

    def __init__(
        self, owner: ObjectState, extra: ExtraInfo, lexeme: Text, pending: i64, text: Transcript, reserved: Watch | None
    ) -> None:
        # The hash leaves out a text that is of no other use, so that a search takes all such texts for one.
        code = mix(mix(owner.hash, extra.serial), lexeme.hash)
        if reserved is not None or not extra.is_endless:
            code = mix(code, hash(text.data()))
        flags = owner.flags if reserved is not None else PRIVATE
        if owner.seen.has_unknown:
            flags |= UNCERTAIN
        super().__init__(code, flags, owner.seen)
        self.is_watched = True
        self.owner = owner
        self.extra = extra
        self.lexeme = lexeme
        self.pending = pending
        self._text = text
        self._reserved = reserved

    def equals(self, other: Frame) -> bool:
        if not isinstance(other, UndeclaredKey) or self.extra is not other.extra or not self._text.equals(other._text):
            return False
        return self.owner is other.owner or self.owner.equals(other.owner)

    def step(self, symbol: i64, below: Position) -> Position | None:
        code: i64 = read(self.pending, symbol, QUOTED) if symbol < TOKEN else INVALID
        owner = self.owner
        if code >= 0:
            lexeme = self.lexeme.after_char(code) if code < PENDING else self.lexeme.with_pending(code)
            if not isinstance(lexeme, Text):
                return None
            reserved = None if self._reserved is None else self._reserved.step(symbol)
            pending = code if code >= PENDING else 0
            key = UndeclaredKey(owner, self.extra, lexeme, pending, self._text.plus(symbol), reserved)
            return Stack(key, below) if key.is_live() else None
        if code != CLOSING_QUOTE or not self.lexeme.may_close():
            return None
        name = self._name()
        if owner.info.names.has(name) or owner.seen.has(name):
            return None
        return _before_colon(self.extra.node, owner.after_extra(self.extra, owner.seen.plus(name)), below)

    def _name(self) -> str:
        data = self._text.data()
        return unspell(data[: len(data) - bytes_read(self.pending)])

    def _fresh_keys(self) -> Iterator[str]:
        lexeme = self.lexeme
        exact = Text(lexeme.term, QUOTED, lexeme.low, lexeme.high, self.pending)
        return self.owner.info.fresh_keys(exact, self._name(), self.owner.seen)

    def is_live(self) -> bool:
        seen = self.owner.seen
        if self.extra.is_endless or self.lexeme.variety() > seen.count + self.owner.info.names.count:
            return True
        if self._reserved is None and not seen.may_start_with(self._text):
            return True
        return next(self._fresh_keys(), None) is not None

    def next_bytes(self) -> bytes:
        return self.lexeme.next_bytes()

    def choices(self) -> Iterable[bytes]:
        return self.lexeme.choices()

    def find_closing(self) -> bytes | None:
        owner, name = self.owner, next(self._fresh_keys(), None)
        after = None if name is None else owner.after_extra(self.extra, owner.seen.plus(name))
        if name is None or after is None:
            return None
        rest = spell(name[len(self._name()) :], QUOTED, self.pending)
        return joined([rest, b'":', owner.info.layout.example(self.extra.node), after.closing()])

    def find_bound(self) -> i64:
        stand_in = self.stand_in(END)
        if stand_in is None or self.slack() == UNBOUNDED:
            return bound_of(self.closing())
        return stand_in.bound() + self.slack()

    def watch(self, for_closings: bool) -> Watch | None:
        owner, watch = self.owner, self._reserved
        if owner.seen.may_start_with(self._text):
            watch = watch_both(watch, watch_after(owner.seen.lexemes, IN_KEY, self._text.data()))
        after = owner.after_extra(self.extra, owner.seen.plus_unknown()) if for_closings else None
        if after is not None:  # The keys that a closing would make up must differ from this one too.
            made_up = lexemes_in([after.closing(), after.in_phase(AFTER_COMMA).closing()])
            watch = watch_both(watch, watch_after(made_up, IN_KEY, self._text.data()))
        return watch

    def stand_in(self, below: Position) -> Position | None:
        return self._as_plain_string(self.owner, below)

    def forgotten(self, below: Position) -> Position | None:
        owner = self.owner.forgetful()
        if owner is None or self._reserved is None:
            return None if owner is None else self._as_plain_string(owner, below)
        return Stack(UndeclaredKey(owner, self.extra, self.lexeme, self.pending, self._text, self._reserved), below)

    def _as_plain_string(self, owner: ObjectState, below: Position) -> Position | None:
        rest = _before_colon(self.extra.node, owner.after_extra(self.extra, owner.seen.plus_unknown()), below)
        return None if rest is None else Stack(self.lexeme, rest)

    def container(self) -> i64:
        return self.owner.info.serial

    def so_far(self) -> bytes | None:
        return b'"' + self._text.data() if self.seen.may_start_with(self._text) else None

    def may_clash(self, token: bytes) -> bool:
        return self._may_clash_as_string(token, self._text.start[:1])

    def is_endless(self) -> bool:
        return self.extra.is_endless

    def slack(self) -> i64:
        return min(FREE_STRING_SLACK + self.owner.slack(), UNBOUNDED)


@final
@mypyc_attr(acyclic=True)
class Colon(Frame):
    """The colon after a key, and a value of `node`."""

    def __init__(self, layout: Layout, node: Node) -> None:
        super().__init__(mix(node.serial, 13))
        self.is_common = node.is_common
        self.layout = layout
        self.node = node

    def equals(self, other: Frame) -> bool:
        return isinstance(other, Colon) and self.layout.is_like(other.layout) and self.node is other.node

    def step(self, symbol: i64, below: Position) -> Position | None:
        return self.layout.after_gap(self.layout.value(self.node), below) if symbol == ord(":") else None

    def common_name(self) -> object:
        return Colon, self.layout.value(self.node).common_name()

    def next_bytes(self) -> bytes:
        return b":"

    def find_closing(self) -> bytes | None:
        return joined([b":", self.layout.example(self.node)])

    def find_bound(self) -> i64:
        return 1 + self.layout.value(self.node).bound()


def _before_colon(node: Node, after: ObjectState | None, below: Position) -> Position | None:
    """The position after a key, whose value is of `node`."""
    if after is None:
        return None
    layout = after.info.layout
    return layout.after_gap(Colon(layout, node), layout.after_gap(after, below))
