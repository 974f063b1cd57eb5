"""How the characters of a JSON string may be written. `schema.form.String` is the specification."""

from collections import defaultdict
from collections.abc import Sequence

from structout.memos import shared
from structout.meter import spend
from structout.pattern.charset import CharSet
from structout.pattern.terms import EMPTY, Term, chars, concat, either, literal

_Ranges = Sequence[tuple[int, int]]

_PRINTABLE = CharSet.of_ranges([(0x20, 0x7E)])
_NEVER_RAW = CharSet.of_ranges([(0, 0x1F)]) | CharSet.of('"\\')
_SHORT_ESCAPES = {'"': '"', "\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}


@shared
def raw(members: CharSet) -> CharSet:
    return members - _NEVER_RAW


@shared
def escapes(members: CharSet, needless: bool = False) -> Term:
    """What may follow a backslash. With `needless`, printable ASCII has escapes too."""
    spend(len(members.bounds))
    letters = "".join(letter for char, letter in _SHORT_ESCAPES.items() if char in members)
    coded = list((members if needless else members - _PRINTABLE).ranges())
    basic = [(low, min(high, 0xFFFF)) for low, high in coded if low <= 0xFFFF]
    astral = [(max(low - 0x10000, 0), high - 0x10000) for low, high in coded if high > 0xFFFF]
    pairs = [
        concat(_hex(_shifted(highs, 0xD800)), literal("\\u"), _hex(_shifted(lows, 0xDC00)))
        for lows, highs in _by_remainder(astral, 0x400).items()
    ]
    short = chars(CharSet.of(letters + "/" if needless else letters))
    return either(short, concat(literal("u"), either(_hex(basic), *pairs)))


@shared
def spelled(members: CharSet, needless: bool = False) -> Term:
    """One character of `members`, in any of its spellings."""
    return either(chars(raw(members)), concat(literal("\\"), escapes(members, needless)))


def _hex(numbers: _Ranges, width: int = 4) -> Term:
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
