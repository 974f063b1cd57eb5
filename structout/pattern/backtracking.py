"""Which match Python's `re.match` finds, as regular languages.

It tries the ways through a regex in a fixed order, and takes the first that succeeds. Here all ways advance together,
in that order (Pike, 1987). One that reaches the end of the regex is the match if none before it succeeds later, which
is a condition on the rest of the text, just as a lookahead is.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from structout.meter import spend
from structout.pattern.assertions import Resolver
from structout.pattern.automaton import derive, first_sets, partition, starting_with
from structout.pattern.charset import CharSet
from structout.pattern.dfa import Automaton
from structout.pattern.dialects import unordered, without_assertions
from structout.pattern.lexing import Reading, canonical, greedy
from structout.pattern.search import is_live
from structout.pattern.terms import ANYTHING, NOTHING, Chars, Term, Words, both, concat, either, negate, words
from structout.pattern.tree import Alternation, Chain, Look, Neighbour, Times, Tree, chain


def first_matches(tree: Tree) -> tuple[Reading, ...]:
    """The readings of a tree of `PythonParser` that cannot match the empty text."""
    match tree:
        case Term():
            return (Reading(tree),) if is_live(tree) else ()
        case Times(Chars(), is_lazy=False) | Chain((Term(), Times(Chars(), is_lazy=False))):
            return greedy(without_assertions(tree)) if is_live(without_assertions(tree)) else ()
        case Alternation(options) if all(isinstance(option, Words) for option in options):
            return _first_words([text for option in options if isinstance(option, Words) for text in option.texts])
    return _Matcher(tree).readings()


def _first_words(texts: list[str]) -> tuple[Reading, ...]:
    """A list of words may be long, and needs no automaton."""
    ranks = {text: rank for rank, text in reversed(list(enumerate(texts)))}
    ordered = tuple(sorted(ranks))
    by_rests: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for text, rank in ranks.items():
        longer = list(starting_with(ordered, text))
        spend(1 + len(text) // 4 + len(longer))
        if not any(ranks.get(text[:end], rank) < rank for end in range(len(text))):
            by_rests[tuple(word[len(text) :] for word in longer if ranks[word] < rank)].append(text)
    return tuple(
        Reading(words(alike), canonical(negate(concat(words(rests), ANYTHING)))) for rests, alike in by_rests.items()
    )


class _Rounds(NamedTuple):
    """A count of which so many rounds are `done`."""

    times: Times
    done: int


_Todo: TypeAlias = tuple[Tree | _Rounds, ...]


class _Way(NamedTuple):
    """What is left of the regex, and what its lookaheads still ask of the text."""

    todo: _Todo
    ahead: Term


class _State(NamedTuple):
    """The ways that wait for a character, and the rests of the text with which the match ends here."""

    ways: tuple[_Way, ...]
    ending: Term


class _Matcher:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.resolver = Resolver(tree)
        self.classes = self.resolver.classes
        self.successes: dict[_Todo, tuple[Term, ...]] = {}

    def readings(self) -> tuple[Reading, ...]:
        starts: dict[_State, list[int]] = defaultdict(list)
        for behind in range(len(self.classes)):
            starts[self.settle([_Way((self.tree,), ANYTHING)], behind)].append(behind)
        readings = []
        for start, behinds in starts.items():
            members = CharSet.union(self.classes[behind] for behind in behinds)
            condition = Neighbour(True, members, 0 in behinds) if len(starts) > 1 else None
            automaton = Automaton(start, self.step)
            readings += [Reading(automaton.language(ahead), ahead, condition) for ahead in automaton.labels()]
        return tuple(readings)

    def step(self, state: _State) -> tuple[Term | None, Iterator[tuple[CharSet, _State]]]:
        return canonical(state.ending) if is_live(state.ending) else None, self.edges(state.ways)

    def edges(self, ways: tuple[_Way, ...]) -> Iterator[tuple[CharSet, _State]]:
        waiting = [(head, todo[1:], ahead) for todo, ahead in ways if isinstance(head := todo[0], Term)]
        sets = [first_sets(term) for head, _, ahead in waiting for term in (head, ahead)]
        for char, members in partition(frozenset(self.classes[1:]).union(*sets)):
            spend(1 + len(waiting))
            onward = [
                _Way((after, *todo), derive(ahead, char))
                for head, todo, ahead in waiting
                if (after := derive(head, char)) is not NOTHING
            ]
            if onward:
                yield members, self.settle(onward, next(i for i, alike in enumerate(self.classes) if char in alike))

    def settle(self, ways: list[_Way], behind: int) -> _State:
        """Follow each way until it needs a character. `behind` is the class of the previous one."""
        waiting: dict[_Way, None] = {}
        ending, unmatched = NOTHING, ANYTHING
        # With each way go the counts whose round began here: `re` starts no further round after an empty one.
        pending = [(todo, ahead, frozenset[Times]()) for todo, ahead in reversed(ways)]
        seen = set()
        while pending and unmatched is not NOTHING:
            todo, ahead, begun = entry = pending.pop()
            spend(2 + len(todo) // 8)
            ahead = ahead if unmatched is ANYTHING else both(ahead, unmatched)
            if ahead is NOTHING or entry in seen or (todo, ANYTHING, begun) in seen:
                continue
            seen.add(entry)
            if not todo:
                earlier = either(*(both(way.ahead, self.success(way.todo)[behind]) for way in waiting))
                ending, unmatched = either(ending, both(ahead, negate(earlier))), both(unmatched, negate(ahead))
                continue
            head, rest = todo[0], todo[1:]
            match head:
                case Term() if not head.nullable:
                    waiting[_Way(todo, ahead)] = None
                case Term():
                    pending.append((rest, ahead, begun))
                case Chain(parts):
                    pending.append(((*parts, *rest), ahead, begun))
                case Alternation(options):
                    pending += [((option, *rest), ahead, begun) for option in reversed(options)]
                case Neighbour() | Look():
                    pending.append((rest, both(ahead, self.resolver.ahead(head)[behind]), begun))
                case Times():
                    pending.append(((_Rounds(head, 0), *rest), ahead, begun - {head}))
                case _Rounds(times, done) if done < times.low:
                    pending.append(((times.body, _Rounds(times, done + 1), *rest), ahead, begun))
                case _Rounds(times, done) if done == times.high or times in begun:
                    pending.append((rest, ahead, begun - {times}))
                case _Rounds(times, done):
                    again = (times.body, _Rounds(times, done + (times.high is not None)), *rest)
                    tries = [(rest, ahead, begun), (again, ahead, begun | {times})]
                    pending += reversed(tries) if times.is_lazy else tries
        return _State(tuple(waiting), ending)

    def success(self, todo: _Todo) -> tuple[Term, ...]:
        """The texts that start with a match of `todo`, for each class of previous character."""
        if todo not in self.successes:
            parts = [unordered(_left_of(part) if isinstance(part, _Rounds) else part) for part in todo]
            self.successes[todo] = self.resolver.before(chain(parts), (ANYTHING,) * len(self.classes))
        return self.successes[todo]


def _left_of(rounds: _Rounds) -> Times:
    times, done = rounds
    return replace(times, low=max(times.low - done, 0), high=None if times.high is None else times.high - done)
