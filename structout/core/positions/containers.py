"""The frames of objects and arrays outside JSON. JSON's own frames say what may come next, and these spell it."""

from typing import Final, final

from mypy_extensions import i64

from structout.core.positions.array_info import ArrayInfo
from structout.core.positions.array_state import ArrayState
from structout.core.positions.arrays import opened_array
from structout.core.positions.closings import LONGEST_CLOSING, UNBOUNDED, joined, repeated, shorter
from structout.core.positions.fresh import FreshSource
from structout.core.positions.layout import AFTER_VALUE, OPENED, Layout
from structout.core.positions.object_info import ExtraInfo, ObjectInfo, places_in
from structout.core.positions.object_state import ObjectState
from structout.core.positions.objects import opened_object
from structout.core.positions.parts import (
    Delegating,
    FrameMaker,
    InKey,
    Keyed,
    closing_of,
    length_of,
    pushed,
    starts,
    text_of,
)
from structout.core.positions.position import Frame, Position, Stack, mix
from structout.core.positions.seen import NO_TEXTS, Seen
from structout.core.positions.trie import Trie, trie_of
from structout.meter import spend
from structout.syntax.parts import FreshText, Items, Members

_NO_LAYOUT: Final = Layout(0)


@final
class MembersInfo:
    def __init__(self, maker: FrameMaker, part: Members) -> None:
        self.maker = maker
        self.part = part
        self.keys = trie_of(part.declared.keys)
        self.reserved = trie_of(part.reserved)
        self.lead = maker.frames(part.lead)
        self.separator = maker.frames(part.separator)
        self.close = maker.frames(part.close)
        self.closes_unwritten = all(frame.nullable for frame in self.close)
        self._indices = {place: index for index, place in enumerate(part.places)}

    def sequel(self, index: int) -> list[Frame]:
        return self.maker.frames(self.part.declared.sequels[index])

    def member(self, place: int) -> bytes | None:
        index = self._indices[place]
        return joined([text_of(self.part.declared.keys[index]), closing_of(self.sequel(index))])

    def properties_under(self, node: Trie) -> int:
        if node.bits < 0:
            bits = 0
            for index in range(node.low, node.high):
                bits |= 1 << self.part.places[index]
            node.bits = bits
        return node.bits


@final
class InMembers(Keyed):
    """An object between its members or, `at_key`, after the lead of one."""

    def __init__(self, info: MembersInfo, state: ObjectState, at_key: bool = False) -> None:
        nullable = not at_key and info.closes_unwritten and state.may_close()
        super().__init__(mix(state.hash, 3 if at_key else 5), nullable, state.flags | info.maker.flags)
        self.info = info
        self.state = state
        self.at_key = at_key
        self.has_forgotten = state.seen.is_forgotten

    def forgotten(self, below: Position) -> Position | None:
        state = self.state.forgetful()
        return None if state is None else Stack(InMembers(self.info, state, self.at_key), below)

    def container(self) -> i64:
        return self.state.container()

    def slack(self) -> i64:
        """Its closing makes up no key once it has enough. A token that goes on from there is not vetoed but walked."""
        state = self.state
        return UNBOUNDED if self.at_key or state.required_extras or state.count < state.info.min_properties else 0

    def equals(self, other: Frame) -> bool:
        return isinstance(other, InMembers) and self.at_key == other.at_key and self.state.equals(other.state)

    def delegates(self, below: Position) -> list[Stack]:
        info, state = self.info, self.state
        if self.at_key:
            return [stack for frames in self._keys() for stack in starts(frames, below)]
        found = starts(info.close, below) if state.may_close() else []
        if state.candidates() or self._keys():
            separator = [] if state.phase == OPENED else info.separator
            found += starts([*separator, *info.lead, InMembers(info, state, True)], below)
        return found

    def _keys(self) -> list[list[Frame]]:
        ways: list[list[Frame]] = [[InKey(self, self.info.keys)]] if self.state.candidates() else []
        for extra in self.state.extras():
            for source in self._sources(extra):
                if extra.is_endless or source.is_live():
                    ways.append([*self.info.maker.frames(source.part.before), source.first_frame()])
        return ways

    def _sources(self, extra: ExtraInfo) -> list["_KeySource"]:
        return [
            _KeySource(self, extra, part) for part in self.info.part.undeclared[self.state.info.extras.index(extra)]
        ]

    def allows(self, node: Trie) -> bool:
        return self.info.properties_under(node) & self.state.candidates() != 0

    def cost(self, index: int) -> i64:
        info, place = self.info, self.info.part.places[index]
        if not self.state.candidates() >> place & 1:
            return UNBOUNDED + 1
        if self.state.info.required >> place & 1:
            return 0
        return min(len(info.part.declared.keys[index]) + length_of(info.sequel(index)), UNBOUNDED)

    def after_key(self, index: int, below: Position) -> Position | None:
        place = self.info.part.places[index]
        is_candidate = self.state.candidates() >> place & 1
        state = self.state.after_property(place, self.info.part.declared.keys[index]) if is_candidate else None
        return None if state is None else pushed(self.info.sequel(index), Stack(InMembers(self.info, state), below))

    def find_closing(self) -> bytes | None:
        info, state = self.info, self.state
        if self.at_key:
            best: bytes | None = None
            for frames in self._keys():
                best = shorter(best, closing_of(frames))
            return best
        if state.info.min_properties - state.count > LONGEST_CLOSING // 4:
            return None
        pieces: list[bytes | None] = []
        for member in self._fewest_members():
            pieces += [
                closing_of(info.separator if pieces or state.phase != OPENED else []),
                closing_of(info.lead),
                member,
            ]
        return joined([*pieces, closing_of(info.close)])

    def _fewest_members(self) -> list[bytes | None]:
        """Where more are needed than are required, the shallowest values fill up, so that no recursion is endless."""
        state, shape, depths = self.state, self.state.info, self.info.part.depths
        places = places_in(state.remaining & shape.required)
        spend(len(places) // 16)
        used: set[bytes] = set()
        undeclared: list[bytes | None] = []
        for extra in shape.meeting(state.required_extras):
            undeclared += self._undeclared_members(extra, 1, used) or [None]
        short = shape.min_properties - state.count - len(places) - len(undeclared)
        if short > 0:
            fillers = [(depths[shape.node_at(at)], 0, at) for at in places_in(state.remaining & ~shape.required)]
            fillers += [(depths[extra.node], 1, at) for at, extra in enumerate(shape.extras) if not extra.meets]
            for _, is_extra, at in sorted(fillers):
                if short > 0 and is_extra:
                    more = self._undeclared_members(shape.extras[at], short, used)
                    undeclared, short = undeclared + more, short - len(more)
                elif short > 0:
                    places, short = [*places, at], short - 1
        if short > 0:
            return [None]
        return [*[self.info.member(place) for place in sorted(places)], *undeclared]

    def _undeclared_members(self, extra: ExtraInfo, wanted: i64, used: set[bytes]) -> list[bytes | None]:
        source = self._sources(extra)[0]
        before = closing_of(self.info.maker.frames(source.part.before))
        members: list[bytes | None] = []
        for key in source.unused():
            if key not in used:
                used.add(key)
                members.append(joined([before, key, closing_of(source.sequel(key.decode()))]))
                if len(members) == wanted:
                    break
        return members


@final
class _KeySource(FreshSource):
    def __init__(self, owner: InMembers, extra: ExtraInfo, part: FreshText) -> None:
        super().__init__(owner.info.maker, owner, part, owner.info.reserved, owner.state.seen)
        self._members = owner
        self._extra = extra

    def container_after(self, seen: Seen) -> Frame:
        state = self._members.state.after_extra(self._extra, seen)
        assert state is not None  # `ObjectState.extras` has tried it.
        return InMembers(self._members.info, state)


def opened_members(maker: FrameMaker, part: Members) -> Frame:
    return InMembers(MembersInfo(maker, part), opened_object(ObjectInfo(part.shape, _NO_LAYOUT)))


@final
class InItems(Delegating):
    """An array between its items."""

    def __init__(self, maker: FrameMaker, part: Items, state: ArrayState) -> None:
        nullable = state.may_close() and all(frame.nullable for frame in maker.frames(part.close))
        super().__init__(mix(state.hash, 5), nullable, state.flags | maker.flags)
        self.maker = maker
        self.part = part
        self.state = state

    def equals(self, other: Frame) -> bool:
        return isinstance(other, InItems) and self.state.equals(other.state)

    def delegates(self, below: Position) -> list[Stack]:
        maker, part, state = self.maker, self.part, self.state
        found = starts(maker.frames(part.close), below) if state.may_close() else []
        separator = maker.frames(() if state.phase == OPENED else part.separator)
        for node, after in state.next_items():
            if not part.shape.unique:
                found += starts([*separator, *maker.frames(part.values[node]), InItems(maker, part, after)], below)
                continue
            for text in part.fresh[node]:
                source = _ItemSource(self, after, text)
                if source.is_live():
                    found += starts([*separator, *maker.frames(text.before), source.first_frame()], below)
        return found

    def find_closing(self) -> bytes | None:
        maker, part, runs = self.maker, self.part, self.state.missing_items()
        separator = closing_of(maker.frames(part.separator))
        if runs is None or separator is None:
            return None
        items: list[bytes | None] = []
        used: set[bytes] = set()
        for node, count in runs:
            if part.shape.unique:
                spend(count // 4)
                items += [self._new_item(part.fresh[node], used) for _ in range(count)]
            else:
                items.append(repeated(closing_of(maker.frames(part.values[node])), count, separator))
        lead = separator if items and self.state.phase != OPENED else b""
        return joined([lead, joined(items, separator), closing_of(maker.frames(part.close))])

    def _new_item(self, ways: tuple[FreshText, ...], used: set[bytes]) -> bytes | None:
        for way in ways:
            source = _ItemSource(self, self.state, way)
            for text in source.unused():
                if text not in used:
                    used.add(text)
                    return joined([closing_of(self.maker.frames(way.before)), text, closing_of(source.sequel(""))])
        return None


@final
class _ItemSource(FreshSource):
    def __init__(self, owner: InItems, after: ArrayState, part: FreshText) -> None:
        super().__init__(owner.maker, owner, part, NO_TEXTS, owner.state.seen)
        self._items = owner.part
        self._after = after

    def container_after(self, seen: Seen) -> Frame:
        return InItems(self.maker, self._items, self._after.changed(AFTER_VALUE, seen))


def opened_items(maker: FrameMaker, part: Items) -> Frame:
    return InItems(maker, part, opened_array(ArrayInfo(part.shape, _NO_LAYOUT)))
