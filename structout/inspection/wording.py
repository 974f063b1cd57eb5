"""Shapes and sets of characters, in a user's words."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from random import Random
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits, hexdigits
from typing import TypeAlias, TypeVar

from structout.inspection.glossary import Glossary
from structout.inspection.strings import StringSampler
from structout.pattern.charset import ALL_CHARS, CharSet
from structout.pattern.terms import ANYTHING, Words
from structout.schema.form import Array, Keyword, Node, Object, Shape, String
from structout.schema.numbers import Number

Constant: TypeAlias = str | Fraction
_T = TypeVar("_T")

LISTED = 9
"""The most things that a phrase lists."""
_LONGEST_QUOTE = 60
_ANY_VALUE = {"null", "true", "false", "a number", "a string", "an array", "an object"}
_FORMATS = {
    "date": "a date",
    "time": "a time",
    "date-time": "a date and time",
    "duration": "a duration",
    "email": "an e-mail address",
    "hostname": "a host name",
    "ipv4": "an IPv4 address",
    "ipv6": "an IPv6 address",
    "uri": "a URI",
    "uuid": "a UUID",
}
_CLASSES = {
    "a letter": CharSet.of(ascii_letters),
    "a lower-case letter": CharSet.of(ascii_lowercase),
    "a capital letter": CharSet.of(ascii_uppercase),
    "a hex digit": CharSet.of(hexdigits),
    "a digit": CharSet.of(digits),
    "whitespace": CharSet.of(" \t\n\r"),
}
_RARE_SPACES = CharSet.of_ranges([(0x2000, 0x200A)]) | CharSet.of("\v\f\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")


def visible(text: str) -> str:
    """With escapes for all that a terminal would obey, or that a reader would not see."""
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    short = text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"
    return visible(json.dumps(short, ensure_ascii=False))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(phrases: Iterable[str], conjunction: str = "or") -> str:
    *others, last = _cut(phrases) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def one_of(values: Iterable[Constant]) -> str:
    shown = _cut(values, _spelling)
    if shown[-1].endswith(" more"):
        return f"one of {listed(shown, 'and')}"
    return f"one of {', '.join(shown)}" if shown[1:] else shown[0]


def _cut(values: Iterable[_T], spell: Callable[[_T], str] = str) -> list[str]:
    """The first few, and a count of the others. An enum may have thousands, so only those few are spelled."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) <= LISTED:
        return list(map(spell, distinct))
    return [*map(spell, distinct[: LISTED - 1]), f"{len(distinct) - LISTED + 1:,} more"]


def _spelling(value: Constant) -> str:
    return quoted(value) if isinstance(value, str) else _numeral(value)


def values_phrase(nodes: Sequence[Node], glossary: Glossary) -> str:
    """Several nodes are rival readings of a text, which come in no fixed order."""
    shapes = [shape for node in nodes for shape in node.shapes]
    found = {shape.text for shape in shapes if isinstance(shape, Keyword)}
    keywords = [keyword for keyword in ("true", "false", "null") if keyword in found]
    constants: list[Constant] = []
    kinds: list[str] = []
    for shape in shapes:
        if own := _constants(shape, glossary):
            constants += own
        elif not isinstance(shape, Keyword):
            kinds.append(shape_phrase(shape, glossary))
    if _ANY_VALUE.issubset(kinds + keywords):
        return "any JSON value"
    if nodes[1:]:
        constants.sort(key=lambda value: (not isinstance(value, str), value))
        kinds.sort()
    return listed([*kinds, *([one_of(constants)] if constants else []), *keywords])


def _constants(shape: Shape, glossary: Glossary) -> Sequence[Constant]:
    match shape:
        case String(Words() as term):
            return glossary.in_order(term)
        case Number(low, high) if low is not None and low == high:
            return [low]
    return []


def shape_phrase(shape: Shape, glossary: Glossary) -> str:
    if constants := _constants(shape, glossary):
        return one_of(constants)
    match shape:
        case Keyword(text):
            return text
        case String():
            return _string_phrase(shape, glossary)
        case Number():
            return _number_phrase(shape)
        case Array():
            size = _size(shape.min_items, shape.max_items, "distinct item" if shape.unique else "item")
            return f"an array of {size}" if size else "an array of distinct items" if shape.unique else "an array"
        case Object() if size := _size(shape.min_properties, shape.max_properties, "key"):
            return f"an object with {size}"
    return "an object"


def _string_phrase(shape: String, glossary: Glossary) -> str:
    size = _size(shape.min_length, shape.max_length, "character")
    if shape.term is ANYTHING:
        return f"a string of {size}" if size else "a string"
    formats, patterns = glossary.formats(shape.term), glossary.patterns(shape.term)
    phrase = _FORMATS.get(formats[0], f"a string in the format {formats[0]}") if formats else "a string"
    if size:
        phrase += f" of {size}"
    if patterns:
        return f"{phrase} that matches {listed(map(visible, patterns), 'and')}"
    return f"{phrase} such as {quoted(StringSampler(Random(0), glossary).string(shape))}"


def _size(low: int, high: int | None, noun: str) -> str:
    if high is None:
        return f"at least {counted(low, noun)}" if low else ""
    return ("" if low == high else f"{low:,} to " if low else "at most ") + counted(high, noun)


def _number_phrase(shape: Number) -> str:
    low, high = (None if bound is None else _numeral(bound) for bound in (shape.low, shape.high))
    if low and high and not (shape.low_open or shape.high_open):
        bounds = f"from {low} to {high}"
    else:
        above = low and (f"above {low}" if shape.low_open else f"of at least {low}")
        below = high and (f"below {high}" if shape.high_open else f"{'' if low else 'of '}at most {high}")
        bounds = " and ".join(filter(None, (above, below)))
    steps = [f"a multiple of {_numeral(shape.step)}"] if shape.step else []
    steps += ("not whole" if step == 1 else f"no multiple of {_numeral(step)}" for step in sorted(shape.off_steps))
    kind = "an integer" if shape.integer else "a number"
    return " ".join(filter(None, (kind, bounds, f"that is {listed(steps, 'and')}" if steps else "")))


def _numeral(value: Fraction) -> str:
    if value.denominator == 1 and abs(value) < 10**21:
        return str(value)
    return str((Decimal(value.numerator) / value.denominator).normalize()).lower()


def char_phrases(members: CharSet) -> Iterator[str]:
    if len(members) > len(ALL_CHARS) // 2:
        others = list(char_phrases(~members))
        yield f"any character but {listed(others)}" if others else "any character"
        return
    for name, named in _CLASSES.items():
        if not named - members:
            members -= named | _RARE_SPACES if name == "whitespace" else named
            yield name
    for low, high in members.ranges():
        if high - low > 2:
            yield f"{quoted(chr(low))} to {quoted(chr(high))}"
        else:
            yield from (quoted(chr(point)) for point in range(low, high + 1))
