"""The named sets of the regex dialect: escapes, POSIX classes, Unicode properties, and the cases of a letter."""

import re
import string
from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from structout.memos import shared
from structout.meter import spend
from structout.pattern.charset import CharSet

if TYPE_CHECKING:
    import regex

DIGIT = CharSet.of(string.digits)
WORD = CharSet.of(string.ascii_letters + string.digits + "_")
LINE_END = CharSet.of("\n\r\u2028\u2029")
ASCII_SPACE = CharSet.of(" \t\n\v\f\r")
SPACE = (
    ASCII_SPACE | LINE_END | CharSet.of("\xa0\u1680\u202f\u205f\u3000\ufeff") | CharSet.of_ranges([(0x2000, 0x200A)])
)

POSIX = {
    "alnum": CharSet.of(string.ascii_letters + string.digits),
    "alpha": CharSet.of(string.ascii_letters),
    "ascii": CharSet.of_ranges([(0, 0x7F)]),
    "blank": CharSet.of(" \t"),
    "cntrl": CharSet.of_ranges([(0, 0x1F), (0x7F, 0x7F)]),
    "digit": DIGIT,
    "graph": CharSet.of_ranges([(0x21, 0x7E)]),
    "lower": CharSet.of(string.ascii_lowercase),
    "print": CharSet.of_ranges([(0x20, 0x7E)]),
    "punct": CharSet.of(string.punctuation),
    "space": ASCII_SPACE,
    "upper": CharSet.of(string.ascii_uppercase),
    "word": WORD,
    "xdigit": CharSet.of(string.hexdigits),
}

LAST_CASED = 0x1F000
_STEPS_TO_SCAN_UNICODE = 10_000


@shared
def unicode_property(name: str) -> CharSet | None:
    """The characters of `\\p{name}`, or None if there is no such property."""
    import regex

    if not re.fullmatch(r"[\w &=:.-]{1,80}", name, re.ASCII):
        return None
    try:
        runs = regex.compile(rf"\p{{{name}}}+")
    except (regex.error, ValueError, OverflowError):  # it reads a name such as "inf" as a number
        return None
    return matched_by(runs)


def matched_by(runs: "re.Pattern[str] | regex.Pattern[str]") -> CharSet:
    """The characters of a pattern such as `\\w+`."""
    spend(_STEPS_TO_SCAN_UNICODE)
    return CharSet.of_ranges((run.start(), run.end() - 1) for run in runs.finditer(characters()))


def characters(first: int = 0, last: int = 0x10FFFF) -> str:
    """All code points from one to another, surrogates included."""
    return np.arange(first, last + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@shared
def in_any_case(members: CharSet, ascii_only: bool) -> CharSet:
    """`members`, and all that simple case folding makes equal to one of them."""
    cases = _cases(0x80 if ascii_only else LAST_CASED)
    few = len(members) < len(cases)
    spend(min(len(members), len(cases)))
    letters = members if few else filter(members.__contains__, cases)
    return members | CharSet.of("".join(cases.get(letter, "") for letter in letters))


@cache
def cased_letters() -> str:
    """All that have another case, or are one."""
    blocks = (characters(start, start + 255) for start in range(0, LAST_CASED, 256))
    return "".join(filter(_has_case, "".join(filter(_has_case, blocks))))


def _has_case(text: str) -> bool:
    return text.lower() != text or text.upper() != text


@cache
def _cases(end: int) -> dict[str, str]:
    """Each letter below `end` that has another case, with all of its cases."""
    groups: dict[str, str] = defaultdict(str)
    for char in cased_letters():
        if ord(char) < end:
            groups[char.casefold()] += char
    return {char: group for group in groups.values() if len(group) > 1 for char in group}
