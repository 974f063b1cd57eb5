"""A term as a lazy automaton: its states are its derivatives."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from heapq import heappop, heappush
from itertools import count, islice, pairwise, takewhile
from math import inf

from structout.limits import current_meter, spend
from structout.pattern.charset import ALL_CHARS, CharSet, plainness
from structout.pattern.terms import (
    ANYTHING,
    EMPTY,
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
    concat,
    either,
    negate,
    repeat,
    words,
)

_CACHED = 1 << 14


def follow(term: Term, text: str) -> Term:
    """What may come after `text`. The result may be empty without being `NOTHING`: ask `is_live`."""
    if isinstance(term, Words):
        return _follow_words(term, text)
    for char in text:
        if term is ANYTHING or term is NOTHING:
            break
        term = derive(term, char)
    return term


def matches(term: Term, text: str) -> bool:
    return follow(term, text).nullable


def starting_with(texts: tuple[str, ...], prefix: str) -> Iterator[str]:
    """Those of the sorted `texts` that start with `prefix`."""
    later = map(texts.__getitem__, range(bisect_left(texts, prefix), len(texts)))
    return takewhile(lambda text: text.startswith(prefix), later)


def _follow_words(term: Words, prefix: str) -> Term:
    rests = [text[len(prefix) :] for text in starting_with(term.texts, prefix)]
    spend(len(rests) // 4)
    return words(rests)


@lru_cache(2 * _CACHED)
def derive(term: Term, char: str) -> Term:
    spend(2)
    match term:
        case Chars(members):
            return EMPTY if char in members else NOTHING
        case Words():
            return _follow_words(term, char)
        case Concat(parts):
            return either(*(concat(derive(part, char), *parts[i + 1 :]) for i, part in enumerate(_leading(parts))))
        case Either(options):
            return either(*(derive(option, char) for option in options))
        case Repeat(body, low, high):
            return concat(derive(body, char), repeat(body, max(low - 1, 0), None if high is None else high - 1))
        case Both(parts):
            return both(*(derive(part, char) for part in parts))
        case Not(body):
            return negate(derive(body, char))
    raise TypeError(term)


def _leading(parts: tuple[Term, ...]) -> Iterator[Term]:
    """The parts that the first character may belong to."""
    for part in parts:
        yield part
        if not part.nullable:
            break


@lru_cache(_CACHED)
def _first_sets(term: Term) -> frozenset[CharSet]:
    """The sets whose membership decides the derivative."""
    match term:
        case Chars(members):
            return frozenset([members])
        case Words(texts):
            return frozenset(map(CharSet.of, {text[0] for text in texts if text}))
        case Concat(parts):
            return frozenset().union(*map(_first_sets, _leading(parts)))
        case Either(parts) | Both(parts):
            return frozenset().union(*map(_first_sets, parts))
        case Repeat(body) | Not(body):
            return _first_sets(body)
    raise TypeError(term)


@lru_cache(_CACHED // 8)
def alphabet(sets: frozenset[CharSet]) -> tuple[tuple[str, CharSet], ...]:
    """All characters, in classes that none of `sets` tells apart, each with its plainest member; plainest first."""
    flips: dict[int, int] = dict.fromkeys(ALL_CHARS.bounds, 0)
    for bit, members in enumerate(sets):
        for bound in members.bounds:
            flips[bound] = flips.get(bound, 0) ^ 1 << bit
    spend(3 * len(flips))
    classes = defaultdict(list)
    inside = 0
    for low, end in pairwise(sorted(flips)):
        inside ^= flips[low]
        classes[inside].append((low, end - 1))
    named = [(next(iter(members)), members) for members in map(CharSet.of_ranges, classes.values()) if members]
    return tuple(sorted(named, key=lambda pair: plainness(pair[0])))


@lru_cache(_CACHED)
def edges(term: Term) -> tuple[tuple[CharSet, Term], ...]:
    """Disjoint sets of first characters, each with what may follow it (never `NOTHING`); the plainest set first."""
    targets: dict[Term, CharSet] = {}
    for char, members in alphabet(_first_sets(term)):
        if (target := derive(term, char)) is not NOTHING:
            targets[target] = targets[target] | members if target in targets else members
    spend(3 * len(targets))
    return tuple((members, target) for target, members in targets.items())


def is_live(term: Term, low: int = 0, high: int | None = None) -> bool:
    """Whether the term has a string whose length is from `low` to `high`."""
    if term is NOTHING or low > term.max_length or (high is not None and max(low, term.min_length) > high):
        return False
    if term.plain and (term is ANYTHING or low <= term.min_length or high is None or term.max_length <= high):
        return True
    return (term.nullable and low <= 0) or shortest(term, max(low, 0), high) is not None


@lru_cache(_CACHED)
def shortest(term: Term, low: int = 0, high: int | None = None) -> str | None:
    """A shortest string of the term whose length is from `low` to `high`, by A* search."""
    meter = current_meter()
    ceiling = inf if high is None else high
    order = count()
    # Ties go to the longer path, so that the search of a plain term walks straight to its end.
    queue = [(max(low, term.min_length), 0, next(order), term, "")]
    visited: dict[tuple[Term, int], int] = {}
    while queue:
        estimate, _, _, state, text = heappop(queue)
        missing = max(low - len(text), 0)
        if estimate > ceiling:
            break
        if state is ANYTHING or (state.nullable and not missing):
            meter.spend(missing // 16)
            return text + "a" * missing
        if visited.get((state, missing), inf) <= len(text):
            continue
        visited[state, missing] = len(text)
        for members, target in edges(state):
            meter.spend(3 + len(text) // 256)
            if (length := len(text) + 1) + target.max_length >= low:
                entry = (max(low, length + target.min_length), -length, next(order), target, text + next(iter(members)))
                heappush(queue, entry)
    return None


def strings(term: Term, low: int = 0, high: int | None = None) -> Iterator[str]:
    """Every string of the term whose length is from `low` to `high`, each once, lazily."""
    meter = current_meter()

    def extensions(text: str, state: Term) -> Iterator[tuple[str, Term]]:
        length = len(text) + 1
        for members, target in edges(state):
            if is_live(target, low - length, None if high is None else high - length):
                yield from ((text + char, target) for char in members)

    # Breadth first among the prefixes, each finished in the shortest way: every step then ends in a string.
    found: set[str] = set()
    levels: list[Iterator[tuple[str, Term]]] = [iter([("", term)] if is_live(term, low, high) else [])]
    for level in levels:
        for text, state in level:
            meter.spend(5)
            rest = shortest(state, max(low - len(text), 0), None if high is None else high - len(text))
            if rest is not None and text + rest not in found:
                found.add(text + rest)
                yield text + rest
            levels.append(extensions(text, state))


def reachable(term: Term) -> Iterator[Term]:
    """The term and all of its derivatives, lazily."""
    states, known = [term], {term}
    for state in states:
        yield state
        fresh = [target for _, target in edges(state) if target not in known]
        known.update(fresh)
        states += fresh


@lru_cache(_CACHED // 8)
def never_runs_out(term: Term) -> bool:
    """Whether every prefix of a string of the term can be finished in endless ways. When unsure, False."""
    if term.max_length < inf:
        return False
    states = list(islice(reachable(term), 257))
    return len(states) <= 256 and all(is_live(state, 1) for state in states if is_live(state))
