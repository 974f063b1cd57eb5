"""The frames of a JSON object."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING

from structout.lazy import lazy
from structout.pattern.automaton import follow, never_runs_out, starting_with, strings
from structout.pattern.terms import ANYTHING, Term
from structout.position.leaves import Quoted, after_gap, begun, can_go_on, first_chars, gap
from structout.position.seen import NONE_SEEN, Seen, endings
from structout.position.spelling import pending_chars, read_string, spell
from structout.position.stack import (
    LONGEST_CLOSING,
    Frame,
    Hazard,
    Position,
    fork,
    joined,
    shortest_of,
    union,
)
from structout.schema.form import Extra, Node, Object, String

if TYPE_CHECKING:
    from structout.position.values import Layout

OPENED, AFTER_VALUE, AFTER_COMMA = range(3)
_NO_HAZARD = Hazard.NONE


def is_endless(shape: String) -> bool:
    """Whether a string of this shape, once begun, can always be finished as one that has not been seen."""
    return shape.max_length is None and (shape.term is ANYTHING or never_runs_out(shape.term))


class ObjectPlan:
    """What the frames need to know of an object's shape. A set of properties is a bit mask."""

    def __init__(self, shape: Object, layout: "Layout") -> None:
        self.shape = shape
        self.layout = layout
        self.index = {prop.name: index for index, prop in enumerate(shape.properties)}
        self.required = sum(prop.required << index for index, prop in enumerate(shape.properties))
        self.reserved = frozenset(shape.reserved)
        self.takes_any_key = any(extra.keys == String() and not extra.meets for extra in shape.extras)
        self.counts = bool(shape.min_properties or shape.max_properties is not None or shape.demands)
        self.opened = Members(self, OPENED, (1 << len(shape.properties)) - 1, 0, (1 << shape.demands) - 1, NONE_SEEN)

    @lazy
    def hazard(self) -> Hazard:
        return Hazard.REPEAT if all(is_endless(extra.keys) for extra in self.shape.extras) else Hazard.EXHAUSTION

    @lazy
    def spare_keys(self) -> int:
        """How many extras there can be, counted no further than `min_properties` needs."""
        extras = [extra.keys for extra in self.shape.extras if not extra.meets]
        enough = self.shape.min_properties
        if any(map(is_endless, extras)):
            return enough
        names = (name for keys in extras for name in strings(keys.term, keys.min_length, keys.max_length))
        found = sum(1 for _ in islice((name for name in names if name not in self.reserved), min(enough, 4096)))
        return enough if found == 4096 else found

    def is_undeclared(self, start: str) -> bool:
        """Whether a key that is allowed to start so can only become an extra."""
        if not (start and self.shape.extras):
            return False
        reserved = self.shape.reserved
        index = bisect_left(reserved, start)
        return index == len(reserved) or not reserved[index].startswith(start)

    def meeting(self, demands: int) -> list[Extra]:
        """The fewest extras that meet all of `demands`."""
        paths: dict[int, list[Extra]] = {demands: []}
        while 0 not in paths:
            paths = {
                left & ~e.meets: [*path, e] for left, path in paths.items() for e in self.shape.extras if left & e.meets
            }
        return paths[0]


@dataclass(slots=True, unsafe_hash=True)
class Members(Frame):
    """An object between its members."""

    plan: ObjectPlan
    phase: int
    open: int
    """The properties that may still come."""
    count: int
    """The members so far, for as long as a bound depends on it."""
    demands: int
    seen: Seen
    """The keys of the extras so far."""

    @property
    def hazard(self) -> Hazard:
        return _NO_HAZARD if self.seen is NONE_SEEN else self.plan.hazard

    def read(self, data: bytes, below: Position) -> Position | None:
        first, plan = data[:1], self.plan
        if first == b"}":
            return below.feed(data[1:]) if self.may_close() else None
        if first != (b"," if self.phase == AFTER_VALUE else b'"'):
            return None
        expecting = (
            self
            if self.phase == AFTER_COMMA
            else Members(plan, AFTER_COMMA, self.open, self.count, self.demands, self.seen)
        )
        if self.phase != AFTER_COMMA and not expecting.admits(""):
            return None
        if first == b",":
            return after_gap(plan.layout.max_whitespace, expecting, data[1:], below)
        return below.run(Key(expecting, ""), data[1:])

    def may_close(self) -> bool:
        missing = self.open & self.plan.required or self.demands or self.count < self.plan.shape.min_properties
        return not missing and self.phase != AFTER_COMMA

    def admits(self, text: str, pending: bytes = b"") -> bool:
        """Whether the next key may start so."""
        plan = self.plan
        if plan.takes_any_key and not plan.counts and not (plan.shape.ordered and self.open & plan.required):
            return True
        for _ in self.names(text, pending):
            return True
        if plan.hazard is Hazard.REPEAT:
            return any(can_go_on(*rest_of(extra.keys, text), pending) for extra in self.extras())
        return any(True for extra in self.extras() for _ in self.fresh_keys(extra, text, pending))

    def names(self, text: str, pending: bytes = b"") -> Iterator[str]:
        """The names of the properties that may come next and start so."""
        shape = self.plan.shape
        candidates = self._next_properties()
        if candidates.bit_count() == 1:
            only = shape.properties[candidates.bit_length() - 1].name
            names: Iterable[str] = (only,) if only.startswith(text) else ()
        elif candidates.bit_count() > 16:
            names = starting_with(shape.reserved, text)
        else:
            names = (name for index in bits(candidates) if (name := shape.properties[index].name).startswith(text))
        for name in names:
            if pending and not (len(name) > len(text) and name[len(text)] in pending_chars(pending)):
                continue
            index = self.plan.index.get(name)
            if index is not None and candidates >> index & 1 and (not self.plan.counts or self._after_property(index)):
                yield name

    def extras(self) -> list[Extra]:
        """The extras that may come next."""
        plan = self.plan
        if plan.shape.ordered and self.open & plan.required:
            return []
        return [extra for extra in plan.shape.extras if not plan.counts or self.after_extra(extra, self.seen, 1)]

    def fresh_keys(self, extra: Extra, text: str = "", pending: bytes = b"") -> Iterator[str]:
        names = (text + rest for rest in strings(*rest_of(extra.keys, text, pending)))
        return (name for name in names if name not in self.plan.reserved and name not in self.seen)

    def take(self, name: str) -> list[tuple[Node, "Members"]]:
        """The value that the key `name` calls for and the object after it, in each way that there is."""
        plan = self.plan
        if (index := plan.index.get(name)) is not None:
            after = self._after_property(index) if self._next_properties() >> index & 1 else None
            return [(plan.shape.properties[index].node, after)] if after else []
        if name in plan.reserved or name in self.seen:
            return []
        seen = self.seen.plus(name)
        return [
            (extra.node, after)
            for extra in self.extras()
            if is_whole(extra.keys, name) and (after := self.after_extra(extra, seen))
        ]

    def after_extra(self, extra: Extra, seen: Seen, unseen: int = 0) -> "Members | None":
        return self._after(0 if self.plan.shape.ordered else self.open, self.demands & ~extra.meets, seen, unseen)

    def _after_property(self, index: int) -> "Members | None":
        still_open = self.open >> index + 1 << index + 1 if self.plan.shape.ordered else self.open & ~(1 << index)
        return self._after(still_open, self.demands, self.seen)

    def _after(self, still_open: int, demands: int, seen: Seen, unseen: int = 0) -> "Members | None":
        """The object after one more member, if it can then be finished. `unseen` keys are used, and not in `seen`."""
        plan, shape, members = self.plan, self.plan.shape, 0
        if plan.counts:
            members = self.count + 1
            fewest = members + (still_open & plan.required).bit_count() + len(plan.meeting(demands))
            most = members + still_open.bit_count() + max(plan.spare_keys - len(seen) - unseen, 0)
            if most < shape.min_properties or (shape.max_properties is not None and fewest > shape.max_properties):
                return None
            if shape.max_properties is None:
                members = min(members, shape.min_properties)
        return Members(plan, AFTER_VALUE, still_open, members, demands, seen)

    def _next_properties(self) -> int:
        required = self.open & self.plan.required
        return self.open & (required ^ required - 1) if required and self.plan.shape.ordered else self.open

    def closing(self) -> bytes | None:
        if self.phase == AFTER_COMMA:
            return joined([b'"', Key(self, "").closing()])
        if self.plan.shape.min_properties - self.count > LONGEST_CLOSING // 4:
            return None
        members = joined(self._fewest_members(), b",")
        return joined([b"," if members and self.phase == AFTER_VALUE else b"", members, b"}"])

    def _fewest_members(self) -> Iterator[bytes | None]:
        plan, properties = self.plan, self.plan.shape.properties

        def member(name: str, node: Node) -> bytes | None:
            return joined([b'"%s":' % spell(name), plan.layout.example(node)])

        def declared(index: int) -> bytes | None:
            return member(properties[index].name, properties[index].node)

        def undeclared(extra: Extra) -> Iterator[bytes | None]:
            for name in self.fresh_keys(extra):
                if name not in used:
                    used.add(name)
                    yield member(name, extra.node)

        used: set[str] = set()
        chosen = list(bits(self.open & plan.required))
        meeting = plan.meeting(self.demands)
        if (short := plan.shape.min_properties - self.count - len(chosen) - len(meeting)) > 0:
            optional = {index: len(text) for index in bits(self.open & ~plan.required) if (text := declared(index))}
            fillers = sorted(optional, key=optional.__getitem__)[:short]
            chosen, short = sorted(chosen + fillers), short - len(fillers)
        yield from map(declared, chosen)
        yield from (next(undeclared(extra), None) for extra in meeting)
        if short > 0:
            plain = (e for e in plan.shape.extras if not e.meets and plan.layout.example(e.node))
            yield from islice(chain(*map(undeclared, plain), [None]), short)

    def choices(self) -> Iterable[bytes]:
        return (b"}", b'"', b",")

    def blur(self, below: Position) -> Position:
        return below.push(self if self.seen is NONE_SEEN else replace(self, seen=NONE_SEEN))

    def remembered(self) -> Iterable[tuple[str | None, Collection[str]]]:
        return [(None, self.seen)]


@dataclass(slots=True, unsafe_hash=True)
class Key(Frame):
    """An object inside a key, of which `text` has been read."""

    members: Members
    text: str
    pending: bytes = b""
    is_undeclared: bool = False
    """Whether `text` begins no reserved name."""

    @property
    def hazard(self) -> Hazard:
        members = self.members
        return members.plan.hazard if self.is_undeclared or members.seen is not NONE_SEEN else _NO_HAZARD

    def read(self, data: bytes, below: Position) -> Position | None:
        if not (piece := read_string(self.pending + data, False)):
            return None
        members, text = self.members, self.text + piece.text
        if piece.rest is None:
            if not members.admits(text, piece.pending):
                return None
            return below.push(Key(members, text, piece.pending, self.is_undeclared or members.plan.is_undeclared(text)))
        layout = members.plan.layout
        room = layout.max_whitespace
        return union(
            [
                after_gap(room, Colon(layout, node), piece.rest, gap(room, below.push(after)))
                for node, after in members.take(text)
            ]
        )

    def closing(self) -> bytes | None:
        example = self.members.plan.layout.example
        return shortest_of(
            joined([spell(name[len(self.text) :], self.pending), b'":', example(node), after.closing()])
            for name, node, after in self._completions()
        )

    def _completions(self) -> Iterator[tuple[str, Node, Members]]:
        """Each declared name that the key may become, and one name for each extra; with what `take` gives for it."""
        members = self.members
        for name in members.names(self.text, self.pending):
            yield from ((name, node, after) for node, after in members.take(name))
        for extra in members.extras():
            for name in islice(members.fresh_keys(extra, self.text, self.pending), 1):
                if after := members.after_extra(extra, members.seen.plus(name)):
                    yield name, extra.node, after

    def choices(self) -> Iterator[bytes]:
        yield b'"'
        declared = (name[len(self.text) :][:1] for name in self.members.names(self.text, self.pending))
        undeclared = (first_chars(rest_of(extra.keys, self.text, self.pending)[0]) for extra in self.members.extras())
        yield from (spell(char, self.pending) for char in chain(declared, *undeclared) if char)

    def blur(self, below: Position) -> Position:
        members = self.members if self.members.seen is NONE_SEEN else replace(self.members, seen=NONE_SEEN)
        if not self.is_undeclared:
            return below.push(Key(members, self.text, self.pending))
        # No reserved name starts so: what is left of the key is a string like any other.
        layout = members.plan.layout
        room = layout.max_whitespace
        return fork(
            [
                gap(room, gap(room, below.push(after)).push(Colon(layout, extra.node))).push(
                    Quoted(*rest_of(extra.keys, self.text), lax=False, pending=self.pending)
                )
                for extra in members.extras()
                if can_go_on(*rest_of(extra.keys, self.text), self.pending)
                and (after := members.after_extra(extra, NONE_SEEN))
            ]
        )

    def terms(self) -> Collection[Term] | None:
        return None if self.pending else [follow(extra.keys.term, self.text) for extra in self.members.extras()]

    def shadows(self) -> Iterable[str]:
        members = self.members
        taken = chain(starting_with(members.plan.shape.reserved, self.text), members.seen)
        return endings(taken, self.text, self.pending)

    def remembered(self) -> Iterable[tuple[str | None, Collection[str]]]:
        return [(self.text, self.members.seen)]


@dataclass(slots=True, unsafe_hash=True)
class Colon(Frame):
    """The colon after a key, and the value of `node`."""

    layout: "Layout"
    node: Node

    def read(self, data: bytes, below: Position) -> Position | None:
        if data[:1] != b":":
            return None
        return after_gap(self.layout.max_whitespace, self.layout.value(self.node), data[1:], below)

    def closing(self) -> bytes | None:
        return joined([b":", self.layout.example(self.node)])

    def choices(self) -> Iterable[bytes]:
        return (b":",)


def rest_of(keys: String, text: str, pending: bytes = b"") -> tuple[Term, int, int | None]:
    """The term and the lengths of what may follow `text` in a key."""
    high = None if keys.max_length is None else keys.max_length - len(text)
    return begun(follow(keys.term, text), pending), max(keys.min_length - len(text), 0), high


def is_whole(keys: String, name: str) -> bool:
    term, low, high = rest_of(keys, name)
    return term.nullable and not low and (high is None or high >= 0)


def bits(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1
