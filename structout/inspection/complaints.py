"""What was expected inside a JSON value.

A frame has forgotten the bounds that it started from, so a string or a number is described from the place before it.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from structout.core.positions.arrays import InArray
from structout.core.positions.encoding import INVALID, QUOTED, QUOTED_LAX, read, spell
from structout.core.positions.keys import Colon, DeclaredKey, UndeclaredKey
from structout.core.positions.layout import AFTER_COMMA, AFTER_VALUE
from structout.core.positions.lexemes import NO_LIMIT, Lexeme, Text
from structout.core.positions.object_info import places_in
from structout.core.positions.objects import InObject
from structout.core.positions.position import END, Frame, Stack
from structout.core.positions.seen import identity
from structout.core.positions.unique_items import UniqueItem
from structout.inspection.document import STRING, TOKEN, Document, unquoted
from structout.inspection.language import Language
from structout.inspection.places import Place
from structout.inspection.wording import LISTED, counted, listed, quoted, shape_phrase, values_phrase
from structout.pattern.automaton import starting_with
from structout.pattern.terms import NOTHING, Words, words
from structout.schema.form import Node, String
from structout.specs import Lark, StructuralTag
from structout.tools.spec import Tools

_F = TypeVar("_F", bound=Frame)
_ANY_ORDER: dict[type, str] = {
    StructuralTag: '"any_order": true beside its "json_schema"',
    Tools: 'Tools(tools, key_order="any")',
}

_BLANKS = " \t\n\r"
_NEXT_KEY = re.compile(rf",?\s*({STRING})", re.DOTALL)
_BARE = re.compile(r"[\w.+-]")
_NEW_KEY, _NEW_ITEM = "a key that has not been used", "an item that has not been used"


class Complaint(NamedTuple):
    expected: str
    pointer: str
    hint: str | None = None


class Complaints:
    """`text` has a JSON value from `start` on, and leaves the grammar at `offset`, which is at `place`."""

    def __init__(self, language: Language, text: str, start: int, offset: int, place: Place) -> None:
        self._language = language
        self._text, self._offset, self._place = text, offset, place
        self._found = text[offset : offset + 1]
        self._document = document = Document(text[start:offset])
        if document.unfinished[:1] not in ("", '"') and self._is_whole() and not _BARE.match(self._found):
            document.end_value()
        self._token_start = offset - len(document.unfinished)
        self._before = language.reach(text[: self._token_start])[1] if document.unfinished else place

    def complaint(self) -> Complaint | None:
        """None if the value is complete, and the fault lies in what follows it."""
        document, pointer = self._document, self._document.pointer()
        if not (document.containers or document.unfinished):
            return None
        if document.unfinished.startswith('"') and (spelling := self._misspelling()):
            return Complaint(spelling, pointer)
        if (depth := self._repeated_item()) is not None:
            return Complaint(_NEW_ITEM, document.pointer(depth))
        if not document.unfinished and self._found and self._found in _BLANKS:
            room = self._offset - len(self._text[: self._offset].rstrip(_BLANKS))
            expected = f"at most {counted(room, 'character')} of whitespace" if room else "no whitespace"
            return Complaint(expected, pointer, "max_whitespace sets this bound.")
        if _frames(self._before, Colon):
            return Complaint('":"', pointer)
        if document.wants_key and (objects := _frames(self._before, InObject)):
            return self._between_members(objects)
        if document.containers and not document.unfinished and (complaint := self._between_items()):
            return complaint
        return Complaint(self._length() or self._value(), pointer)

    def token(self) -> str:
        """The whole string, number or keyword in which the fault lies, if it lies in one."""
        token = TOKEN.match(self._text, self._token_start)
        return token[0] if token and token.lastgroup in ("string", "bare") else ""

    def _is_whole(self) -> bool:
        """Whether the number or keyword at the end may stay as it is."""
        if not self._document.containers:
            return any(frame.nullable for frame in self._place.frames()) or self._place.can_end
        return any(map(self._place.after, ",]}"))

    def _misspelling(self) -> str | None:
        """A fault in how a string is written, whatever it says."""
        if "\ud800" <= self._found <= "\udfff":
            return "a whole character, not half of a surrogate pair"
        strings = (frame for frame in self._place.frames() if isinstance(frame, Lexeme | DeclaredKey | UndeclaredKey))
        pending = max((frame.pending for frame in strings), default=0)
        if self._found and read(pending, self._found.encode()[0], QUOTED_LAX) == INVALID:
            return "a valid escape sequence" if pending else "an escape sequence in place of a control character"
        return None

    def _repeated_item(self) -> int | None:
        """The depth of the item that can only become one that its array has had."""
        for frame in reversed(_frames(self._place, UniqueItem)):
            item, text = Place(frame.item), frame.text.data()
            ends_here = self._found in (*_BLANKS, ",", "]") and item.can_end
            # If the item alone could go on so, then only its being a repeat has stopped it.
            repeats = frame.after.seen.has(identity(text)) if ends_here else self._found and item.after(self._found)
            if repeats:
                return len(self._document.containers) - len(Document(text.decode()).containers)
        for items in _frames(self._place, InArray):
            alone = (Place(Stack(items.info.layout.value(node), END)) for node, _ in items.next_items())
            if items.phase != AFTER_VALUE and self._found and any(item.after(self._found) for item in alone):
                return len(self._document.containers)
        return None

    def _value(self) -> str:
        nodes = [node for items in _frames(self._before, InArray) for node, _ in items.next_items()]
        nodes = list(dict.fromkeys(self._before.next_values() + nodes))
        if (begun := self._document.unfinished).startswith('"'):
            start = unquoted(begun + '"') or ""
            nodes = [Node(tuple(_strings_from(start, node))) for node in nodes]
        return values_phrase(nodes, self._language.glossary) or '"]"'

    def _length(self) -> str | None:
        """If only its length keeps a string from going on or from ending, or if it only lacks its quote."""
        strings = [frame for frame in _frames(self._place, Lexeme) if frame.encoding >= QUOTED and not frame.pending]
        whole = [(s.low, s.high) for s in strings if isinstance(s, Text) and s.term.nullable]
        whole += [(0, NO_LIMIT) for s in strings if not isinstance(s, Text) and s.may_close()]
        if not whole:
            return None
        length = len(unquoted(self._document.unfinished + '"') or "")
        if self._found == '"':
            return f"at least {counted(length + min(low for low, _ in whole), 'character')}"
        if self._found:
            return f"at most {counted(length, 'character')}" if any(high == 0 for _, high in whole) else None
        return "the rest of the string and its closing quote" if any(not low for low, _ in whole) else None

    def _between_items(self) -> Complaint | None:
        inner, pointer = self._document.containers[-1], self._document.pointer(-1)
        arrays = [] if inner.is_object else _frames(self._place, InArray)
        if not arrays:
            return None
        after_value = inner.step is None
        if self._found == "]" and (after_value or not inner.count):
            if (low := min(items.info.shape.min_items for items in arrays)) > inner.count + after_value:
                return Complaint(f"at least {counted(low, 'item')}", pointer)
            return Complaint('another item that matches "contains"', pointer)
        if not after_value:
            return None
        if self._found == "," and all(items.room == 0 for items in arrays):
            return Complaint(f"at most {counted(inner.count + 1, 'item')}", pointer)
        return Complaint(listed(map(quoted, filter(self._place.after, ",]"))), pointer)

    def _between_members(self, objects: list[InObject]) -> Complaint:
        pointer = self._document.pointer()
        after_value = objects[0].phase == AFTER_VALUE
        used = self._document.containers[-1].keys
        if self._found == "}" and not self._document.unfinished and (after_value or not used):
            return Complaint(listed(sorted(map(_lack, objects))), pointer)
        key = self._next_key() if not after_value or self._found == "," else None
        if key in used:
            return Complaint(_NEW_KEY, pointer)
        if self._found == "," and all(members.info.shape.max_properties == len(used) for members in objects):
            return Complaint(f"at most {counted(len(used), 'key')}", pointer)
        options = [] if self._document.unfinished else list(map(quoted, filter(self._place.after, ",}")))
        if not after_value:
            options[:0] = self._keys(objects)
        return Complaint(listed(options), pointer, None if key is None else self._hint(key, objects))

    def _next_key(self) -> str | None:
        written = _NEXT_KEY.match(self._text, self._token_start)
        return unquoted(written[1]) if written else None

    def _keys(self, objects: list[InObject]) -> Iterator[str]:
        ranked = sorted(
            (at, members.info.shape.properties[at].name)
            for members in objects
            for at in places_in(members.candidates())
        )
        if names := list(dict.fromkeys(quoted(name) for _, name in ranked)):
            yield f"one of the keys {listed(names)}" if names[1:] else f"the key {names[0]}"
        shapes = {extra.extra.keys for members in objects for extra in members.extras()}
        if String() in shapes:
            yield "an undeclared key" if any(members.info.shape.reserved for members in objects) else "a key"
        else:
            yield from sorted(f"a key that is {shape_phrase(keys, self._language.glossary)}" for keys in shapes)

    def _hint(self, key: str, objects: list[InObject]) -> str | None:
        if any(self._is_out_of_order(key, members) for members in objects):
            hint, spec = f"The key {quoted(key)} is valid, but out of order", self._language.spec
            option = _ANY_ORDER.get(type(spec), 'JsonSchema(schema, key_order="any")')
            return f"{hint}." if isinstance(spec, Lark) else f"{hint}; {option} allows it."
        return None if any(_takes(members, key) for members in objects) else f"The key {quoted(key)} is not allowed."

    def _is_out_of_order(self, key: str, members: InObject) -> bool:
        """Not so if a required key that should come first is nowhere in the rest of the text."""
        info = members.info
        if info.shape.key_order == "any" or not _takes(members, key) or _may_come_next(members, key):
            return False
        place = info.index.get(key, len(info.index))
        skipped = [info.shape.properties[at].name for at in places_in(members.remaining & info.required) if at < place]
        return all(self._text.find(json.dumps(name, ensure_ascii=False), self._token_start) >= 0 for name in skipped)


def _frames(place: Place, kind: type[_F]) -> list[_F]:
    return [frame for frame in place.frames() if isinstance(frame, kind)]


def _strings_from(start: str, node: Node) -> Iterator[String]:
    """The node's strings. Of an enum that is too long to list, only those that begin with `start`."""
    for shape in node.shapes:
        if isinstance(shape, String):
            if isinstance(shape.term, Words) and len(shape.term.texts) > LISTED:
                shape = String(words(starting_with(shape.term.texts, start)))
            if shape.term is not NOTHING:
                yield shape


def _takes(members: InObject, key: str) -> bool:
    """Whether the object has a place for the key at all."""
    info = members.info
    if info.names.has(key):
        return key in info.index
    return any(Stack(extra.keys, END).feed(spell(key, QUOTED) + b'"') for extra in info.extras)


def _may_come_next(members: InObject, key: str) -> bool:
    return Stack(members.in_phase(AFTER_COMMA), END).feed(b'"%s"' % spell(key, QUOTED)) is not None


def _lack(members: InObject) -> str:
    """What keeps an object from closing."""
    shape = members.info.shape
    if missing := [quoted(shape.properties[at].name) for at in places_in(members.remaining & members.info.required)]:
        return f"the key{'s' * (len(missing) > 1)} {listed(missing, 'and')}"
    return f"at least {counted(shape.min_properties, 'key')}" if members.count < shape.min_properties else "another key"
