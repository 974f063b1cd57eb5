"""Plain terms in the syntax of Rust's regex crate, which llguidance and outlines-core both read."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from structout.backends.spelling import is_verbatim, spelled
from structout.limits import spend
from structout.pattern.charset import CharSet
from structout.pattern.terms import Chars, Concat, Either, Repeat, Term, Words

_MAX_TEXT = 1 << 20
MAX_COUNT = (1 << 31) - 2
_NEEDS_ESCAPE = re.compile(r"[^0-9A-Za-z_\",:@=!%;'`]")
_T = TypeVar("_T")


class TooLarge(Exception):
    """A part of a grammar would cost an engine too much. Something wider must stand in for it."""


def per_term(function: Callable[[Term], _T]) -> Callable[[Term], _T]:
    """Remember each result for as long as its term lives. A result must not refer to its term."""
    results: WeakKeyDictionary[Term, _T] = WeakKeyDictionary()

    @wraps(function)
    def cached(term: Term) -> _T:
        result = results.get(term)
        if result is None:
            spend(4)
            result = results[term] = function(term)
        return result

    return cached


def quantifier(low: int, high: int | None) -> str:
    if max(low, high or 0) > MAX_COUNT:
        raise TooLarge
    if high is None:
        return "*" if low == 0 else "+" if low == 1 else f"{{{low},}}"
    if high == 1:
        return "" if low else "?"
    return f"{{{low}}}" if low == high else f"{{{low},{high}}}"


def escape(text: str) -> str:
    """Nothing that is left means anything in a regex, in a class, in verbose mode or between Lark's slashes."""
    return _NEEDS_ESCAPE.sub(lambda match: f"\\x{{{ord(match[0]):x}}}", text)


@per_term
def regex(term: Term) -> str:
    """The result can be concatenated with another as it is."""
    return _write(term, regex, escape, _class)


@per_term
def spelled_regex(term: Term) -> str:
    """The term's strings as JSON writes them, without the quotes."""
    return _write(term, spelled_regex, spelled_text, lambda members: regex(spelled(members)))


def spelled_text(text: str) -> str:
    if is_verbatim(text):
        return escape(text)
    spend(len(text))
    return "".join(map(_spelled_char, text))


@lru_cache(4096)
def _spelled_char(char: str) -> str:
    return escape(char) if is_verbatim(char) else regex(spelled(CharSet.of(char)))


def _class(members: CharSet) -> str:
    spend(len(members.bounds))
    if len(members) == 1:
        return escape(chr(members.bounds[0]))
    spans = (escape(chr(low)) + ("" if low == high else f"-{escape(chr(high))}") for low, high in members.ranges())
    return f"[{''.join(spans)}]"


def _write(
    term: Term, part: Callable[[Term], str], word: Callable[[str], str], one_of: Callable[[CharSet], str]
) -> str:
    match term:
        case Chars(members):
            return one_of(members)
        case Words((text,)):
            return _joined("", [text], word)
        case Words(texts):
            return f"(?:{_joined('|', texts, word)})"
        case Either(options):
            return f"(?:{_joined('|', options, part)})"
        case Concat(parts):
            return _joined("", parts, part)
        case Repeat(body, low, high):
            return f"(?:{part(body)}){quantifier(low, high)}"
    raise TooLarge  # an intersection or a complement can be written only as its automaton


def _joined(separator: str, items: Iterable[_T], write: Callable[[_T], str]) -> str:
    # Terms share their parts and text cannot, so a small term may stand for a huge text.
    pieces, size = [], 0
    for piece in map(write, items):
        pieces.append(piece)
        size += len(piece) + 1
        spend(1 + len(piece) // 256)
        if size > _MAX_TEXT:
            raise TooLarge
    return separator.join(pieces)
