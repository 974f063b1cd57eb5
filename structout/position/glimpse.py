"""A name for a mask that does not depend on the grammar.

A token sees little of a position: the rest of a string, a few brackets, the start of a key. A *glimpse* describes just
that, so positions with equal glimpses allow the same tokens, also in different schemas. It follows the frames as `read`
does, with all tokens at once in the place of one, and stops where the last of them ends.
"""

from collections.abc import Hashable
from typing import Any, TypeAlias

from structout.limits import spend
from structout.pattern.automaton import starting_with
from structout.pattern.terms import Words
from structout.position.arrays import Items
from structout.position.leaves import Gap, Numeral, Quoted, Text
from structout.position.objects import AFTER_VALUE, Colon, Key, Members, rest_of
from structout.position.seen import NONE_SEEN
from structout.position.sight import BLIND, Sight
from structout.position.stack import Fork, Frame, Hazard, Position, Stack
from structout.position.values import OPENERS, Layout, Value
from structout.schema.form import Node

_Seen: TypeAlias = tuple[Hashable, Sight]
"""What tokens see of a frame, and what they have left past its end."""

_UNSEEN: _Seen = (None, BLIND)
_MANY = 64
_FEW_STEPS = 6


class Prefixes(frozenset[bytes]):
    """The glimpse inside a name or an enum whose end no token reaches. Just the prefixes of these are allowed."""


class _Opaque(Exception):
    """A token's fate depends on more than it reads, such as how many keys are left; or there is too much to see."""


class Glimpses:
    """Names the blurred positions of a grammar that is one JSON value, with gaps of one width."""

    def __init__(self) -> None:
        self._values: dict[tuple[Node, Sight], _Seen] = {}
        self.steps = 0

    def of(self, position: Position, sight: Sight) -> Hashable | None:
        """None if the position has no glimpse."""
        try:
            return self._position(position, sight)
        except _Opaque:
            return None

    def _position(self, position: Position, sight: Sight) -> Hashable:
        parts: list[Hashable] = []
        while sight.goes_on and isinstance(position, Stack):
            seen, sight = self._frame(position.top, sight)
            if type(seen) is Prefixes and not parts:
                return seen
            parts += (seen, sight)
            position = position.below
        if sight.goes_on and isinstance(position, Fork):
            if len(position.branches) > _MANY:
                raise _Opaque
            parts.append(frozenset([self._position(branch, sight) for branch in position.branches]))
        return tuple(parts)

    def _frame(self, frame: Frame, sight: Sight) -> _Seen:
        if not sight.goes_on:
            return _UNSEEN
        self.steps += 1
        match frame:
            case Gap():
                return frame.room, sight.past_gap
            case Members():
                return self._members(frame, sight)
            case Quoted():
                return _quoted(frame, sight)
            case Key() if not frame.pending:
                return self._key(frame.members, frame.text, sight)
            case Value():
                return self._value(frame.layout, frame.node, sight)
            case Items():
                return self._items(frame, sight)
            case Text() | Numeral():
                rest = frame.term.serial if isinstance(frame, Text) else (frame.shape, frame.text)
                return (Text, rest), sight.past_whole_scalar if frame.nullable else sight.past_scalar
            case Colon():
                value, left = self._value(frame.layout, frame.node, sight.after(b":").past_gap)
                return (Colon, value), left
        raise _Opaque

    def _value(self, layout: Layout, node: Node, sight: Sight) -> _Seen:
        if not sight.goes_on:
            return _UNSEEN
        if known := self._values.get((node, sight)):
            return known
        if len(node.shapes) > _MANY:
            raise _Opaque
        shapes, left, steps = [], BLIND, self.steps
        for shape in node.shapes:
            opener = OPENERS.get(type(shape))
            inside = sight.after(opener) if opener else sight
            if inside.is_reached:
                seen, past = self._frame(layout.inside(shape), inside.past_gap if opener in (b"[", b"{") else inside)
                shapes.append((opener, seen))
                left |= past
        known = frozenset(shapes), left
        if self.steps > steps + _FEW_STEPS:
            spend(10 * len(node.shapes))
            self._values[node, sight] = known
        return known

    def _value_and_rest(self, layout: Layout, node: Node, container: Frame, sight: Sight) -> _Seen:
        value, left = self._value(layout, node, sight)
        rest, left = self._frame(container, left.past_gap)
        return (value, rest), left

    def _items(self, items: Items, sight: Sight) -> _Seen:
        if items.plan.shape.unique or items.tallies:
            raise _Opaque
        left = sight.after(b"]") if items.may_close() else BLIND
        closes, following = left.is_reached, None
        if items.phase == AFTER_VALUE:
            sight = sight.after(b",")
        if sight.is_reached:
            for node, after in items.next_items():
                following, past = self._value_and_rest(items.plan.layout, node, after, sight.past_gap)
                left |= past
        return (Items, items.phase, closes, following), left

    def _members(self, members: Members, sight: Sight) -> _Seen:
        left = sight.after(b"}") if members.may_close() else BLIND
        closes, following = left.is_reached, None
        if members.phase == AFTER_VALUE:
            sight = sight.after(b",")
        if sight.is_reached and members.admits(""):
            following, past = self._key(members, "", sight.past_gap.after(b'"'))
            following, left = (following,), left | past
        return (Members, members.phase, closes, following), left

    def _key(self, members: Members, text: str, sight: Sight) -> _Seen:
        plan = members.plan
        if not sight.goes_on:
            return _UNSEEN
        if plan.counts or plan.hazard is not Hazard.REPEAT:
            raise _Opaque
        extras = members.extras()
        names = [] if extras and plan.takes_any_key else list(members.names(text))
        starts = frozenset([sight.visible(name[len(text) :]) for name in names])
        if extras:  # A name that cannot come here is not an extra either, so it matters too.
            names = list(starting_with(plan.shape.reserved, text))
        self.steps += len(names)

        # Each way to end the key: which tokens take it, what they have left, and what follows.
        ways: list[tuple[Hashable, Sight, list[tuple[Node, Members]]]] = [
            (rest, past_key, members.take(name))
            for name in names
            if (past_key := sight.past_text(rest := name[len(text) :])).is_reached
        ]
        for extra in extras:
            term, low, _ = rest_of(extra.keys, text)
            after = members.after_extra(extra, NONE_SEEN)
            ways.append(((term.serial, low), sight.past_string, [(extra.node, after)] if after else []))
        if not ways:
            return _unended(starts), BLIND

        endings, left = [], BLIND
        for ending, past_key, taken in ways:
            following = None
            for node, after in taken:
                following, past = self._value_and_rest(plan.layout, node, after, past_key.past_gap.after(b":").past_gap)
                left |= past
            endings.append((ending, following))
        repeatable = text if extras and sight.ends_two_keys else None
        return (Key, starts, repeatable, *endings), left


def _quoted(string: Quoted, sight: Sight) -> _Seen:
    term = string.term
    if not (isinstance(term, Words) and len(term.texts) <= _MANY and string == Quoted(term, 0, None, lax=False)):
        return (Quoted, term.serial, string.low, string.high, string.lax, string.pending), sight.past_string
    starts, endings, left = frozenset(map(sight.visible, term.texts)), [], BLIND
    for text in term.texts:
        if (past := sight.past_text(text)).is_reached:
            endings.append(text)
            left |= past
    return (Words, starts, *endings) if endings else _unended(starts), left


def _unended(starts: frozenset[Any]) -> Hashable:
    return Prefixes(starts) if str not in map(type, starts) else (Words, starts)
