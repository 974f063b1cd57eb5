"""How a string may be written in JSON. `schema.form.String` is the specification."""

from collections import defaultdict
from collections.abc import Sequence

from structout.core.positions.encoding import is_verbatim
from structout.memos import shared
from structout.meter import TooLarge, at_most, spend
from structout.pattern import terms
from structout.pattern.automaton import per_term
from structout.pattern.charset import ALL_CHARS, CharSet
from structout.pattern.terms import ANYTHING, EMPTY, Term, both, chars, concat, either, literal, negate, repeat
from structout.schema.form import String

_Ranges = Sequence[tuple[int, int]]

QUOTE = literal('"')
_PRINTABLE = CharSet.of_ranges([(0x20, 0x7E)])
_ALWAYS_ESCAPED = CharSet.of_ranges([(0, 0x1F)]) | CharSet.of('"\\')
_SHORT_ESCAPES = {'"': '"', "\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_MAX_STEPS = 1_000_000


def binding_lengths(shape: String) -> tuple[int, int | None]:
    """The bounds on a string's length, less those that its term keeps anyway."""
    term, low, high = shape.term, shape.min_length, shape.max_length
    return low if low > term.min_length else 0, high if high is not None and high < term.max_length else None


def in_quotes(shape: String, is_lax: bool = False) -> Term:
    """Each JSON text of each of the shape's strings. With `is_lax`, a free string may escape printable ASCII too."""
    low, high = binding_lengths(shape)
    with at_most(_MAX_STEPS):
        parts = [] if shape.term is ANYTHING else [_spelled(shape.term)]
        if low or high is not None or not parts:
            parts.append(repeat(_spelled_char(ALL_CHARS, is_lax), low, high))
        return concat(QUOTE, both(*parts), QUOTE)


@per_term
def _spelled(term: Term) -> Term:
    match term:
        case terms.Chars(members):
            return _spelled_char(members, False)
        case terms.Words(texts):
            return either(*map(_spelled_text, texts))
        case terms.Concat(parts):
            return concat(*map(_spelled, parts))
        case terms.Either(options):
            return either(*map(_spelled, options))
        case terms.Both(parts):
            return both(*map(_spelled, parts))
        case terms.Repeat(body, low, high):
            return repeat(_spelled(body), low, high)
        case terms.Not(body):  # The bare complement would have broken escapes too.
            return both(_spelled(ANYTHING), negate(_spelled(body)))
    raise TooLarge


def _spelled_text(text: str) -> Term:
    if is_verbatim(text):
        return literal(text)
    spend(len(text))
    return concat(*[_spelled_char(CharSet.of(char), False) for char in text])


@shared
def _spelled_char(members: CharSet, is_lax: bool) -> Term:
    return either(unescaped(members), concat(literal("\\"), escapes(members, is_lax)))


@shared
def unescaped(members: CharSet) -> Term:
    """Those of the characters that may stand for themselves."""
    return chars(members - _ALWAYS_ESCAPED)


@shared
def escapes(members: CharSet, is_lax: bool) -> Term:
    """What may follow a backslash, to stand for one of the characters."""
    spend(len(members.bounds))
    letters = "".join(letter for char, letter in _SHORT_ESCAPES.items() if char in members)
    coded = list((members if is_lax else members - _PRINTABLE).ranges())
    basic = [(low, min(high, 0xFFFF)) for low, high in coded if low <= 0xFFFF]
    astral = [(max(low - 0x10000, 0), high - 0x10000) for low, high in coded if high > 0xFFFF]
    pairs = [
        concat(_hex(_shifted(highs, 0xD800)), literal("\\u"), _hex(_shifted(lows, 0xDC00)))
        for lows, highs in _by_remainder(astral, 0x400).items()
    ]
    short = chars(CharSet.of(letters + "/" if is_lax else letters))
    return either(short, concat(literal("u"), either(_hex(basic), *pairs)))


def _hex(numbers: _Ranges, width: int = 4) -> Term:
    """The numbers in hexadecimal, in either case."""
    if not width:
        return EMPTY
    options = []
    for rests, leads in _by_remainder(numbers, 16 ** (width - 1)).items():
        digits = "".join(f"{digit:x}{digit:X}" for low, high in leads for digit in range(low, high + 1))
        options.append(concat(chars(CharSet.of(digits)), _hex(rests, width - 1)))
    return either(*options)


def _by_remainder(numbers: _Ranges, size: int) -> dict[_Ranges, list[tuple[int, int]]]:
    """Divide disjoint ranges by `size`: each set of remainders, with the quotients that have just those."""
    spend(4 * len(numbers))
    quotients: dict[_Ranges, list[tuple[int, int]]] = defaultdict(list)
    partial = defaultdict(list)
    for low, high in sorted(numbers):
        first_whole, last_whole = -(-low // size), (high + 1) // size - 1
        if first_whole <= last_whole:
            quotients[((0, size - 1),)].append((first_whole, last_whole))
        for block in {low // size, high // size}:
            if not first_whole <= block <= last_whole:
                partial[block].append((max(low - block * size, 0), min(high - block * size, size - 1)))
    for block, remainders in partial.items():
        quotients[tuple(remainders)].append((block, block))
    return quotients


def _shifted(numbers: _Ranges, offset: int) -> _Ranges:
    return [(low + offset, high + offset) for low, high in numbers]
