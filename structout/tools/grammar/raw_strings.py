"""Strings outside JSON: which of them a style can write so that a parser reads them back, and how."""

from dataclasses import replace

from structout.errors import GrammarError
from structout.memos import memoized, shared
from structout.meter import spend
from structout.pattern.automaton import all_sets, first_sets, matches
from structout.pattern.charset import CharSet
from structout.pattern.parse import parse_whole
from structout.pattern.search import is_live
from structout.pattern.terms import (
    ANY_CHAR,
    ANYTHING,
    NOTHING,
    Both,
    Chars,
    Concat,
    Either,
    Not,
    Repeat,
    Term,
    Words,
    both,
    chars,
    concat,
    either,
    negate,
    repeat,
    words,
)
from structout.schema.form import String
from structout.tools.formats.styles import Quotes

_DIGITS = r"[\d_]"
_LOOKALIKES = {
    "null": "(?i:null)|None",
    "boolean": r"\s*(?i:true|false|1|0)\s*",
    "integer": rf"\s*[+-]?{_DIGITS}+\s*",
    "number": rf"\s*[+-]?(?:{_DIGITS}+\.?{_DIGITS}*|\.{_DIGITS}+)(?:[eE][+-]?{_DIGITS}+)?\s*",
    # Where one of these two is allowed, vLLM takes any JSON at all.
    "object": r"""(?s)\s*(?:\{\s*(?:["'].*)?\}|\[\s*(?:(?:[-\d"'\[{]|(?i:true|false|null|none)).*)?\]|".*")\s*""",
}
_LOOKALIKES["object"] += r"|\s*(?:true|false|null|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)\s*"
_LOOKALIKES["array"] = _LOOKALIKES["object"]
QUOTED = r"""(?s)\s*(?:\\?".*"|'.*')\s*"""
PADDED = r"(?s)[\s\x1c-\x1f\x85].*|.*[\s\x1c-\x1f\x85]"
"""The strings that Python's `strip` changes."""
_NEEDLESS_ESCAPE = r"""\\(?:['"]|u(?:[0-9a-ce-f][0-9a-f]|d[0-7])[0-9a-f]{2})"""
_SPECIAL = "".join(char for char in map(chr, range(256)) if not char.isprintable()) + "\\"
"""The characters that Python escapes, whatever the quotes."""
_ESCAPES = {ord(char): repr(char)[1:-1] for char in _SPECIAL}


@shared
def regex(pattern: str) -> Term:
    return parse_whole(pattern) if pattern else NOTHING


def lookalikes(kinds: frozenset[str]) -> Term:
    """The texts that a parser which expects one of `kinds` may not read as a string."""
    return either(*(regex(_LOOKALIKES[kind]) for kind in kinds if kind != "string"))


def without(shape: String, inside: Term, whole: Term = NOTHING) -> String | None:
    """The strings that hold no text of `inside` and are no text of `whole`; None if there are none."""
    shape = _with_counts_as_lengths(shape)
    term = shape.term
    if isinstance(term, Words):
        spend(len(term.texts) // 4)
        holders = concat(ANYTHING, inside, ANYTHING)
        term = words(text for text in term.texts if not matches(holders, text) and not matches(whole, text))
    elif inside is not NOTHING and _may_hold(term, inside):
        term = both(term, negate(concat(ANYTHING, inside, ANYTHING)), negate(whole))
    else:
        term = both(term, negate(whole))
    return replace(shape, term=term) if is_live(term, shape.min_length, shape.max_length) else None


def _with_counts_as_lengths(shape: String) -> String:
    """Inside an intersection, `.{1,80}` would be another term after each character, and its masks not shared."""
    term = shape.term
    if not (isinstance(term, Repeat) and isinstance(term.body, Chars)):
        return shape
    highs = [high for high in (term.high, shape.max_length) if high is not None]
    return String(repeat(term.body), max(term.low, shape.min_length), min(highs, default=None))


def _may_hold(term: Term, inside: Term) -> bool:
    return bool((CharSet.union(all_sets(term)) & CharSet.union(first_sets(inside))).bounds)


def quoted(shape: String, quotes: Quotes, *, plain: bool = False) -> String | None:
    """The texts that stand for `shape` between `quotes`. With `plain`, only those that stand for themselves."""
    if quotes.escapes and not plain:
        term = _escaped(shape.term, quotes.close)
        if shape.term is ANYTHING and shape.min_length <= 1:
            term = repeat(either(_escaped(ANY_CHAR, quotes.close), regex(_NEEDLESS_ESCAPE)))
        if shape.min_length > 1:  # The upper bound is left to count the characters of escapes, which errs safely.
            term = both(term, repeat(_escaped(ANY_CHAR, quotes.close), shape.min_length))
        return without(String(term, min(shape.min_length, 1), shape.max_length), NOTHING)
    if quotes.escapes:
        return without(shape, chars(CharSet.of(_SPECIAL + quotes.close)))
    endings = [quotes.close + char for char in quotes.before] or [quotes.close]
    return without(shape, either(words(filter(None, endings)), regex(quotes.excludes)))


@memoized
def _escaped(term: Term, quote: str) -> Term:
    """The term's strings as Python writes them. Each has one spelling, so this commutes with `both` and `negate`."""
    spend(2)
    match term:
        case Chars(members):
            return _escaped_chars(members, quote)
        case Words(texts):
            return words(_escaped_text(text, quote) for text in texts)
        case Concat(parts):
            return concat(*(_escaped(part, quote) for part in parts))
        case Either(options):
            return either(*(_escaped(option, quote) for option in options))
        case Repeat(body, low, high):
            return repeat(_escaped(body, quote), low, high)
        case Both(parts):
            return both(*(_escaped(part, quote) for part in parts))
        case Not(body):
            return both(_escaped(ANYTHING, quote), negate(_escaped(body, quote)))
    raise GrammarError("a pattern is too intricate to be written as a string of Python; simplify it")


@shared
def _escaped_chars(members: CharSet, quote: str) -> Term:
    special = _SPECIAL + quote
    escapes = words(_escaped_text(char, quote) for char in special if char in members)
    return either(chars(members - CharSet.of(special)), escapes)


def _escaped_text(text: str, quote: str) -> str:
    return text.translate(_ESCAPES).replace(quote, "\\" + quote)
