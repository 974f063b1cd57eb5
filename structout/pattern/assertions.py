"""Removes anchors, word boundaries and lookarounds from a regex.

What lies behind a place in the text is summed up as the class of the previous character, and what must lie ahead as
a term. The work goes from the end of the regex to its start, so a lookahead is an intersection with what follows it.
In a repeat, what follows is the repeat itself; there the work goes forwards, and carries the open lookaheads along.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache, reduce
from itertools import count
from operator import or_
from typing import NamedTuple, TypeAlias, TypeVar

from structout.errors import GrammarError
from structout.limits import spend
from structout.pattern.automaton import alphabet, edges
from structout.pattern.charset import CharSet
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
    negate,
    repeat,
    words,
)
from structout.pattern.tree import END, START, Chain, Fork, Look, Neighbour, Times, Tree, chain, single_chars

_MAX_COPIES = 4
_MAX_ROUNDS = 16
_MAX_STATES = 64

_Rest: TypeAlias = tuple[Term, ...]
"""What the rest of the text may be, for each class of previous character. Class 0 is the start of the text."""


class _Context(NamedTuple):
    behind: int
    ahead: Term


_Moves: TypeAlias = dict[_Context, Term]
"""The texts that lead to each context."""

_Key = TypeVar("_Key", bound=Hashable)


def resolve(tree: Tree, padding: Term) -> Term:
    """The texts that are `padding`, a match of `tree`, and `padding` again."""
    match tree:
        case Term():
            return concat(padding, tree, padding)
        case Fork(options):
            return either(*(resolve(option, padding) for option in options))
        case Chain((first, Term() as text, last)) if first is START and last is END:
            return text
    resolver = _Resolver(tree)
    return resolver.before(chain((START, padding, tree, padding)), (EMPTY,) * len(resolver.classes))[0]


class _TooIntricate(Exception):
    """A repeat has too many states to be written as a term."""


class _Resolver:
    def __init__(self, tree: Tree) -> None:
        self.classes = [CharSet(), *(members for _, members in alphabet(frozenset(_sets_behind(tree))))]
        self.known_moves: dict[tuple[Tree, _Context], _Moves] = {}
        self.known_aheads: dict[Tree, _Rest] = {}

    def before(self, tree: Tree, rest: _Rest) -> _Rest:
        """A match of `tree`, and then `rest`."""
        spend(2 * len(rest))
        match tree:
            case Term():
                return self.text_before(tree, rest)
            case Chain(parts):
                for part in reversed(parts):
                    rest = self.before(part, rest)
                return rest
            case Fork(options):
                return tuple(map(either, *(self.before(option, rest) for option in options)))
            case Times():
                return self.times_before(tree, rest)
        return tuple(map(_constrain, rest, self.ahead(tree)))

    def text_before(self, text: Term, rest: _Rest) -> _Rest:
        if len(set(rest)) == 1:
            return (concat(text, rest[0]),) * len(rest)
        endings: dict[Term, list[CharSet]] = defaultdict(list)
        for members, after in zip(self.classes[1:], rest[1:], strict=True):
            endings[after].append(members)
        filled = either(*(concat(_bounded_by(text, reduce(or_, sets), -1), after) for after, sets in endings.items()))
        if not text.nullable:
            return (filled,) * len(rest)
        return tuple(concat(text, after) if list(endings) == [after] else either(filled, after) for after in rest)

    def ahead(self, assertion: Neighbour | Look) -> _Rest:
        """What the rest of the text must be for `assertion` to hold."""
        if assertion not in self.known_aheads:
            match assertion:
                case Neighbour(True, members, or_edge):
                    holds = (or_edge, *(members.overlaps(c.bounds[0], c.bounds[0]) for c in self.classes[1:]))
                    rest = tuple(ANYTHING if held else NOTHING for held in holds)
                case Neighbour(False, members, or_edge):
                    rest = (either(concat(chars(members), ANYTHING), EMPTY if or_edge else NOTHING),) * len(
                        self.classes
                    )
                case Look(False, negative, body):
                    rest = self.before(body, (ANYTHING,) * len(self.classes))
                    rest = tuple(map(negate, rest)) if negative else rest
                case Look(offset=offset):
                    raise GrammarError(
                        f"the regex has a lookbehind at offset {offset} that cannot be enforced: it must be one "
                        "character long, or see only the plain text just before it"
                    )
            self.known_aheads[assertion] = rest
        return self.known_aheads[assertion]

    def times_before(self, times: Times, rest: _Rest) -> _Rest:
        if times.low == 0 and set(rest) == {ANYTHING}:
            return rest
        if times.high is not None and times.high <= _MAX_COPIES:
            longer = rest
            for copy in reversed(range(times.high)):
                longer = self.before(times.body, longer)
                longer = longer if copy < times.low else tuple(map(either, longer, rest))
            return longer
        if (guarded := self.guarded_run_before(times, rest)) is not None:
            return guarded
        try:
            moves = [self.moves(times, _Context(behind, ANYTHING)) for behind in range(len(rest))]
        except _TooIntricate:
            raise GrammarError(
                f"the regex has a repeat at offset {times.offset} whose anchors or lookarounds cannot be enforced; "
                "move them out of the repeat"
            ) from None
        return tuple(
            either(*(concat(text, _constrain(rest[to.behind], to.ahead)) for to, text in row.items())) for row in moves
        )

    def guarded_run_before(self, times: Times, rest: _Rest) -> _Rest | None:
        """`((?!x).)*`, where the run ends only when its characters do, is a run in which no `x` starts."""
        if not isinstance(times.body, Chain):
            return None
        *guards, char = times.body.parts
        if (members := single_chars(char)) is None or not all(isinstance(guard, Look | Neighbour) for guard in guards):
            return None
        allowed = set(self.before(chain(guards), (ANYTHING,) * len(rest)))
        if len(allowed) > 1 or any(_bounded_by(after, members, 0) is not NOTHING for after in rest):
            return None
        faulty = concat(repeat(chars(members)), _bounded_by(negate(allowed.pop()), members, 0))
        runs = self.text_before(repeat(chars(members), times.low, times.high), rest)
        return tuple(_constrain(run, negate(faulty)) for run in runs)

    def moves(self, tree: Tree, context: _Context) -> _Moves:
        """Where the matches of `tree` lead from `context`."""
        spend(2)
        if (tree, context) not in self.known_moves:
            match tree:
                case Term():
                    moves = self.text_moves(tree, context)
                case Chain(parts):
                    moves = reduce(self.then, parts, {context: EMPTY})
                case Fork(options):
                    moves = _merged(move for option in options for move in self.moves(option, context).items())
                case Times():
                    moves = _merged(self.times_moves(tree, context))
                case _:
                    ahead = _constrain(context.ahead, self.ahead(tree)[context.behind])
                    moves = {} if ahead is NOTHING else {_Context(context.behind, ahead): EMPTY}
            self.known_moves[tree, context] = moves
        return self.known_moves[tree, context]

    def then(self, reached: _Moves, tree: Tree) -> _Moves:
        return _merged(
            (end, concat(text, more))
            for middle, text in reached.items()
            for end, more in self.moves(tree, middle).items()
        )

    def text_moves(self, text: Term, context: _Context) -> _Moves:
        def step(state: tuple[Term, Term]) -> tuple[dict[tuple[Term, Term], Term], dict[Term, Term]]:
            text, ahead = state
            if ahead is ANYTHING:
                return {}, {ahead: text}
            onward = _merged(
                ((text_after, ahead_after), chars(members & allowed))
                for members, text_after in edges(text)
                for allowed, ahead_after in edges(ahead)
            )
            return onward, {ahead: EMPTY} if text.nullable else {}

        moves = [(context, EMPTY)] if text.nullable else []
        for ahead, part in _solve((text, context.ahead), step).items():
            moves += ((_Context(i, ahead), _bounded_by(part, members, -1)) for i, members in enumerate(self.classes))
        return _merged(moves)

    def times_moves(self, times: Times, context: _Context) -> Iterator[tuple[_Context, Term]]:
        """Follow the repeat round by round, until all later rounds are alike or the count no longer matters."""
        reached = {context: EMPTY}
        for done in count():
            if done >= times.low:
                yield from reached.items()
            live = {start: moves for start in reached if (moves := self.moves(times.body, start))}
            if done == times.high or not live:
                return
            last = next(iter(live.values()))
            if all(self.moves(times.body, start) in (last, {}) for start in (*live, *last)):
                middle = either(*(text for end, text in last.items() if self.moves(times.body, end)))
                more = repeat(middle, max(times.low - done - 1, 0), times.high and times.high - done - 1)
                so_far = either(*(reached[start] for start in live))
                yield from ((end, concat(so_far, more, text)) for end, text in last.items())
                return
            if times.high is None and done >= times.low:
                for start in live:
                    ends = _solve(start, lambda at: (self.moves(times.body, at), {at: EMPTY}))
                    yield from ((end, concat(reached[start], text)) for end, text in ends.items())
                return
            if done == _MAX_ROUNDS:
                raise _TooIntricate
            reached = self.then(reached, times.body)


def _sets_behind(tree: Tree) -> Iterator[CharSet]:
    match tree:
        case Neighbour(True, members):
            yield members
        case Chain(parts) | Fork(parts):
            for part in parts:
                yield from _sets_behind(part)
        case Look(body=body) | Times(body=body):
            yield from _sets_behind(body)


def _constrain(term: Term, constraint: Term) -> Term:
    """The intersection; without `Both` if the first character settles the constraint."""
    if term is NOTHING or constraint is NOTHING or constraint is ANYTHING:
        return both(term, constraint)
    if term is EMPTY or constraint is EMPTY:
        return EMPTY if term.nullable and constraint.nullable else NOTHING
    match edges(constraint):
        case [(members, after)] if after is ANYTHING:
            return either(_bounded_by(term, members, 0), _constrain(EMPTY, constraint) if term.nullable else NOTHING)
    return both(term, constraint)


@lru_cache(4096)
def _bounded_by(term: Term, members: CharSet, side: int) -> Term:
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
            return either(*(_bounded_by(option, members, side) for option in options))
        case Concat():
            parts, options = term.parts[::inwards], ()
            for i, part in enumerate(parts):
                options += (concat(*(_bounded_by(part, members, side), *parts[i + 1 :])[::inwards]),)
                if not part.nullable:
                    break
            return either(*options)
        case Repeat(body, low, high):
            if (outermost := _bounded_by(body, members, side)) is body:
                return repeat(body, max(low, 1), high)
            return concat(*(outermost, repeat(body, max(low - 1, 0), high and high - 1))[::inwards])
    return both(term, concat(*(chars(members), ANYTHING)[::inwards]))


def _merged(pairs: Iterable[tuple[_Key, Term]]) -> dict[_Key, Term]:
    options: dict[_Key, list[Term]] = defaultdict(list)
    for key, text in pairs:
        spend(3)
        if text is not NOTHING:
            options[key].append(text)
    return {key: either(*texts) for key, texts in options.items()}


_State = TypeVar("_State", bound=Hashable)


def _solve(start: _State, step: Callable[[_State], tuple[dict[_State, Term], dict[_Key, Term]]]) -> dict[_Key, Term]:
    """The texts that lead from `start` to each exit, by Arden's rule. `step` gives a state's edges and its exits."""
    states, rows = [start], []
    for state in states:
        rows.append(step(state))
        states += (target for target in rows[-1][0] if target not in states)
        if len(states) > _MAX_STATES:
            raise _TooIntricate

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
                    _merged(edge for edge in joined if edge[0] != state),
                    _merged([*their_exits.items(), *behind(way, exits)]),
                )
