"""From arguments in a style to their JSON text, piece by piece."""

import json
import re
from html import unescape
from json.encoder import encode_basestring
from math import isfinite
from typing import NamedTuple

from structout.errors import StructoutError
from structout.tools.formats.declared_types import ALL_KINDS, DeclaredTypes
from structout.tools.formats.notation import around
from structout.tools.formats.styles import PYTHON, Quotes, Style
from structout.tools.parsing.scanner import Emit, Patterns, Scanner, Step, any_of, compiled, malformed, patterns

_WORDS = {"null": ("null", "null"), "true": ("boolean", "true"), "false": ("boolean", "false")}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_SCALAR = r"[^\s,)\]}]{1,1024}+(?=[\s,)\]}])"
_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(  # Half of a surrogate pair is not yet an escape.
    rf"\\(?:u[dD][89abAB]{_HEX}{{2}}\\u{_HEX}{{4}}|u(?![dD][89abAB]){_HEX}{{4}}|U00{_HEX}{{6}}|x{_HEX}{{2}}|[^uUx])"
)
_BETWEEN_QUOTES = {quote: re.compile(rf"(?:[^\\{quote}]++|{_ESCAPE.pattern})*+") for quote in "'\""}
_SHORT_ESCAPES = dict(zip("\\'\"/bfnrt", "\\'\"/\b\f\n\r\t", strict=True))
_LONGEST_WORD = len("false")
_NO_TYPES = DeclaredTypes.of(True)


class _Member(NamedTuple):
    key: str
    json: str
    raw: str | None
    """Its text, if that might also be read as another type."""


class ArgumentParser:
    def __init__(self, scanner: Scanner, emit: Emit) -> None:
        self._scanner = scanner
        self._emit = emit

    def arguments(self, style: Style, types: DeclaredTypes) -> Step[None]:
        return self._object(style, style.arguments, types)

    def _object(self, style: Style, template: str, types: DeclaredTypes) -> Step[None]:
        scanner = self._scanner
        opening, close = map(patterns, around(template, "$members"))
        head, tail = around(style.member, "$value")
        heads = patterns(head, key=style.key, type="[a-z]{1,16}")
        yield from scanner.expect(opening)
        self._emit("{")
        # A tag may come after the value whose type it decides, so such an object is held back until its end.
        held: list[_Member] | None = [] if not style.is_typed and types.doubtful else None
        comma = ""
        while (yield from self._goes_on(style, close, is_first=not comma)):
            label = None
            if style.key_quotes[0]:
                pieces: list[str] = []
                if not (quotes := (yield from self._opening_quotes(style))):
                    raise malformed()
                yield from self._quoted(quotes, pieces.append)
                key = "".join(pieces)
                yield from scanner.expect(patterns(around(head, "$key")[1]))
            elif match := (yield from scanner.match(heads)):
                key, label = match["key"], match.groupdict().get("type")
            elif close:
                raise malformed()
            else:
                break
            key = re.sub("&(?:amp|quot|lt|gt);", lambda entity: unescape(entity[0]), key) if style.entities else key
            inner = types if style.is_typed else types.member(key)
            if held is None:
                self._emit(f"{comma}{encode_basestring(key)}: ")
                yield from self._value(style, tail, label, inner)
            else:
                value: list[str] = []
                raw = yield from ArgumentParser(scanner, value.append)._value(style, tail, label, inner)
                held.append(_Member(key, "".join(value), raw))
            comma = ", "
        self._emit(_by_their_tags(held, types, style) + "}" if held else "}")

    def _array(self, style: Style, types: DeclaredTypes) -> Step[None]:
        opening, close = map(patterns, around(style.array, "$members"))
        head, tail = around(style.item, "$value")
        yield from self._scanner.expect(opening)
        self._emit("[")
        index = 0
        while (yield from self._goes_on(style, close, is_first=not index)):
            match = yield from self._scanner.match(patterns(head, type="[a-z]{1,16}"))
            if head and not match:
                break
            self._emit(", " * bool(index))
            label = match.groupdict().get("type") if match else None
            yield from self._value(style, tail, label, types if style.is_typed else types.item(index))
            index += 1
        self._emit("]")

    def _goes_on(self, style: Style, close: Patterns, *, is_first: bool) -> Step[bool]:
        """Take the end of a container, or else the separator before its next member."""
        yield from self._scanner.skip_blanks()
        if (yield from self._scanner.match(close)):
            return False
        yield from self._scanner.expect(() if is_first else patterns(style.separator))
        yield from self._scanner.skip_blanks()
        return True

    def _value(self, style: Style, tail: str, label: str | None, types: DeclaredTypes) -> Step[str | None]:
        """Gives the text of a value whose type was a matter of the schema."""
        if not tail:
            yield from self._literal(style)
            return None
        scanner, closers = self._scanner, patterns(tail, key=style.key)
        kinds = frozenset(kind for kind, name in style.types.items() if name == label) if label else types.kinds()
        if style.object and (nested := (yield from self._nested_kind(style, kinds))):
            yield from self._array(style, types) if nested == "array" else self._object(style, style.object, types)
            yield from scanner.expect(closers)
            return None
        padding = f"(?:{re.escape(style.padding)})?" * bool(style.padding)
        if style.padding and (yield from scanner.peek()) == style.padding:
            scanner.take(1)
        if (yield from self._string(style)):
            yield from scanner.expect(closers)
            return None
        text = _RawText(self._emit, kinds, style)
        yield from scanner.through(compiled(padding + any_of(closers).pattern), text.add)
        return text.finish()

    def _nested_kind(self, style: Style, kinds: frozenset[str]) -> Step[str | None]:
        if style.types:
            return next(iter(kinds)) if kinds in ({"object"}, {"array"}) else None
        item, member = (around(template, "$value")[0] for template in (style.item, style.member))
        if "array" in kinds and (yield from self._scanner.match(patterns(item), take=False)):
            return "array"
        return "object" if (yield from self._scanner.match(patterns(member, key=style.key), take=False)) else None

    def _literal(self, style: Style) -> Step[None]:
        """A value that shows where it ends."""
        char = yield from self._scanner.skip_blanks()
        inner = style if style.object else PYTHON
        if char == "{":
            yield from self._object(inner, inner.object, _NO_TYPES)
        elif char == "[":
            yield from self._array(inner, _NO_TYPES)
        elif not (yield from self._string(style)):
            match = yield from self._scanner.match((compiled(_SCALAR),))
            if not match or not (text := _scalar(match[0], ALL_KINDS, style)):
                raise malformed()
            self._emit(text)

    def _string(self, style: Style) -> Step[bool]:
        """A string in quotes, if one comes."""
        if quotes := (yield from self._opening_quotes(style)):
            self._emit('"')
            yield from self._quoted(quotes, lambda text: self._emit(_inside_quotes(text)))
            self._emit('"')
        return quotes is not None

    def _opening_quotes(self, style: Style) -> Step[Quotes | None]:
        for quotes in style.strings:
            if quotes.open and (yield from self._scanner.match(patterns(quotes.open))):
                return quotes
        return None

    def _quoted(self, quotes: Quotes, emit: Emit) -> Step[None]:
        """The text after the opening quotes, and the closing ones."""
        scanner, close = self._scanner, quotes.close
        if not quotes.escapes:
            ahead = f"(?=[{re.escape(quotes.before)}])" * bool(quotes.before)
            yield from scanner.through(compiled(re.escape(close) + ahead), emit)
            return
        yield from scanner.span(_BETWEEN_QUOTES[close], lambda text: emit(_ESCAPE.sub(_unescaped, text)), close)
        if scanner.take(1) != close:
            raise malformed()


class _RawText:
    """A value with no quotes. It is passed on as a string as soon as it can be none of the other `kinds`."""

    def __init__(self, emit: Emit, kinds: frozenset[str], style: Style) -> None:
        self._emit = emit
        self._kinds = kinds
        self._style = style
        self._held: list[str] = []
        self._length = 0
        self._is_string = False

    def add(self, text: str) -> None:
        if self._is_string:
            self._emit(_inside_quotes(text))
            return
        self._held.append(text)
        self._length += len(text)
        is_no_other = self._length > _LONGEST_WORD and self._held[0][0] not in "{[-0123456789"
        if self._kinds == {"string"} or ("string" in self._kinds and is_no_other):
            self._is_string = True
            self._emit('"' + _inside_quotes("".join(self._held)))

    def finish(self) -> str | None:
        """Gives the text, unless it has been passed on."""
        if self._is_string:
            self._emit('"')
            return None
        text = "".join(self._held)
        self._emit(_as_json(text, self._kinds, self._style))
        return text


def _by_their_tags(members: list[_Member], types: DeclaredTypes, style: Style) -> str:
    tags = {member.key: [json.loads(member.json)] for member in members}
    written = []
    for key, value, raw in members:
        if raw is not None and key in types.doubtful:
            value = _as_json(raw, types.member(key).kinds() - types.ruled_out(key, tags), style)
        written.append(f"{encode_basestring(key)}: {value}")
    return ", ".join(written)


def _as_json(text: str, kinds: frozenset[str], style: Style) -> str:
    """A raw text is a string only if it is no value of the other `kinds`."""
    return _other_value(text, kinds, style) or encode_basestring(text)


def _other_value(text: str, kinds: frozenset[str], style: Style) -> str | None:
    if style.object and not text and "string" not in kinds:
        return "[]" if "array" in kinds else "{}"
    if "string" not in kinds:
        kinds, text = ALL_KINDS, text.strip()
    kind = {"{": "object", "[": "array"}.get(text[:1])
    if kind is None or style.object:
        return _scalar(text, kinds, style)
    if kind not in kinds:
        return None
    return text if _is_json(text) else _from_python(text) if style.python_containers else None


def _scalar(text: str, kinds: frozenset[str], style: Style) -> str | None:
    if number := _NUMBER.fullmatch(text):
        is_expected = "number" in kinds or ("integer" in kinds and not number.lastindex)
        return text if is_expected and _is_json(text) else None
    kind, spelled = _WORDS.get("null" if text == "None" and text in style.python_words else text.lower(), ("", ""))
    return spelled if kind in kinds else None


def _from_python(text: str) -> str | None:
    pieces: list[str] = []
    scanner = Scanner(text, has_ended=True)
    try:
        next(ArgumentParser(scanner, pieces.append)._literal(PYTHON), None)
    except StructoutError:
        return None
    return None if scanner.take(1) else "".join(pieces)


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        return False
    return True


def _inside_quotes(text: str) -> str:
    return encode_basestring(text)[1:-1]


def _unescaped(match: re.Match[str]) -> str:
    if len(escape := match[0]) == 2:
        return _SHORT_ESCAPES.get(escape[1], escape)
    if escape[1] == "u":
        return str(json.loads(f'"{escape}"'))
    if (code := int(escape[2:], 16)) > 0x10FFFF:
        raise malformed()
    return chr(code)
