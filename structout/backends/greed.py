"""Where llguidance's lexer would lose texts, and how to keep them.

The lexer runs all lexemes that the parser allows, goes on while any of them can, and never backs up. So `/a+/ /ab/`
cannot match "aab". A text is lost only where one lexeme has matched, and some lexeme can go on with a byte that may
also begin what follows the match. We look for such places, and hand the lexeme that goes on to the parser, in parts.
"""

from collections.abc import Iterable
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from structout.errors import GrammarError
from structout.memos import shared
from structout.meter import TooLarge, at_most, spend
from structout.pattern.automaton import all_sets, derive, edges, first_sets, partition, per_term
from structout.pattern.charset import CharSet
from structout.pattern.terms import NOTHING, Concat, Either, Repeat, Term, Words, literal
from structout.schema.form import Array, Keyword, Object, Shape, String
from structout.schema.numbers import Number
from structout.syntax.expr import Alternatives, Expr, Json, Loop, Sequence, Special, children
from structout.syntax.follow import FollowGraph, Point

_MAX_STEPS = 1_500_000
_MAX_PARSED_BYTES = 80
"""A wider loop would send most of the vocabulary through the parser at each step."""
_REFUSAL = "llguidance's greedy lexer would lose some of this grammar's texts"


def lexemes_to_split(root: Expr) -> dict[Expr, Expr]:
    """Terms that must not be one lexeme, each with its parts. Raise `GrammarError` if no split helps."""
    splits: dict[Expr, Expr] = {}
    if children(root):
        try:
            with at_most(_MAX_STEPS):
                while greedy := _Lexer(root, splits).greedy_terms():
                    splits.update((term, _split(term)) for term in greedy)
        except TooLarge:
            raise GrammarError("the grammar is too large to show that llguidance's lexer loses no text") from None
    return splits


def _split(term: Term) -> Expr:
    match term:
        case Concat(parts):
            return Sequence(parts)
        case Either(options):
            return Alternatives(options)
        case Repeat(body, low, high) if high == 1 or _any_bytes(body).bit_count() <= _MAX_PARSED_BYTES:
            return Loop(body, low, high)
        case Words((text,)) if len(text) > 1:
            return Sequence(tuple(map(literal, text)))
        case Words(texts) if len(texts) > 1:
            return Alternatives(tuple(map(literal, texts)))
    raise GrammarError(_REFUSAL)


class _Lexeme(NamedTuple):
    """A leaf of the grammar at one of its places, and the point that it leads to."""

    leaf: Term | Json
    end: Point


_State = frozenset[tuple[_Lexeme, Term]]


class _Lexer:
    """The states of llguidance's lexer over a grammar."""

    def __init__(self, root: Expr, splits: dict[Expr, Expr]) -> None:
        self._graph = graph = FollowGraph(root, lambda part: splits.get(part, part))
        # No lexeme runs into a special token, or out of one.
        restarts = [end for leaves in graph.leaves.values() for leaf, end in leaves if isinstance(leaf, Special)]
        self._starts = [frozenset([point]) for point in (graph.start, *restarts)]
        self._allowed = cache(self._find_allowed)
        self._next_bytes = cache(lambda point: _union(_first_bytes(each.leaf) for each in self._allowed(point)))

    def _find_allowed(self, point: Point) -> frozenset[_Lexeme]:
        leaves = (leaf for front in self._graph.fronts([point]) for leaf in self._graph.leaves[front])
        allowed = frozenset(_Lexeme(leaf, end) for leaf, end in leaves if isinstance(leaf, Term | Json))
        spend(2 * len(allowed))
        return allowed

    def greedy_terms(self) -> set[Term]:
        greedy: set[Term] = set()
        starts, states = set(self._starts), set[_State]()
        while self._starts:
            allowed = frozenset[_Lexeme]().union(*map(self._allowed, self._starts.pop()))
            spend(10 + 4 * len(allowed))
            texts = frozenset((lexeme, lexeme.leaf) for lexeme in allowed if isinstance(lexeme.leaf, Term))
            values = [lexeme for lexeme in allowed if isinstance(lexeme.leaf, Json)]
            self._check_values(values, texts)
            matches = {frozenset(lexeme.end for lexeme in values)}
            pending = list(_successors(texts))
            while pending:
                if (state := pending.pop()) in states:
                    continue
                states.add(state)
                spend(5 + 2 * len(state))
                ends = frozenset(lexeme.end for lexeme, rest in state if rest.nullable)
                following = _union(map(self._next_bytes, ends))
                swallowing = [lexeme for lexeme, rest in state if _first_bytes(rest) & following]
                if len(state) == 1 and not swallowing and self._is_harmless(*next(iter(state))):
                    ends = frozenset(lexeme.end for lexeme, _ in state)
                elif swallowing:
                    greedy.update(lexeme.leaf for lexeme in swallowing if isinstance(lexeme.leaf, Term))
                else:
                    pending += _successors(state)
                matches.add(ends)
            self._starts += matches - starts
            starts |= matches
        return greedy

    def _is_harmless(self, lexeme: _Lexeme, rest: Term) -> bool:
        """Whether a lexeme that runs alone plainly cannot swallow what follows it."""
        return rest.min_length == rest.max_length or not _any_bytes(rest) & self._next_bytes(lexeme.end)

    def _check_values(self, values: list[_Lexeme], texts: _State) -> None:
        """JSON values are cut into lexemes alike, so they cannot harm each other. Text around them can."""
        if _union(_first_bytes(value.leaf) for value in values) & _union(_first_bytes(term) for _, term in texts):
            raise GrammarError(_REFUSAL)
        for value, end in values:
            is_number = isinstance(value, Json) and any(isinstance(shape, Number) for shape in value.node.shapes)
            if is_number and self._next_bytes(end) & _lead_bytes(CharSet.of("0123456789+-.eE")):
                raise GrammarError(_REFUSAL)


def _successors(state: _State) -> set[_State]:
    classes = partition(frozenset(members for _, rest in state for members in first_sets(rest)))
    spend(5 + len(classes) * len(state) // 2)
    successors = {
        frozenset((lexeme, target) for lexeme, rest in state if (target := derive(rest, char)) is not NOTHING)
        for char, _ in classes
    }
    return successors - {frozenset()}


# Sets of bytes are the bits of an integer.


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


@shared
def _lead_bytes(members: CharSet) -> int:
    return _union((2 << chr(high).encode()[0]) - (1 << chr(low).encode()[0]) for low, high in members.ranges())


def _first_bytes(leaf: Term | Json) -> int:
    if isinstance(leaf, Json):
        return _lead_bytes(CharSet.of("".join(set(map(_first_chars, leaf.node.shapes)))))
    return _union(_lead_bytes(members) for members, _ in edges(leaf))


def _first_chars(shape: Shape) -> str:
    if isinstance(shape, Keyword):
        return shape.text[0]
    return {String: '"', Array: "[", Object: "{"}.get(type(shape), "-0123456789")


@per_term
def _any_bytes(term: Term) -> int:
    """The first bytes of all characters that the term's strings have, and perhaps more."""
    return _union(map(_lead_bytes, all_sets(term)))
