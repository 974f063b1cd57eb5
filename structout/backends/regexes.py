"""Plain terms in the syntax of Rust's regex crate, which llguidance and outlines-core both read."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from structout.backends.spelling import spelled
from structout.core.positions.encoding import is_verbatim
from structout.memos import shared
from structout.meter import TooLarge, spend
from structout.pattern.automaton import per_term
from structout.pattern.charset import CharSet
from structout.pattern.terms import Chars, Concat, Either, Repeat, Term, Words

_MAX_TEXT = 1 << 20
_MAX_OPTIONAL_PARTS = 256
MAX_COUNT = (1 << 31) - 2
_NEEDS_ESCAPE = re.compile(r"[^0-9A-Za-z_\",:@=!%;'`<>]")
_ATOM = re.compile(r"[^\\]|\\[^x]|\\x\{\w+\}|\[(?:\\.|[^\\\]])*\]")
_T = TypeVar("_T")


def quantifier(low: int, high: int | None) -> str:
    if max(low, high or 0) > MAX_COUNT:
        raise TooLarge
    if high is None:
        return "*" if low == 0 else "+" if low == 1 else f"{{{low},}}"
    if high == 1:
        return "" if low else "?"
    return f"{{{low}}}" if low == high else f"{{{low},{high}}}"


def check_parts(term: Term) -> None:
    """An engine's work grows with the square of the number of optional parts."""
    if isinstance(term, Concat) and sum(part.nullable for part in term.parts) > _MAX_OPTIONAL_PARTS:
        raise TooLarge


def escape(text: str) -> str:
    """Nothing that is left means anything in a regex, in a class, in verbose mode or between Lark's slashes."""
    return _NEEDS_ESCAPE.sub(_escaped, text)


def _escaped(match: re.Match[str]) -> str:
    return "\\" + match[0] if match[0] in "\\.+*?()|[]{}^$#&-~" else f"\\x{{{ord(match[0]):x}}}"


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


@shared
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
            return f"({_joined('|', texts, word)})"
        case Either(options):
            return f"({_joined('|', options, part)})"
        case Concat(parts):
            check_parts(term)
            return _joined("", parts, part)
        case Repeat(body, low, high):
            text = part(body)
            is_atom = isinstance(body, Either) or _ATOM.fullmatch(text)
            return (text if is_atom else f"({text})") + quantifier(low, high)
    raise TooLarge  # an intersection or a complement could be written only as its automaton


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
