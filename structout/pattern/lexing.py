"""Where a lexer ends a terminal, as regular languages.

A lexer's choice depends on the text that follows: `[a-z]+` ends only where no letter comes next. So a terminal is a few
*readings*, each a set of matches with the set of texts that may follow those.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from structout.memos import memoized
from structout.meter import spend
from structout.pattern.automaton import derive, edges, first_sets, follow, partition, per_term
from structout.pattern.charset import ALL_CHARS, CharSet
from structout.pattern.dfa import Automaton, Tail
from structout.pattern.plain import bounded_by
from structout.pattern.search import is_live
from structout.pattern.terms import (
    ANY_CHAR,
    ANYTHING,
    EMPTY,
    NOTHING,
    Chars,
    Concat,
    Either,
    Repeat,
    Term,
    Words,
    both,
    chars,
    concat,
    either,
    negate,
    repeat,
)
from structout.pattern.tree import Neighbour

_SOMETHING = repeat(ANY_CHAR, 1)


class Reading(NamedTuple):
    """The strings of `term`, where all the rest of the text is one of `ahead`, and `behind` holds at their start."""

    term: Term
    ahead: Term = ANYTHING
    behind: Neighbour | None = None


@per_term
def first_chars(term: Term) -> CharSet:
    """At least those with which its strings start."""
    sets = first_sets(term) if term.plain else [members for members, rest in edges(term) if is_live(rest)]
    return next(iter(sets)) if len(sets) == 1 else CharSet.union(sets)


@memoized
def not_before(members: CharSet) -> Term:
    """The texts that do not start with one of `members`."""
    return either(EMPTY, concat(chars(~members), ANYTHING)) if members else ANYTHING


@per_term
def canonical(ahead: Term) -> Term:
    """The same texts; as one and the same term for all that the first character decides."""
    if ahead is ANYTHING or any(rest is not ANYTHING and is_live(rest) for _, rest in edges(ahead)):
        return ahead
    members = first_chars(ahead)
    return not_before(~members) if ahead.nullable else concat(chars(members), ANYTHING)


@per_term
def is_prefix_free(term: Term) -> bool:
    """Whether it is plain to see that none of its strings starts with another. A lexer then has no choice to make."""
    spend(2)
    match term:
        case _ if term.min_length == term.max_length:
            return True
        case Words(texts):
            spend(len(texts) // 4)
            return not any(longer.startswith(text) for text, longer in pairwise(texts))
        case Either(options) if not term.nullable and all(map(is_prefix_free, options)):
            return sum(len(first_chars(option)) for option in options) == len(first_chars(term))
        case Repeat(body, low, high):
            return low == high and is_prefix_free(body)
        case Concat(parts):
            return is_prefix_free(parts[-1]) and all(map(_ends_before, parts, parts[1:]))
    return False


def _ends_before(part: Term, following: Term) -> bool:
    if isinstance(part, Repeat) and part.low != part.high:
        is_told_apart = not following.nullable and first_chars(part).isdisjoint(first_chars(following))
        return is_told_apart and is_prefix_free(part.body)
    return is_prefix_free(part)


def matches_before(term: Term, ahead: Term) -> tuple[Reading, ...]:
    """The strings of `term` with which a text of `ahead` can start, by what is left of `ahead` after them.

    The empty string may be among them, but only if `ahead` is `ANYTHING`.
    """
    if ahead is ANYTHING or (not term.nullable and first_chars(term).isdisjoint(_undecided(ahead))):
        return (Reading(term),)
    if all(rest is ANYTHING for _, rest in edges(ahead)):
        narrower = bounded_by(term, ~_undecided(ahead), 0)
        return (Reading(narrower),) if is_live(narrower) else ()

    def step(state: tuple[Term, Term, bool]) -> tuple[Term | None, Iterator[tuple[CharSet, object]]]:
        text, rest, has_begun = state
        label = canonical(rest) if text.nullable and has_begun else None
        return label, (
            (members, Tail(after) if left is ANYTHING else (after, left, True))
            for members, (after, left) in moves_together(text, rest)
            if is_live(after) and is_live(left)
        )

    automaton = Automaton((term, ahead, False), step, ANYTHING)  # type: ignore[arg-type]
    return tuple(Reading(automaton.language(label), label) for label in automaton.labels())


@per_term
def _undecided(ahead: Term) -> CharSet:
    """The first characters after which not just anything may follow."""
    return ~CharSet.union([members for members, rest in edges(ahead) if rest is ANYTHING])


def moves_together(*terms: Term) -> Iterator[tuple[CharSet, tuple[Term, ...]]]:
    """The `edges` of several terms at once, for the characters that the first one takes."""
    classes = partition(frozenset().union(*map(first_sets, terms)))
    spend(len(classes) * len(terms))
    for char, members in classes:
        if derive(terms[0], char) is not NOTHING:
            yield members, tuple([derive(term, char) for term in terms])


@memoized
def greedy(term: Term, rivals: Term = NOTHING, followers: CharSet = ALL_CHARS) -> tuple[Reading, ...]:
    """The readings under a lexer that goes on for as long as `term` or `rivals` can, and never backs up.

    Only `followers` can come next, so the readings need not tell other characters apart.
    """
    if isinstance(term, Words) and len(term.texts) == 1:
        return (Reading(term, not_before(first_chars(follow(rivals, term.texts[0])) & followers)),)
    if rivals is NOTHING and (readings := _greedy_run(term)) is not None:
        return readings

    def step(state: tuple[Term, ...]) -> tuple[CharSet | None, Iterator[tuple[CharSet, tuple[Term, ...]]]]:
        onward = (first_chars(state[0]) | first_chars(state[1])) & followers if state[0].nullable else None
        return onward, moves_together(*state)

    start: tuple[Term, ...] = (term, rivals)
    automaton = Automaton(start, step)
    labels = automaton.labels()
    return tuple(Reading(automaton.language(label) if labels[1:] else term, not_before(label)) for label in labels)


def _greedy_run(term: Term) -> tuple[Reading, ...] | None:
    """For the usual terminals, such as `[a-z]\\w{0,63}`, with no need to go through their states."""
    if is_prefix_free(term):
        return (Reading(term),)
    *parts, last = term.parts if isinstance(term, Concat) else (term,)
    if not (isinstance(last, Repeat) and isinstance(last.body, Chars) and is_prefix_free(head := concat(*parts))):
        return None
    body, low, high = last.body, last.low, last.high
    readings = [Reading(concat(head, repeat(body, low, high and high - 1)), not_before(last.body.members))]
    return tuple(readings if high is None else [*readings, Reading(concat(head, repeat(body, high, high)))])


def cut_short(term: Term, lazy: Term, is_lazy: bool) -> Term:
    """The strings of `term` that a lexer gets to, if it stops at the first match of `lazy`."""
    earlier = concat(both(lazy, _SOMETHING) if lazy.nullable else lazy, _SOMETHING if is_lazy else ANYTHING)
    return both(term, negate(earlier)) if is_live(both(term, earlier)) else term
