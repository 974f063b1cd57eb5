"""Removes anchors, word boundaries and lookarounds from a regex.

What lies behind a place in the text is summed up as the class of the previous character, and what must lie ahead as
a term. The work goes from the end of the regex to its start, so a lookahead is an intersection with what follows it.
In a repeat, what follows is the repeat itself; there the work goes forwards, and carries the open lookaheads along.
"""

from collections import defaultdict
from typing import NamedTuple, TypeAlias

from structout.errors import GrammarError
from structout.meter import spend
from structout.pattern.automaton import edges, partition
from structout.pattern.charset import CharSet
from structout.pattern.plain import TooIntricate, bounded_by, constrain, merged, solve
from structout.pattern.search import flattened
from structout.pattern.terms import (
    ANYTHING,
    EMPTY,
    NOTHING,
    Term,
    chars,
    concat,
    either,
    negate,
    repeat,
)
from structout.pattern.tree import END, START, Alternation, Chain, Look, Neighbour, Times, Tree, chain, single_chars

_MAX_COPIES = 4
_MAX_ROUNDS = 16

_Rest: TypeAlias = tuple[Term, ...]
"""What the rest of the text may be, for each class of previous character. Class 0 is the start of the text."""


class _Context(NamedTuple):
    behind: int
    ahead: Term


_Moves: TypeAlias = dict[_Context, Term]
"""The texts that lead to each context."""


def resolve(tree: Tree, padding: Term) -> Term:
    """The texts that are `padding`, a match of `tree`, and `padding` again."""
    match tree:
        case Term():
            return concat(padding, tree, padding)
        case Alternation(options):
            return either(*[resolve(option, padding) for option in options])
        case Chain((first, Term() as text, last)) if first is START and last is END:
            return text
    resolver = Resolver(tree)
    return resolver.before(chain((START, padding, tree, padding)), (EMPTY,) * len(resolver.classes))[0]


class Resolver:
    def __init__(self, tree: Tree) -> None:
        self.classes = [CharSet(), *(members for _, members in partition(frozenset(_sets_behind(tree))))]
        self.known_moves: dict[tuple[Tree, _Context], _Moves] = {}
        self.known_aheads: dict[Tree, _Rest] = {}

    def before(self, tree: Tree, rest: _Rest) -> _Rest:
        """A match of `tree`, and then `rest`."""
        spend(4 * len(rest))
        match tree:
            case Term():
                return self.text_before(tree, rest)
            case Chain(parts):
                for part in reversed(parts):
                    rest = tuple(map(flattened, self.before(part, rest)))
                return rest
            case Alternation(options):
                return tuple(map(either, *[self.before(option, rest) for option in options]))
            case Times():
                return self.times_before(tree, rest)
        return tuple(map(constrain, rest, self.ahead(tree)))

    def text_before(self, text: Term, rest: _Rest) -> _Rest:
        if len(set(rest)) == 1:
            return (concat(text, rest[0]),) * len(rest)
        endings: dict[Term, list[CharSet]] = defaultdict(list)
        for members, after in zip(self.classes[1:], rest[1:], strict=True):
            endings[after].append(members)
        filled = either(*(concat(bounded_by(text, CharSet.union(sets), -1), after) for after, sets in endings.items()))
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
        except TooIntricate:
            raise GrammarError(
                f"the regex has a repeat at offset {times.offset} whose anchors or lookarounds cannot be enforced; "
                "move them out of the repeat"
            ) from None
        return tuple(
            either(*(concat(text, constrain(rest[to.behind], to.ahead)) for to, text in row.items())) for row in moves
        )

    def guarded_run_before(self, times: Times, rest: _Rest) -> _Rest | None:
        """`((?!x).)*`, where the run ends only when its characters do, is a run in which no `x` starts."""
        if not isinstance(times.body, Chain):
            return None
        *guards, char = times.body.parts
        if (members := single_chars(char)) is None or not all(isinstance(guard, Look | Neighbour) for guard in guards):
            return None
        if all(isinstance(guard, Neighbour) for guard in guards):
            return None  # The other way keeps these plain.
        allowed = set(self.before(chain(guards), (ANYTHING,) * len(rest)))
        if len(allowed) > 1 or any(bounded_by(after, members, 0) is not NOTHING for after in rest):
            return None
        faulty = concat(repeat(chars(members)), bounded_by(negate(allowed.pop()), members, 0))
        runs = self.text_before(repeat(chars(members), times.low, times.high), rest)
        return tuple(constrain(run, negate(faulty)) for run in runs)

    def moves(self, tree: Tree, context: _Context) -> _Moves:
        """Where the matches of `tree` lead from `context`."""
        spend(2)
        if (tree, context) not in self.known_moves:
            match tree:
                case Term():
                    moves = self.text_moves(tree, context)
                case Chain(parts):
                    moves = {context: EMPTY}
                    for part in parts:
                        moves = self.then(moves, part)
                case Alternation(options):
                    moves = merged([move for option in options for move in self.moves(option, context).items()])
                case Times():
                    moves = merged(self.times_moves(tree, context))
                case _:
                    ahead = constrain(context.ahead, self.ahead(tree)[context.behind])
                    moves = {} if ahead is NOTHING else {_Context(context.behind, ahead): EMPTY}
            self.known_moves[tree, context] = moves
        return self.known_moves[tree, context]

    def then(self, reached: _Moves, tree: Tree) -> _Moves:
        return merged(
            [
                (end, concat(text, more))
                for middle, text in reached.items()
                for end, more in self.moves(tree, middle).items()
            ]
        )

    def text_moves(self, text: Term, context: _Context) -> _Moves:
        def step(state: tuple[Term, Term]) -> tuple[dict[tuple[Term, Term], Term], dict[Term, Term]]:
            text, ahead = state
            if ahead is ANYTHING:
                return {}, {ahead: text}
            onward = merged(
                ((text_after, ahead_after), chars(members & allowed))
                for members, text_after in edges(text)
                for allowed, ahead_after in edges(ahead)
            )
            return onward, {ahead: EMPTY} if text.nullable else {}

        moves = [(context, EMPTY)] if text.nullable else []
        for ahead, part in solve((text, context.ahead), step).items():
            moves += ((_Context(i, ahead), bounded_by(part, members, -1)) for i, members in enumerate(self.classes))
        return merged(moves)

    def times_moves(self, times: Times, context: _Context) -> list[tuple[_Context, Term]]:
        """Follow the repeat round by round, until all later rounds are alike or the count no longer matters."""
        reached = {context: EMPTY}
        found: list[tuple[_Context, Term]] = []
        for done in range(_MAX_ROUNDS + 1):
            if done >= times.low:
                found += reached.items()
            live = {start: moves for start in reached if (moves := self.moves(times.body, start))}
            if done == times.high or not live:
                return found
            last = next(iter(live.values()))
            if not [start for start in (*live, *last) if self.moves(times.body, start) not in (last, {})]:
                middle = either(*(text for end, text in last.items() if self.moves(times.body, end)))
                more = repeat(middle, max(times.low - done - 1, 0), times.high and times.high - done - 1)
                so_far = either(*(reached[start] for start in live))
                return found + [(end, concat(so_far, more, text)) for end, text in last.items()]
            if times.high is None and done >= times.low:
                for start in live:
                    ends = solve(start, lambda at: (self.moves(times.body, at), {at: EMPTY}))
                    found += [(end, concat(reached[start], text)) for end, text in ends.items()]
                return found
            reached = self.then(reached, times.body)
        raise TooIntricate


def _sets_behind(tree: Tree) -> list[CharSet]:
    match tree:
        case Neighbour(True, members):
            return [members]
        case Chain(parts) | Alternation(parts):
            return [members for part in parts for members in _sets_behind(part)]
        case Look(body=body) | Times(body=body):
            return _sets_behind(body)
    return []
