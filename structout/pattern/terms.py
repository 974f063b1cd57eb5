"""Regular languages over characters, closed under intersection and complement.

Terms are interned, so `is` compares them and they hash in constant time. Build them with the functions at the end of
this file, which simplify enough that a term has finitely many derivatives (Brzozowski, 1964).
"""

from collections.abc import Iterable
from itertools import count
from math import inf
from operator import attrgetter
from sys import maxsize
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from structout.meter import spend
from structout.pattern.charset import ALL_CHARS, CharSet


class Term:
    """A set of strings.

    `min_length` and `max_length` (`inf` if there is none) bound its strings. They are exact if the term is `plain`,
    which means free of `Both` and `Not`; a plain term other than `NOTHING` is never empty.
    """

    __slots__ = ("__weakref__", "max_length", "min_length", "nullable", "plain", "serial")
    nullable: bool
    plain: bool
    min_length: int
    max_length: float
    serial: int


class Chars(Term):
    """One character of a set."""

    __slots__ = __match_args__ = ("members",)

    def __init__(self, members: CharSet) -> None:
        self.members = members
        self.nullable, self.plain, self.min_length, self.max_length = False, True, 1, 1


class Words(Term):
    """One of some literal strings, which are sorted."""

    __slots__ = __match_args__ = ("texts",)

    def __init__(self, texts: tuple[str, ...]) -> None:
        self.texts = texts
        self.nullable, self.plain = texts[:1] == ("",), True
        self.min_length, self.max_length = min(map(len, texts), default=0), max(map(len, texts), default=0)


class Concat(Term):
    __slots__ = __match_args__ = ("parts",)

    def __init__(self, parts: tuple[Term, ...]) -> None:
        self.parts = parts
        self.nullable, self.plain = all(map(_nullable, parts)), all(map(_plain, parts))
        self.min_length, self.max_length = sum(map(_min_length, parts)), sum(map(_max_length, parts))


class Either(Term):
    __slots__ = __match_args__ = ("options",)

    def __init__(self, options: tuple[Term, ...]) -> None:
        self.options = options
        self.nullable, self.plain = any(map(_nullable, options)), all(map(_plain, options))
        self.min_length, self.max_length = min(map(_min_length, options)), max(map(_max_length, options))


class Repeat(Term):
    """`body`, from `low` to `high` times; `high` is None if there is no bound."""

    __slots__ = __match_args__ = ("body", "low", "high")

    def __init__(self, body: Term, low: int, high: int | None) -> None:
        self.body, self.low, self.high = body, low, high
        self.nullable, self.plain = low == 0, body.plain
        self.min_length = low * body.min_length
        # No text is as long as `maxsize`, and larger ints overflow where they meet `inf`.
        self.max_length = inf if high is None or high > maxsize / (body.max_length or 1) else high * body.max_length


class Both(Term):
    """The strings that all of `parts` have."""

    __slots__ = __match_args__ = ("parts",)

    def __init__(self, parts: tuple[Term, ...]) -> None:
        self.parts = parts
        self.nullable, self.plain = all(map(_nullable, parts)), False
        self.min_length, self.max_length = max(map(_min_length, parts)), min(map(_max_length, parts))


class Not(Term):
    """The strings that `body` does not have."""

    __slots__ = __match_args__ = ("body",)

    def __init__(self, body: Term) -> None:
        self.body = body
        self.nullable, self.plain, self.min_length, self.max_length = not body.nullable, False, int(body.nullable), inf


_nullable, _plain, _serial = attrgetter("nullable"), attrgetter("plain"), attrgetter("serial")
_min_length, _max_length = attrgetter("min_length"), attrgetter("max_length")

_T = TypeVar("_T", bound=Term)
_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_serials = count()


def _intern(kind: type[_T], *fields: Any) -> _T:
    # There is no lock, so that a fork cannot inherit a held one. A race makes a twin, which only costs a cache miss.
    key = (kind, *fields)
    term: _T | None = _interned.get(key)
    if term is None:
        spend(3)
        term = kind(*fields)
        term.serial = next(_serials)
        _interned[key] = term
    return term


NOTHING: Term = _intern(Words, ())
"""No string at all."""
EMPTY: Term = _intern(Words, ("",))
"""The empty string alone."""
ANY_CHAR: Term = _intern(Chars, ALL_CHARS)
ANYTHING: Term = _intern(Repeat, ANY_CHAR, 0, None)


def chars(members: CharSet) -> Term:
    return _intern(Chars, members) if members.bounds else NOTHING


def literal(text: str) -> Term:
    """`text` must hold no surrogate."""
    return _intern(Words, (text,))


def words(texts: Iterable[str]) -> Term:
    return _intern(Words, tuple(sorted(dict.fromkeys(texts))))


def concat(*parts: Term) -> Term:
    flat: list[Term] = []
    for part in parts:
        if isinstance(part, Concat):
            flat += part.parts
        elif part is NOTHING:
            return NOTHING
        elif part is not EMPTY:
            flat.append(part)
    if len(flat) < 2:
        return flat[0] if flat else EMPTY
    spend(len(flat) // 4)
    if ANYTHING in flat:
        flat = _absorb_into_anything(flat)
    return _intern(Concat, tuple(flat)) if len(flat) > 1 else flat[0]


def _absorb_into_anything(parts: list[Term]) -> list[Term]:
    """What is optional beside `ANYTHING` adds nothing, so an unanchored search is over as soon as it has matched."""
    kept: list[Term] = []
    for part in parts:
        if part is ANYTHING:
            while kept and kept[-1].nullable:
                kept.pop()
        if not (part.nullable and kept and kept[-1] is ANYTHING):
            kept.append(part)
    return kept


def either(*options: Term) -> Term:
    flat = {term for option in options for term in (option.options if isinstance(option, Either) else (option,))}
    flat.discard(NOTHING)
    if ANYTHING in flat:
        return ANYTHING
    if len(lists := [term for term in flat if isinstance(term, Words)]) > 1:
        spend(sum(len(term.texts) for term in lists) // 4)
        flat = flat.difference(lists) | {words(text for term in lists for text in term.texts)}
    if len(flat) < 2:
        return flat.pop() if flat else NOTHING
    spend(len(flat))
    return _intern(Either, tuple(sorted(flat, key=_serial)))


def repeat(body: Term, low: int = 0, high: int | None = None) -> Term:
    if high is not None and high < low:
        return NOTHING
    if body is NOTHING:
        return NOTHING if low else EMPTY
    if high == 0 or body is EMPTY:
        return EMPTY
    if body.nullable:
        low = 0
    if high == 1 and (low == 1 or body.nullable):
        return body
    if isinstance(body, Repeat) and _counts_without_gaps(body, low, high):
        # Nested counts have a derivative for each way to share the text out among them; one count has one.
        return repeat(body.body, low * body.low, None if high is None or body.high is None else high * body.high)
    return _intern(Repeat, body, low, high)


def _counts_without_gaps(inner: Repeat, low: int, high: int | None) -> bool:
    if low == high or inner.low <= 1:
        return True
    return low > 0 and (inner.high is None or (low + 1) * inner.low <= low * inner.high + 1)


def optional(body: Term) -> Term:
    return repeat(body, 0, 1)


def both(*parts: Term) -> Term:
    flat = {term for part in parts for term in (part.parts if isinstance(part, Both) else (part,))}
    spend(len(flat))
    flat.discard(ANYTHING)
    if NOTHING in flat or any(isinstance(term, Not) and term.body in flat for term in flat):
        return NOTHING
    if len(flat) < 2:
        return flat.pop() if flat else ANYTHING
    if EMPTY in flat:
        return EMPTY if all(map(_nullable, flat)) else NOTHING
    if max(map(_min_length, flat)) > min(map(_max_length, flat)):
        return NOTHING
    return _intern(Both, tuple(sorted(flat, key=_serial)))


def negate(body: Term) -> Term:
    if body is NOTHING or body is ANYTHING:
        return ANYTHING if body is NOTHING else NOTHING
    return body.body if isinstance(body, Not) else _intern(Not, body)
