"""The frames of a JSON object: between its members, inside a key, and before the colon."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final, cast, final

from mypy_extensions import i64, mypyc_attr

from structout.core.positions.encoding import (
    ALL_BYTES,
    CLOSING_QUOTE,
    INVALID,
    LONGEST_CHAR,
    PENDING,
    QUOTE,
    QUOTED,
    bytes_read,
    read,
    spell,
    unspell,
)
from structout.core.positions.layout import Layout
from structout.core.positions.lexemes import NO_LIMIT, Text, choices_under
from structout.core.positions.object_info import ExtraInfo, ObjectInfo, places_in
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
    bound_of,
    either,
    joined,
    mix,
    shorter,
)
from structout.core.positions.seen import (
    FORGOTTEN,
    FREE_STRING_SLACK,
    IN_KEY,
    NO_BYTES,
    NONE_SEEN,
    Remembering,
    RepeatWatch,
    Seen,
    Transcript,
    lexemes_in,
    watch_after,
)
from structout.core.positions.trie import Trie
from structout.core.positions.watch import Watch, watch_both
from structout.meter import spend
from structout.schema.form import Node

# Where a container is between its members or items.
OPENED: Final = 0
AFTER_VALUE: Final = 1
AFTER_COMMA: Final = 2


@final
@mypyc_attr(acyclic=True)
class InObject(Remembering):
    """An object between its members.

    `remaining` are the properties that may still come, `count` the members so far for as long as a bound depends on
    it, and `seen` the undeclared keys so far. In an object that `is_wide`, it has the declared ones too.
    """

    def __init__(
        self, info: ObjectInfo, phase: i64, remaining: int, count: i64, required_extras: int, seen: Seen
    ) -> None:
        code = mix(mix(info.serial, hash(remaining)), count * 4 + phase)
        # Where keys never run out, those seen hardly matter to what is guessed or searched for by hash.
        code = code if info.is_endless and seen.is_private else mix(code, seen.hash)
        super().__init__(code, PRIVATE if seen.is_private else 0, seen)
        self.has_forgotten = seen.is_forgotten and phase != AFTER_VALUE
        self.info = info
        self.phase = phase
        self.remaining = remaining
        self.count = count
        self.required_extras = required_extras
        self._candidates = -1
        self._bound_with_any: i64 = -1
        self._afters: dict[int, InObject | None] | None = None
        self._after_comma: InObject | None = None
        self._forgetful: InObject | None = None

    def equals(self, other: Frame) -> bool:
        if not isinstance(other, InObject) or self.info is not other.info or self.phase != other.phase:
            return False
        if (
            self.remaining != other.remaining
            or self.count != other.count
            or self.required_extras != other.required_extras
        ):
            return False
        return self.seen is other.seen or self.seen.equals(other.seen)

    def step(self, symbol: i64, below: Position) -> Position | None:
        if symbol == ord("}"):
            return below if self.may_close() else None
        if self.phase != AFTER_VALUE:
            return self._keys(below) if symbol == QUOTE else None
        if symbol != ord(","):
            return None
        expecting = self._after_comma or self._expecting_a_key()
        return None if expecting is None else self.info.layout.after_gap(expecting, below)

    def _expecting_a_key(self) -> "InObject | None":
        expecting = self.in_phase(AFTER_COMMA)
        if not (expecting.candidates() or any(key.is_live() for key in expecting._undeclared_keys())):
            return None
        if self.seen.has_unknown and not (expecting.candidates() or self._has_keys_to_spare()):
            expecting.flags |= UNCERTAIN
        self._after_comma = expecting
        return expecting

    def next_bytes(self) -> bytes:
        return b"}," if self.phase == AFTER_VALUE else b'}"'

    def may_close(self) -> bool:
        missing = self.remaining & self.info.required or self.required_extras or self.count < self.info.min_properties
        return not missing and self.phase != AFTER_COMMA

    def in_phase(self, phase: i64) -> "InObject":
        return InObject(self.info, phase, self.remaining, self.count, self.required_extras, self.seen)

    def forgotten(self, below: Position) -> Position | None:
        forgetful = self.forgetful()
        return None if forgetful is None else Stack(forgetful, below)

    def forgetful(self) -> "InObject | None":
        """The object as if no optional or undeclared key had been used. None if those are about to run out."""
        if self._forgetful is None and self._has_keys_to_spare():
            info, remaining = self.info, self.remaining
            if info.is_wide and (remaining & info.optional).bit_count() > 1:
                remaining |= info.optional
            self._forgetful = InObject(info, self.phase, remaining, self.count, self.required_extras, FORGOTTEN)
        return self._forgetful

    def _has_keys_to_spare(self) -> bool:
        """Whether a comma may follow one more undeclared key, whichever that is."""
        info = self.info
        if info.is_endless or info.counts:
            return info.is_endless
        return any(len(list(islice(info.fresh_keys(extra.keys, "", self.seen), 2))) == 2 for extra in info.extras)

    def recalling(self, private: Remembering) -> Remembering:
        owner = private if isinstance(private, InObject) else cast("DeclaredKey | UndeclaredKey", private).owner
        remaining = self.remaining & (owner.remaining | self.info.required)
        return InObject(self.info, self.phase, remaining, self.count, self.required_extras, owner.seen)

    def container(self) -> i64:
        return self.info.serial

    def may_clash(self, token: bytes) -> bool:
        return token.count(b'"') > 2

    def is_endless(self) -> bool:
        return self.info.is_endless and not self.info.is_wide

    def slack(self) -> i64:
        info = self.info
        return 0 if info.has_plain_bounds and (info.has_free_keys or not info.extras) else UNBOUNDED

    def _keys(self, below: Position) -> Position | None:
        """The position after the quote that opens a key."""
        result: Position | None = Stack(DeclaredKey(self, self.info.names), below) if self.candidates() else None
        if self._takes_extras():
            for key in self._undeclared_keys():
                if key.is_live():
                    result = either(result, Stack(key, below))
        return result

    def candidates(self) -> int:
        """The properties that may come next."""
        if self._candidates < 0:
            info, candidates = self.info, self.remaining
            required = candidates & info.required
            if required and info.orders_optional:  # All up to the first required one.
                candidates &= required ^ required - 1
            elif required and info.orders_required:  # All but the required ones after the first.
                candidates ^= required & required - 1
            if info.counts:
                for place in places_in(candidates):
                    if self.after_property(place) is None:
                        candidates ^= 1 << place
            self._candidates = candidates
        return self._candidates

    def _takes_extras(self) -> bool:
        return len(self.info.extras) > 0 and not (self.info.orders_required and self.remaining & self.info.required)

    def extras(self) -> list[ExtraInfo]:
        """The kinds of undeclared key that may come next."""
        if not self._takes_extras():
            return []
        if not self.info.counts:
            return list(self.info.extras)
        return [extra for extra in self.info.extras if self.after_extra(extra, self.seen.plus_unknown()) is not None]

    def _undeclared_keys(self) -> list["UndeclaredKey"]:
        names = self.info.names
        return [
            UndeclaredKey(self, extra, extra.keys, 0, NO_BYTES, RepeatWatch(names, names, IN_KEY))
            for extra in self.extras()
        ]

    def after_property(self, place: int, name: str | None = None) -> "InObject | None":
        """`name` is given where the key has really been read, and is not only tried out."""
        seen = self.seen.plus(name) if name is not None and self.info.is_wide else self.seen
        used = (2 << place) - 1 if self.info.orders_optional else 1 << place
        return self._after(self.remaining & ~used, self.required_extras, seen)

    def closing_after(self, place: int) -> bytes | None:
        """Each start of a name asks for this, for every property that it may become."""
        if self._afters is None:
            self._afters = {}
        if place not in self._afters:
            self._afters[place] = self.after_property(place)
        after = self._afters[place]
        return None if after is None else after.closing()

    def after_extra(self, extra: ExtraInfo, seen: Seen) -> "InObject | None":
        return self._after(
            0 if self.info.orders_optional else self.remaining, self.required_extras & ~extra.meets, seen
        )

    def _after(self, remaining: int, required_extras: int, seen: Seen) -> "InObject | None":
        """The object after one more member, if it can then be finished."""
        info = self.info
        count: i64 = 0
        if info.counts:
            count = self.count + 1
            fewest = (
                count
                + (remaining & info.required).bit_count()
                + (len(info.meeting(required_extras)) if required_extras else 0)
            )
            if info.max_properties != NO_LIMIT and fewest > info.max_properties:
                return None
            if info.orders_optional:  # The keys that were passed over can no longer help to reach the minimum.
                most = count + remaining.bit_count() + max(info.spare_keys() - seen.count, 0)
                if most < info.min_properties:
                    return None
            if info.max_properties == NO_LIMIT:
                count = min(count, info.min_properties)
        return InObject(info, AFTER_VALUE, remaining, count, required_extras, seen)

    def before_colon(self, node: Node, after: "InObject | None", below: Position) -> Position | None:
        layout = self.info.layout
        return None if after is None else layout.after_gap(Colon(layout, node), layout.after_gap(after, below))

    def find_closing(self) -> bytes | None:
        if self.phase == AFTER_COMMA:
            best = DeclaredKey(self, self.info.names).closing() if self.candidates() else None
            for key in self._undeclared_keys():
                best = shorter(best, key.closing())
            return joined([b'"', best])
        if self.may_close():
            return b"}"
        if self.info.min_properties - self.count > LONGEST_CLOSING // 4:
            return None
        return joined([b"," if self.phase == AFTER_VALUE else b"", joined(self._fewest_members(), b","), b"}"])

    def _fewest_members(self) -> list[bytes | None]:
        info = self.info
        chosen = places_in(self.remaining & info.required)
        if len(chosen) > 16:
            spend(len(chosen) // 16)
        if not info.counts:
            return [info.member(place) for place in chosen]
        meeting = info.meeting(self.required_extras)
        short = info.min_properties - self.count - len(chosen) - len(meeting)
        if short > 0:
            members = [(info.member(place), place) for place in places_in(self.remaining & ~info.required)]
            fillers = sorted([(len(text), place) for text, place in members if text is not None])[:short]
            chosen, short = sorted(chosen + [place for _, place in fillers]), short - len(fillers)
        used: set[str] = set()
        parts = [info.member(place) for place in chosen]
        for extra in meeting:
            parts += self._undeclared_members(extra, 1, used) or [None]
        for extra in info.extras:
            if short > 0 and not extra.meets and info.layout.example(extra.node) is not None:
                more = self._undeclared_members(extra, short, used)
                parts, short = parts + more, short - len(more)
        return [None] if short > 0 else parts

    def _undeclared_members(self, extra: ExtraInfo, wanted: i64, used: set[str]) -> list[bytes | None]:
        members: list[bytes | None] = []
        for name in self.info.fresh_keys(extra.keys, "", self.seen):
            if name not in used:
                used.add(name)
                members.append(self.info.member_named(name, extra.node))
                if len(members) == wanted:
                    break
        return members

    def find_bound(self) -> i64:
        if self.may_close():
            return 1
        info, required = self.info, self.remaining & self.info.required
        if not info.has_plain_bounds:
            return super().find_bound()
        if self.phase != AFTER_COMMA:  # Each member comes with a comma or the closing brace.
            fillers: i64 = info.min_properties - self.count - required.bit_count() if info.counts else 0
            return info.members_bound(required) + 1 + (fillers * (info.longest_filler() + 1) if fillers > 0 else 0)
        if self.candidates():
            return self.bound_with_any_property()
        return 1 + min([key.bound() for key in self._undeclared_keys()])

    def bound_with_any_property(self) -> i64:
        """For an object that `has_plain_bounds`: a bound for one more property, whichever it is, and then the rest."""
        if self._bound_with_any < 0:
            self._bound_with_any = self.info.longest_member() + self.in_phase(AFTER_VALUE).bound()
        return self._bound_with_any


def opened_object(info: ObjectInfo) -> InObject:
    return InObject(info, OPENED, (1 << len(info.index)) - 1, 0, (1 << info.shape.required_extras) - 1, NONE_SEEN)


@final
@mypyc_attr(acyclic=True)
class DeclaredKey(Remembering):
    """Inside the name of a property, at `node` of the object's names."""

    def __init__(self, owner: InObject, node: Trie, pending: i64 = 0) -> None:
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
        return owner.before_colon(owner.info.node_at(place), owner.after_property(place, node.texts[node.low]), below)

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
        self, owner: InObject, extra: ExtraInfo, lexeme: Text, pending: i64, text: Transcript, reserved: Watch | None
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
        return owner.before_colon(self.extra.node, owner.after_extra(self.extra, owner.seen.plus(name)), below)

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

    def _as_plain_string(self, owner: InObject, below: Position) -> Position | None:
        rest = owner.before_colon(self.extra.node, owner.after_extra(self.extra, owner.seen.plus_unknown()), below)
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
