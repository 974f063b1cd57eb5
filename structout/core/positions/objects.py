"""The frame of a JSON object between its members."""

from typing import final

from mypy_extensions import i64, mypyc_attr

from structout.core.positions.closings import LONGEST_CLOSING, joined, shorter
from structout.core.positions.encoding import QUOTE
from structout.core.positions.keys import DeclaredKey, UndeclaredKey
from structout.core.positions.layout import AFTER_COMMA, AFTER_VALUE, OPENED
from structout.core.positions.object_info import ExtraInfo, ObjectInfo, places_in
from structout.core.positions.object_state import ObjectState
from structout.core.positions.position import UNCERTAIN, Position, Stack, either
from structout.core.positions.seen import IN_KEY, NO_BYTES, NONE_SEEN, Remembering, RepeatWatch, Seen
from structout.meter import spend


@final
@mypyc_attr(acyclic=True)
class InObject(ObjectState):
    def __init__(
        self, info: ObjectInfo, phase: i64, remaining: int, count: i64, required_extras: int, seen: Seen
    ) -> None:
        super().__init__(info, phase, remaining, count, required_extras, seen)
        self._after_comma: InObject | None = None

    def changed(self, phase: i64, remaining: int, count: i64, required_extras: int, seen: Seen) -> "InObject":
        return InObject(self.info, phase, remaining, count, required_extras, seen)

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
        expecting = self.changed(AFTER_COMMA, self.remaining, self.count, self.required_extras, self.seen)
        if not (expecting.candidates() or any(key.is_live() for key in expecting._undeclared_keys())):
            return None
        if self.seen.has_unknown and not (expecting.candidates() or self.has_keys_to_spare()):
            expecting.flags |= UNCERTAIN
        self._after_comma = expecting
        return expecting

    def next_bytes(self) -> bytes:
        return b"}," if self.phase == AFTER_VALUE else b'}"'

    def recalling(self, private: Remembering) -> Remembering:
        owner = private.owner if isinstance(private, (DeclaredKey, UndeclaredKey)) else private
        assert isinstance(owner, ObjectState)
        remaining = self.remaining & (owner.remaining | self.info.required)
        return self.changed(self.phase, remaining, self.count, self.required_extras, owner.seen)

    def _keys(self, below: Position) -> Position | None:
        """The position after the quote that opens a key."""
        result: Position | None = Stack(DeclaredKey(self, self.info.names), below) if self.candidates() else None
        if self.takes_extras():
            for key in self._undeclared_keys():
                if key.is_live():
                    result = either(result, Stack(key, below))
        return result

    def _undeclared_keys(self) -> list[UndeclaredKey]:
        names = self.info.names
        return [
            UndeclaredKey(self, extra, extra.keys, 0, NO_BYTES, RepeatWatch(names, names, IN_KEY))
            for extra in self.extras()
        ]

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


def opened_object(info: ObjectInfo) -> InObject:
    return InObject(info, OPENED, (1 << len(info.index)) - 1, 0, (1 << info.shape.required_extras) - 1, NONE_SEEN)
