"""Ways to narrow a term that leave it plain, so that every engine can take it as it is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from structout.meter import spend
from structout.pattern.automaton import edges, per_term
from structout.pattern.charset import CharSet
from structout.pattern.leaves import Flattened
from structout.pattern.terms import (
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
    repeat,
    words,
)

_MAX_STATES = 64

_Key = TypeVar("_Key", bound=Hashable)
_State = TypeVar("_State", bound=Hashable)


class TooIntricate(Exception):
    """An automaton has too many states to be written as a term, whose size can be exponential in their number."""


def as_plain(term: Term) -> Term:
    """The same strings without `Both` and `Not`, for a term with a small automaton."""

    def step(state: Term) -> tuple[dict[Term, Term], dict[None, Term]]:
        if state.plain:
            return {}, {None: state}
        return {after: chars(members) for members, after in edges(state)}, {None: EMPTY} if state.nullable else {}

    return solve(term, step).get(None, NOTHING)


def constrain(term: Term, constraint: Term) -> Term:
    """The intersection; without `Both` if the first character settles the constraint."""
    if term is NOTHING or constraint is NOTHING or constraint is ANYTHING:
        return both(term, constraint)
    if term is EMPTY or constraint is EMPTY:
        return EMPTY if term.nullable and constraint.nullable else NOTHING
    match edges(constraint):
        case [(members, after)] if after is ANYTHING:
            return either(bounded_by(term, members, 0), constrain(EMPTY, constraint) if term.nullable else NOTHING)
    return both(term, constraint)


@per_term
def bounded_by(term: Term, members: CharSet, side: int) -> Term:
    """The strings of `term` whose first (`side` 0) or last (`side` -1) character is one of `members`."""
    spend(5)
    inwards = -1 if side else 1
    match term:
        case Chars():
            return chars(term.members & members)
        case Words(texts):
            spend(len(texts) // 4)
            return words(text for text in texts if text and text[side] in members)
        case Either(options):
            return either(*[bounded_by(option, members, side) for option in options])
        case Concat():
            parts, options = term.parts[::inwards], ()
            for i, part in enumerate(parts):
                options += (concat(*(bounded_by(part, members, side), *parts[i + 1 :])[::inwards]),)
                if not part.nullable:
                    break
            return either(*options)
        case Flattened() if side == 0:
            return either(*[concat(chars(first & members), rest) for first, rest in term.edges])
        case Repeat(body, low, high):
            if (outermost := bounded_by(body, members, side)) == body:
                return repeat(body, max(low, 1), high)
            return concat(*(outermost, repeat(body, max(low - 1, 0), high and high - 1))[::inwards])
    return both(term, concat(*(chars(members), ANYTHING)[::inwards]))


def merged(pairs: Iterable[tuple[_Key, Term]]) -> dict[_Key, Term]:
    options: dict[_Key, list[Term]] = defaultdict(list)
    for key, text in pairs:
        spend(3)
        if text is not NOTHING:
            options[key].append(text)
    return {key: either(*texts) for key, texts in options.items()}


def solve(start: _State, step: Callable[[_State], tuple[dict[_State, Term], dict[_Key, Term]]]) -> dict[_Key, Term]:
    """The texts that lead from `start` to each exit, by Arden's rule. `step` gives a state's edges and its exits."""
    states, rows = [start], []
    for state in states:
        rows.append(step(state))
        states += (target for target in rows[-1][0] if target not in states)
        if len(states) > _MAX_STATES:
            raise TooIntricate

    def behind(prefix: Term, row: dict[_Key, Term]) -> Iterator[tuple[_Key, Term]]:
        return ((key, concat(prefix, text)) for key, text in row.items())

    while True:
        state, (onward, exits) = states.pop(), rows.pop()
        loop = repeat(onward.get(state, NOTHING))
        if not states:
            return dict(behind(loop, exits))
        for index, (their_onward, their_exits) in enumerate(rows):
            if state in their_onward:
                way = concat(their_onward[state], loop)
                joined = [*their_onward.items(), *((target, concat(way, text)) for target, text in onward.items())]
                rows[index] = (
                    merged(edge for edge in joined if edge[0] != state),
                    merged([*their_exits.items(), *behind(way, exits)]),
                )
