"""A term as a lazy automaton: its states are its derivatives."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import count, islice, pairwise
from math import inf
from typing import Any, Final, TypeVar, cast

from mypy_extensions import i64

from structout.memos import new_number, owner, shared, work_for
from structout.meter import current_meter, spend
from structout.pattern.charset import ALL_CHARS, CharSet, plainness
from structout.pattern.terms import (
    ANYTHING,
    EMPTY,
    NOTHING,
    Both,
    Chars,
    Concat,
    DfaState,
    Either,
    Flattened,
    Not,
    Quoted,
    Repeat,
    Term,
    Words,
    both,
    concat,
    dfa_state,
    either,
    exceeds,
    leaf_for,
    negate,
    parts_of,
    quoted,
    repeat,
    words,
)

_PUMP_FROM: Final = 256
_FEW_SEARCHES: Final = 3
_ENDLESS: Final = 1 << 61
_FLAT_FROM: Final = 40
_LONGEST_KEPT: Final = 4096
# A fact about a term is kept under its digest, with one of these bits flipped. A derivative flips a character's too.
_DERIVATIVE: Final = 1 << 21
_FIRST_SETS: Final = 1 << 22
_F = TypeVar("_F", bound=Callable[..., Any])


def per_term(function: _F) -> _F:
    """As `memoized`, for a function of one term and plain values. All grammars share the results for a common term."""
    number: i64 = new_number()

    def remembered(*arguments: Any) -> Any:
        term: Term = arguments[0]
        code = term.digest ^ number
        return owner(term.is_common).recall(code if len(arguments) == 1 else (code, arguments[1:]), function, arguments)

    return cast(_F, remembered)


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
    for index in range(bisect_left(texts, prefix), len(texts)):
        if not texts[index].startswith(prefix):
            break
        yield texts[index]


def _follow_words(term: Words, prefix: str) -> Term:
    rests = [text[len(prefix) :] for text in starting_with(term.texts, prefix)]
    spend(len(rests) // 4 + sum(map(len, rests)) // 64)
    return words(rests)


def derive(term: Term, char: str) -> Term:
    """What may come after a character. It is `per_term` by hand, which spares each step of a walk a tuple."""
    memos, key = owner(term.is_common), term.digest ^ _DERIVATIVE ^ ord(char)
    derivative: Term | None = memos.by_digest.get(key)
    if derivative is None:
        outer = work_for(memos)
        try:
            derivative = _derivative(term, char)
        finally:
            work_for(outer)
        memos.add(key, derivative, 0)
    return derivative


def _derivative(term: Term, char: str) -> Term:
    spend(2)
    match term:
        case Chars(members):
            return EMPTY if char in members else NOTHING
        case Words():
            return _follow_words(term, char)
        case Concat(parts):
            options: list[Term] = []
            rests = {NOTHING}
            for i, part in enumerate(_leading(parts)):
                # Where an earlier part has left the same, and this one is optional, that option covers this one.
                if (rest := derive(part, char)) not in rests or (rest is not NOTHING and not part.nullable):
                    options.append(_followed_by(rest, parts[i + 1 :]))
                    rests.add(rest)
            spend(i // 4)
            return _widest(options)
        case Either(parts):
            spend(len(parts) // 4)
            return _widest([derive(part, char) for part in parts])
        case Repeat(body, low, high):
            if (rest := derive(body, char)) is NOTHING:
                return NOTHING
            return _followed_by(rest, (repeat(body, max(low - 1, 0), high and high - 1),))
        case Both(parts):
            spend(len(parts) // 2)
            return both(*[derive(part, char) for part in parts])
        case Not(body):
            return negate(derive(body, char))
        case DfaState():
            for members, target in term.dfa.edges[term.number]:
                if char in members:
                    return target if isinstance(target, Term) else dfa_state(term.dfa, target)
            return NOTHING
        case Flattened():
            return next((target for members, target in term.edges if char in members), NOTHING)
        case Quoted():
            first, last = term.next_chars.find(char), term.next_chars.rfind(char)
            places = [] if first < 0 else [int(term.places[at]) + 1 for at in range(first, last + 1)]
            return quoted(term.source, places)
    raise TypeError(term)


def _followed_by(rest: Term, parts: tuple[Term, ...]) -> Term:
    """A deep union is multiplied out (Antimirov, 1996), so that a derivative is hardly deeper than its term."""
    if isinstance(rest, Either) and rest.depth >= _FLAT_FROM // 2:
        return either(*[concat(option, *parts) for option in rest.options])
    return concat(rest, *parts)


def _widest(options: list[Term]) -> Term:
    """The union, less each option that is another but for narrower counts.

    Otherwise a state of `(\\w+ ?){1,500}` would hold an option for each number of rounds that the text allows.
    """
    if len(options) == 1:
        return options[0]
    union = either(*options)
    if not isinstance(union, Either):
        return union
    spend(sum(len(_parts(option)) for option in union.options) // 4)
    alike: dict[tuple[Term, ...], list[Term]] = defaultdict(list)
    for option in union.options:
        alike[tuple([part.body if isinstance(part, Repeat) else part for part in _parts(option)])].append(option)
    if len(alike) == len(union.options):
        return union
    kept: list[Term] = []
    for shape, group in alike.items():
        spend(len(group) * (2 + len(shape)))
        # If one option covers all the others, it is this one.
        widest = max(group, key=lambda option: [(-low, high) for low, high in _counts(option)])
        kept += [option for option in group if option is widest or not _covers(widest, option)]
    return either(*kept)


def _parts(term: Term) -> tuple[Term, ...]:
    return term.parts if isinstance(term, Concat) else (term,)


def _counts(term: Term) -> list[tuple[int, int]]:
    return [
        (part.low, min(part.high or _ENDLESS, _ENDLESS)) if isinstance(part, Repeat) else (1, 1)
        for part in _parts(term)
    ]


def _covers(wide: Term, narrow: Term) -> bool:
    return all(
        outer[0] <= inner[0] and inner[1] <= outer[1]
        for outer, inner in zip(_counts(wide), _counts(narrow), strict=True)
    )


def _leading(parts: tuple[Term, ...]) -> Iterator[Term]:
    """The parts that the first character may belong to."""
    for part in parts:
        yield part
        if not part.nullable:
            break


def first_sets(term: Term) -> tuple[CharSet, ...]:
    """The sets whose membership decides the derivative."""
    if isinstance(term, Chars):
        return (term.members,)
    memos, key = owner(term.is_common), term.digest ^ _FIRST_SETS
    sets: tuple[CharSet, ...] | None = memos.by_digest.get(key)
    if sets is None:
        if isinstance(term, Words):
            spend(len(term.texts) // 16)
            sets = tuple([_one_char(char) for char in {text[0] for text in term.texts if text}])
        elif isinstance(term, DfaState):
            sets = tuple([members for members, _ in term.dfa.edges[term.number]])
        elif isinstance(term, Flattened):
            sets = tuple([members for members, _ in term.edges])
        elif isinstance(term, Quoted):
            sets = tuple([_one_char(char) for char in set(term.next_chars)])
        else:
            parts = list(_leading(term.parts)) if isinstance(term, Concat) else parts_of(term)
            spend(len(parts) // 2)
            sets = tuple({members for part in parts for members in first_sets(part)})
        memos.add(key, sets, 48 + 8 * len(sets))
    return sets


@per_term
def all_sets(term: Term) -> tuple[CharSet, ...]:
    """The sets whose membership decides any later derivative. A character that is in none of them ends all hope."""
    sets: set[CharSet] = set()
    found, known = [term], {term}
    for part in found:
        if isinstance(part, Chars):
            sets.add(part.members)
        elif isinstance(part, Words):
            spend(sum(map(len, part.texts)) // 64)
            sets.update(map(_one_char, set("".join(part.texts))))
        elif isinstance(part, DfaState):
            sets.update(part.dfa.sets)
        elif isinstance(part, Flattened):
            sets.update(part.sets)
        elif isinstance(part, Quoted):
            sets.update(part.source.sets)
        elif isinstance(part, Not):
            sets.add(ALL_CHARS)
        spend(len(parts_of(part)) // 4)
        found += (fresh := set(parts_of(part)) - known)
        known |= fresh
    return tuple(sets)


@shared
def _one_char(char: str) -> CharSet:
    return CharSet.of(char)


def flattened(term: Term) -> Term:
    """The same strings, as a leaf if the term is deep.

    A regex such as `(?!ab)[ab]`, written 2,000 times, would otherwise be a term 4,000 deep.
    """
    if term.depth < _FLAT_FROM:
        return term
    text = _shortest_plain(term, {}) if term.plain and term.min_length <= _LONGEST_KEPT else None
    return leaf_for(term, edges(term), all_sets(term), text)


@per_term
def restart(term: Term) -> Term | None:
    """For a search, which no text can spoil: a part of the term that is also part of each of its derivatives."""
    found: Term | None = None
    match term:
        case Concat(parts) if parts[0] is ANYTHING:
            found = term
        case Either(options):
            found = max(filter(None, map(restart, options)), key=_nearness, default=None)
        case Both(parts):
            restarts = list(filter(None, map(restart, parts)))
            found = both(*restarts) if len(restarts) == len(parts) else None
    return term if term is ANYTHING else found if found is not None and is_live(found) else None


def _nearness(term: Term) -> tuple[int, str]:
    return -len(text := shortest(term) or ""), text


@shared
def partition(sets: frozenset[CharSet]) -> tuple[tuple[str, CharSet], ...]:
    """All characters, in classes that none of `sets` tells apart, each with its plainest member; plainest first."""
    flips: dict[int, int] = dict.fromkeys(ALL_CHARS.bounds, 0)
    for bit, members in enumerate(sets):
        spend(len(members.bounds) // 4)
        for bound in members.bounds:
            flips[bound] = flips.get(bound, 0) ^ 1 << bit
    spend(len(flips) * (3 + len(sets) // 256))
    classes = defaultdict(list)
    inside = 0
    for low, end in pairwise(sorted(flips)):
        inside ^= flips[low]
        classes[inside].append((low, end - 1))
    named = [(members.plainest(), members) for members in map(CharSet.of_ranges, classes.values()) if members]
    return tuple(sorted(named, key=lambda pair: plainness(pair[0])))


@per_term
def edges(term: Term) -> tuple[tuple[CharSet, Term], ...]:
    """Disjoint sets of first characters, each with what may follow it (never `NOTHING`); the plainest set first."""
    targets: dict[Term, list[CharSet]] = defaultdict(list)
    classes = partition(frozenset(first_sets(term)))
    spend(len(classes))
    for char, members in classes:
        if (target := derive(term, char)) is not NOTHING:
            targets[target].append(members)
    spend(3 * len(targets))
    return tuple([(CharSet.union(sets) if sets[1:] else sets[0], target) for target, sets in targets.items()])


def _is_within(term: Term, high: int) -> bool:
    return term.max_length != inf and int(term.max_length) <= high


def is_live(term: Term, low: int = 0, high: int | None = None) -> bool:
    """Whether the term has a string whose length is from `low` to `high`."""
    if term is NOTHING or exceeds(low, term.max_length) or (high is not None and max(low, term.min_length) > high):
        return False
    if term.plain and (term is ANYTHING or low <= term.min_length or high is None or _is_within(term, high)):
        return True
    if high is not None:
        return least_length(term, low, high) <= high
    return (term.nullable and low <= 0) or _is_many_searches(term) or shortest(term, max(low, 0), None) is not None


def least_length(term: Term, low: int, high: int) -> int:
    """That of the term's shortest string of at least `low` characters, if it has at most `high`; or else more."""
    if term.nullable and low <= 0:
        return 0
    # `high` falls with each character of a text. Rounded up, one search serves for many of them.
    text = shortest(term, max(low, 0), 1 << high.bit_length())
    return high + 1 if text is None else len(text)


def shortest(term: Term, low: int = 0, high: int | None = None) -> str | None:
    """A shortest string of the term whose length is from `low` to `high`, by A* search.

    For a large `low` and no `high`, or where many searches must all match, it may be a little longer than the shortest.
    """
    return _shortest(term, low, high)


@per_term
def _shortest(term: Term, low: int, high: int | None) -> str | None:
    text = None
    if isinstance(term, Both) and _is_many_searches(term):
        text = _one_by_one(term).ljust(low, "a")
    elif low > _PUMP_FROM and high is None and term is not ANYTHING:
        text = _pumped(term, low)
    if text is None or (high is not None and len(text) > high):
        text = _search(term, low, high)
    return text


def _is_many_searches(term: Term) -> bool:
    """Whether it is an intersection of patterns that may each match anywhere. Their states multiply."""
    return isinstance(term, Both) and len(term.parts) > _FEW_SEARCHES and all(map(_is_search, term.parts))


@per_term
def _is_search(term: Term) -> bool:
    options = term.options if isinstance(term, Either) else (term,)
    return term.plain and restart(term) is not None and all(_parts(option)[-1] is ANYTHING for option in options)


def _one_by_one(term: Both) -> str:
    """Match each search in turn, first the one that the text so far has helped most."""

    def progress(part: Term) -> tuple[int, str]:
        return part.min_length - (restart(part) or part).min_length, shortest(part) or ""

    text, parts = "", list(term.parts)
    while parts:
        spend(4 * len(parts))
        word = min(map(progress, parts))[1]
        text += word
        parts = [rest for part in parts if not (rest := follow(part, word)).nullable]
    return text


def _search(term: Term, low: int, high: int | None) -> str | None:
    meter = current_meter()
    order = count()
    # Ties go to the longer path, so that the search walks straight to an end where it can.
    queue = [(max(low, term.min_length), 0, next(order), term, "")]
    visited: dict[tuple[Term, int], int] = {}
    while queue:
        estimate, _, _, state, text = heappop(queue)
        missing = max(low - len(text), 0)
        if high is not None and estimate > high:
            break
        if state is ANYTHING or (state.nullable and not missing):
            meter.spend(missing // 16)
            return text + "a" * missing
        if state.plain and missing <= state.min_length and state is not NOTHING:
            meter.spend(state.min_length // 16)
            return text + _shortest_plain(state, {})
        if visited.get((state, missing), _ENDLESS) <= len(text):
            continue
        visited[state, missing] = len(text)
        for members, target in edges(state):
            meter.spend(4 + len(text) // 256)
            if not exceeds(low - (length := len(text) + 1), target.max_length):
                entry = (max(low, length + target.min_length), -length, next(order), target, text + members.plainest())
                heappush(queue, entry)
    return None


def _pumped(term: Term, low: int) -> str | None:
    """A short string, with one of its loops repeated until it is long enough. The search costs a step a character."""
    text = shortest(term, _PUMP_FROM // 2) or ""
    reached: dict[Term, int] = {}
    for end, char in enumerate(text[:_PUMP_FROM]):
        if (start := reached.setdefault(term, end)) < end:
            spend(low // 16)
            return text[:end] + text[start:end] * -((len(text) - low) // (end - start)) + text[end:]
        term = derive(term, char)
    return None


def _shortest_plain(term: Term, known: dict[Term, str]) -> str:
    """What the search would find, read from the structure."""
    if term.nullable or term in known:
        return known.get(term, "")
    match term:
        case Chars(members):
            texts = [members.plainest()]
        case Words():
            texts = [text for text in term.texts if len(text) == term.min_length]
        case Concat(parts):
            texts = ["".join([_shortest_plain(part, known) for part in parts])]
        case Either(options):
            texts = [_shortest_plain(option, known) for option in options if option.min_length == term.min_length]
        case Repeat(body, low):
            texts = [_shortest_plain(body, known) * low]
        case Flattened():
            texts = [term.shortest or _shortest_by_steps(term, known)]
    spend(len(texts) * (1 + term.min_length // (16 if texts[1:] else 256)))
    known[term] = min(texts, key=_by_plainness) if texts[1:] else texts[0]
    return known[term]


def _shortest_by_steps(term: Term, known: dict[Term, str]) -> str:
    """For a plain term with long strings: step until what is left is so short that its leaves know theirs."""
    chars: list[str] = []
    while term.min_length > _LONGEST_KEPT:
        spend(4)
        members, term = next(edge for edge in edges(term) if edge[1].min_length < term.min_length)
        chars.append(members.plainest())
    return "".join(chars) + _shortest_plain(term, known)


def _by_plainness(text: str) -> list[int]:
    return [plainness(char) for char in text]


def strings(term: Term, low: int = 0, high: int | None = None) -> Iterator[str]:
    """Every string of the term whose length is from `low` to `high`, each once, lazily."""
    meter = current_meter()

    def extensions(text: str, state: Term) -> Iterator[tuple[str, Term]]:
        length = len(text) + 1
        for members, target in edges(state):
            if is_live(target, low - length, None if high is None else high - length):
                for char in members:
                    yield text + char, target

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


@per_term
def never_runs_out(term: Term) -> bool:
    """Whether every prefix of a string of the term can be finished in endless ways. When unsure, False."""
    if term.max_length < inf:
        return False
    states = list(islice(reachable(term), 257))
    return len(states) <= 256 and all(is_live(state, 1) for state in states if is_live(state))
