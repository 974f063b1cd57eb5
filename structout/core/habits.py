"""How a model writes the structure of a grammar's JSON: its punctuation, its whitespace and its declared keys.

Drafts guess from this. Requests share it, so it must say nothing of their values. No token is learned that holds a part
of a value or of an undeclared key, and what is learned after a value does not depend on what the value was.
"""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from structout.core.positions.arrays import InArray
from structout.core.positions.encoding import QUOTE, QUOTED
from structout.core.positions.keys import Colon, DeclaredKey
from structout.core.positions.lexemes import Gap, Lexeme
from structout.core.positions.objects import InObject
from structout.core.positions.position import PRIVATE, Frame, Position, Stack, branches_of, mix
from structout.core.positions.values import Value

UNASKED: Final = -2
_IS_PUNCTUATION: Final = bytes([byte in b" \t\r\n{}[],:" for byte in range(256)])
_HABIT_BYTES: Final = 140
_MOST_HABITS: Final = 4096


@final
@mypyc_attr(acyclic=True)
class Habit:
    """The token of structure that was last written at some place."""

    def __init__(self) -> None:
        self.token: i64 = -1


@final
@mypyc_attr(acyclic=True)
class Place:
    """Where a state is in the structure of its text. Outside JSON it has no habits."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.habit: Habit | None = None
        self.general: Habit | None = None
        """That of all places of its kind, such as those after a colon. It serves the first answer."""
        self.key: Stack | None = None
        """Inside a declared key: the reading in which it is that key."""
        self.in_string = False
        self.in_value = True
        """Whether a string, a number or a text that is not JSON is under way."""
        self.forced: i64 = UNASKED
        """The first token of the text that must come next; -1 if there is none."""

    def learn(self, token: i64, text: bytes) -> bool:
        """Make a habit of a token if it is only structure, and say whether it is."""
        if self.habit is None or not self._is_structure(text):
            return False
        self.habit.token = token
        if self.general is not None:
            self.general.token = token
        return True

    def _is_structure(self, text: bytes) -> bool:
        """Warm steps run this, so it makes no call into Python unless the key may be an undeclared one."""
        in_key, in_string = self.key is not None, self.in_string
        if self.key is not None and self.key is not self.position:
            name, quote, _ = text.partition(b'"')
            if self.key.feed(name + quote) is None:
                return False
        for at in range(i64(len(text))):
            byte: i64 = text[at]
            if byte == QUOTE and at and text[at - 1] == QUOTE:  # An empty string is a value too.
                return False
            if in_key:
                in_key = byte != QUOTE
            elif byte == QUOTE:
                in_string = not in_string
            elif in_string or not _IS_PUNCTUATION[byte]:
                return False
        return len(text) > 0


@final
class Habits:
    """The habits of one grammar."""

    def __init__(self) -> None:
        self._habits: dict[int, Habit] = {}

    def nbytes(self) -> i64:
        return _HABIT_BYTES * len(self._habits)

    def place_of(self, position: Position) -> Place:
        place = Place(position)
        readings = branches_of(position)
        rest = readings[0]
        for reading in readings:
            if isinstance(reading, Stack) and isinstance(reading.top, DeclaredKey):
                rest = place.key = reading
        has_value = False
        while isinstance(rest, Stack) and isinstance(rest.top, Lexeme) and not isinstance(rest.top, Gap):
            has_value, place.in_string, rest = True, place.in_string or rest.top.encoding >= QUOTED, rest.below
        frame, room = rest, i64(0)
        if isinstance(rest, Stack) and isinstance(rest.top, Gap):
            frame, room = rest.below, rest.top.room
        kind: i64 = _kind_of(frame.top) if isinstance(frame, Stack) else 0
        if kind > 0:
            place.general = self._habit(mix(mix(kind, room), 2 * frame.depth + (1 if place.in_string else 0)))
        if kind:
            place.in_value = has_value
            # The hash of a private position depends on the items that one client has written.
            is_private = rest.flags & PRIVATE != 0 and place.key is None
            place.habit = place.general if is_private else self._habit(mix(rest.hash, 1 if place.in_string else 2))
        return place

    def _habit(self, key: i64) -> Habit:
        """Two places with one key share a habit, which at worst spoils a guess."""
        habit = self._habits.get(key)
        if habit is None:
            if len(self._habits) >= _MOST_HABITS:
                self._habits = {}
            habit = self._habits[key] = Habit()
        return habit


def _kind_of(frame: Frame) -> i64:
    """A number for frames at which a model writes alike; -1 for one that is like no other, and 0 outside JSON."""
    if isinstance(frame, DeclaredKey):
        return 1 if frame.node.is_end else -1
    if isinstance(frame, Colon):
        return 2
    if isinstance(frame, InObject):
        return 4 + 2 * frame.phase + (1 if frame.may_close() else 0)
    if isinstance(frame, InArray):
        return 12 + frame.phase
    if isinstance(frame, Value):
        return 16 + frame.next_bytes()[0]
    return 0
