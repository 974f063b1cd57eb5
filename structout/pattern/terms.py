"""Regular languages over characters, closed under intersection and complement.

Terms are interned, so `is` compares them and they hash in constant time. Build them with the functions at the end of
this file, which simplify enough that a term has finitely many derivatives (Brzozowski, 1964).
"""

from collections.abc import Iterable
from itertools import count
from math import inf
from sys import maxsize
from typing import Any, Final, final
from weakref import WeakValueDictionary

from mypy_extensions import mypyc_attr

from structout.meter import spend
from structout.pattern.charset import ALL_CHARS, CharSet

_serials: Final = count()
_EXACT: Final = 2.0**53


@mypyc_attr(acyclic=True, weakrefs=True)
class Term:
    """A set of strings.

    `min_length` and `max_length` (`inf` if there is none) bound its strings. They are exact if the term is `plain`,
    which means free of `Both`, `Not` and `DfaState`; a plain term other than `NOTHING` is never empty.
    """

    def __init__(self, nullable: bool, plain: bool, min_length: int, max_length: float) -> None:
        self.nullable = nullable
        self.plain = plain
        self.min_length = min_length
        self.max_length = max_length
        self.serial: int = next(_serials)


@final
@mypyc_attr(acyclic=True)
class Chars(Term):
    """One character of a set."""

    __match_args__: Final = ("members",)

    def __init__(self, members: CharSet) -> None:
        super().__init__(False, True, 1, 1.0)
        self.members = members


@final
@mypyc_attr(acyclic=True)
class Words(Term):
    """One of some literal strings, which are sorted."""

    __match_args__: Final = ("texts",)

    def __init__(self, texts: tuple[str, ...]) -> None:
        lengths = [len(text) for text in texts] or [0]
        super().__init__(len(texts) > 0 and not texts[0], True, min(lengths), float(max(lengths)))
        self.texts = texts


@final
@mypyc_attr(acyclic=True)
class Concat(Term):
    __match_args__: Final = ("parts",)

    def __init__(self, parts: tuple[Term, ...]) -> None:
        shortest, longest = sum(part.min_length for part in parts), 0.0
        for part in parts:
            longest += part.max_length
        super().__init__(all(part.nullable for part in parts), all(part.plain for part in parts), shortest, longest)
        self.parts = parts


@final
@mypyc_attr(acyclic=True)
class Either(Term):
    __match_args__: Final = ("options",)

    def __init__(self, options: tuple[Term, ...]) -> None:
        shortest, longest = min(one.min_length for one in options), max(one.max_length for one in options)
        super().__init__(any(one.nullable for one in options), all(one.plain for one in options), shortest, longest)
        self.options = options


@final
@mypyc_attr(acyclic=True)
class Repeat(Term):
    """`body`, from `low` to `high` times; `high` is None if there is no bound."""

    __match_args__: Final = ("body", "low", "high")

    def __init__(self, body: Term, low: int, high: int | None) -> None:
        # No text is as long as `maxsize`, and larger ints overflow where they meet a float.
        longest = inf if high is None or high > maxsize else float(high) * body.max_length
        super().__init__(low == 0, body.plain, low * body.min_length, longest if longest < _EXACT else inf)
        self.body = body
        self.low = low
        self.high = high


@final
@mypyc_attr(acyclic=True)
class Both(Term):
    """The strings that all of `parts` have."""

    __match_args__: Final = ("parts",)

    def __init__(self, parts: tuple[Term, ...]) -> None:
        shortest, longest = max(part.min_length for part in parts), min(part.max_length for part in parts)
        super().__init__(all(part.nullable for part in parts), False, shortest, longest)
        self.parts = parts


@final
@mypyc_attr(acyclic=True)
class Not(Term):
    """The strings that `body` does not have."""

    __match_args__: Final = ("body",)

    def __init__(self, body: Term) -> None:
        super().__init__(not body.nullable, False, int(body.nullable), inf)
        self.body = body


@final
@mypyc_attr(acyclic=True)
class Dfa:
    """A deterministic automaton, each of whose states has a string. An edge leads to a state's number, or to a term."""

    def __init__(self, edges: list[list[tuple[CharSet, int | Term]]], distances: list[int]) -> None:
        self.edges = edges
        self.distances = distances
        """From each state to the end of a string, at least. It is 0 just for those that accept."""


@final
@mypyc_attr(acyclic=True)
class DfaState(Term):
    """The strings that an automaton accepts from one state. Written as a regex, they may take exponential room."""

    def __init__(self, dfa: Dfa, number: int) -> None:
        super().__init__(dfa.distances[number] == 0, False, dfa.distances[number], inf)
        self.dfa = dfa
        self.number = number


_interned: Final[WeakValueDictionary[tuple[Any, ...], Term]] = WeakValueDictionary()


def _intern(kind: Any, *fields: Any) -> Term:
    # There is no lock, so that a fork cannot inherit a held one. A race makes a twin, which only costs a cache miss.
    spend(2)  # Also for a term that exists, so that a count does not depend on what other grammars hold.
    key = (id(kind), *fields)  # The collector would track a tuple with a class in it.
    term = _interned.get(key)
    if term is None:
        term = _interned[key] = kind(*fields)
    return term


def _serial(term: Term) -> int:
    return term.serial


NOTHING: Final = _intern(Words, ())
"""No string at all."""
EMPTY: Final = _intern(Words, ("",))
"""The empty string alone."""
ANY_CHAR: Final = _intern(Chars, ALL_CHARS)
ANYTHING: Final = _intern(Repeat, ANY_CHAR, 0, None)


def chars(members: CharSet) -> Term:
    return _intern(Chars, members) if members.bounds else NOTHING


def literal(text: str) -> Term:
    """`text` must hold no surrogate."""
    return _intern(Words, (text,))


def words(texts: Iterable[str]) -> Term:
    return _intern(Words, tuple(sorted(dict.fromkeys(texts))))


def dfa_state(dfa: Dfa, number: int) -> Term:
    return _intern(DfaState, dfa, number) if dfa.edges[number] else EMPTY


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
    flat: set[Term] = set()
    for option in options:
        if isinstance(option, Either):
            flat.update(option.options)
        else:
            flat.add(option)
    flat.discard(NOTHING)
    if ANYTHING in flat:
        return ANYTHING
    if len(lists := [term for term in flat if isinstance(term, Words)]) > 1:
        spend(sum(len(term.texts) for term in lists) // 4)
        flat = flat.difference(lists) | {words([text for term in lists for text in term.texts])}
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
    flat: set[Term] = set()
    for part in parts:
        if isinstance(part, Both):
            flat.update(part.parts)
        else:
            flat.add(part)
    spend(len(flat))
    flat.discard(ANYTHING)
    if NOTHING in flat or any(isinstance(term, Not) and term.body in flat for term in flat):
        return NOTHING
    if len(flat) < 2:
        return flat.pop() if flat else ANYTHING
    if EMPTY in flat:
        return EMPTY if all(term.nullable for term in flat) else NOTHING
    if exceeds(max(term.min_length for term in flat), min(term.max_length for term in flat)):
        return NOTHING
    return _intern(Both, tuple(sorted(flat, key=_serial)))


def exceeds(length: int, max_length: float) -> bool:
    """`length > max_length`, for a length that may be too large for a float."""
    return max_length != inf and length > int(max_length)


def negate(body: Term) -> Term:
    if body is NOTHING or body is ANYTHING:
        return ANYTHING if body is NOTHING else NOTHING
    return body.body if isinstance(body, Not) else _intern(Not, body)
