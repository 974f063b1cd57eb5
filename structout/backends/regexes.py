"""Plain terms in the syntax of Rust's regex crate, which llguidance and outlines-core both read."""

import re
from collections.abc import Iterable

from structout.meter import TooLarge, spend
from structout.pattern.automaton import per_term
from structout.pattern.charset import CharSet
from structout.pattern.terms import Chars, Concat, Either, Repeat, Term, Words

_MAX_TEXT = 1 << 20
_MAX_OPTIONAL_PARTS = 256
MAX_COUNT = (1 << 31) - 2
_NEEDS_ESCAPE = re.compile(r"[^0-9A-Za-z_\",:@=!%;'`<>]")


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
    match term:
        case Chars(members):
            return _class(members)
        case Words((text,)):
            return _joined("", [escape(text)])
        case Words(texts):
            return f"({_joined('|', map(escape, texts))})"
        case Either(options):
            return f"({_joined('|', map(regex, options))})"
        case Concat(parts):
            check_parts(term)
            return _joined("", map(regex, parts))
        case Repeat(body, low, high):
            return (regex(body) if isinstance(body, Chars | Either) else f"({regex(body)})") + quantifier(low, high)
    raise TooLarge  # An intersection or a complement could be written only as its automaton.


def _class(members: CharSet) -> str:
    spend(len(members.bounds))
    spans = (escape(chr(low)) + ("" if low == high else f"-{escape(chr(high))}") for low, high in members.ranges())
    return f"[{''.join(spans)}]"


def _joined(separator: str, texts: Iterable[str]) -> str:
    # Terms share their parts and text cannot, so a small term may stand for a huge text.
    pieces, size = [], 0
    for text in texts:
        pieces.append(text)
        size += len(text) + 1
        spend(1 + len(text) // 256)
        if size > _MAX_TEXT:
            raise TooLarge
    return separator.join(pieces)
