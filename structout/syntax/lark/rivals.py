"""The terminals that llguidance's lexer runs side by side.

It starts all that the parser allows, goes on while any of them can, stops at the first match of a lazy one, and never
backs up. So where one ends depends on the others. They are found here ahead of time, by following the grammar as a
finite automaton in which a rule may return to any of its callers.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from structout.meter import spend
from structout.pattern.automaton import cached, is_live
from structout.pattern.charset import CharSet
from structout.pattern.lexing import Reading, cut_short, first_chars, greedy
from structout.pattern.terms import ANYTHING, NOTHING, Term, Words, both, chars, concat, either
from structout.syntax.expr import Expr, Json, Loop, Sequence, Special, Terminal, Tokens, children

_STARTS_OF_JSON = CharSet.of('{["-0123456789tfn')


class TerminalStrings(NamedTuple):
    """The strings of a terminal, none of which is empty."""

    term: Term
    is_lazy: bool = False


def set_readings(
    root: Expr, gap: Expr, lexemes: Mapping[Terminal, TerminalStrings], ignored: list[TerminalStrings]
) -> None:
    """Give readings to those of `lexemes` that have none. Each stands in one place. `gap` is what is ignored."""
    graph = _Graph(root, gap)
    rivals: dict[Terminal, set[TerminalStrings]] = defaultdict(lambda: set(ignored))
    followers: dict[Terminal, set[CharSet]] = defaultdict(lambda: {first_chars(term) for term, _ in ignored})
    states, known = [(frozenset[Hashable]([(root, 0)]), list[Expr]())], set()
    for points, previous in states:
        alike: dict[object, list[tuple[Expr, Hashable]]] = defaultdict(list)
        for leaf, end in graph.leaves_at(points):
            alike[lexemes[leaf] if isinstance(leaf, Terminal) else leaf].append((leaf, end))
        running = [key for key in alike if isinstance(key, TerminalStrings)]
        firsts = {first_chars(term) for term, _ in running} | {
            _STARTS_OF_JSON for key in alike if isinstance(key, Json)
        }
        spend(4 + len(alike))
        for leaf in previous:
            if isinstance(leaf, Terminal):
                followers[leaf] |= firsts
        if points in known:
            continue
        known.add(points)
        by_first = _by_first_char(running)
        for key, places in alike.items():
            if isinstance(key, TerminalStrings):
                others = by_first.get(_first_char(key), []) + by_first.get(None, []) if _first_char(key) else running
                spend(len(places) * (1 + len(others) // 8))
                for leaf, _ in places:
                    assert isinstance(leaf, Terminal)
                    rivals[leaf].update(others)
            states.append((frozenset([end for _, end in places]), [leaf for leaf, _ in places]))
    for terminal, lexeme in lexemes.items():
        if not terminal.readings:
            terminal.readings = _readings(lexeme, frozenset(rivals[terminal]), frozenset(followers[terminal]))
        # llguidance would leave such a terminal only at its limit, which no text can count on.
        if terminal.max_tokens and not any(_may_precede(reading, followers[terminal]) for reading in terminal.readings):
            terminal.readings = tuple(Reading(reading.term) for reading in terminal.readings)


def _may_precede(reading: Reading, followers: Iterable[CharSet]) -> bool:
    return any(not first_chars(reading.ahead).isdisjoint(members) for members in followers)


def _first_char(lexeme: TerminalStrings) -> str | None:
    """For a literal. A grammar may allow thousands of those at once, of which few start alike."""
    return lexeme.term.texts[0][0] if isinstance(lexeme.term, Words) and len(lexeme.term.texts) == 1 else None


def _by_first_char(lexemes: list[TerminalStrings]) -> dict[str | None, list[TerminalStrings]]:
    groups = defaultdict(list)
    for lexeme in lexemes:
        groups[_first_char(lexeme)].append(lexeme)
    return groups


@cached
def _readings(
    lexeme: TerminalStrings, rivals: frozenset[TerminalStrings], followers: frozenset[CharSet]
) -> tuple[Reading, ...]:
    spend(2 + len(rivals))
    term, is_lazy = lexeme
    near = [rival for rival in rivals - {lexeme} if not first_chars(rival.term).isdisjoint(first_chars(term))]
    if (lazy := either(*(rival.term for rival in (lexeme, *near) if rival.is_lazy))) is not NOTHING:
        term = cut_short(term, lazy, is_lazy)
    if not is_live(term):
        return ()
    if is_lazy or not followers:
        return (Reading(term),)
    onward = CharSet.union(followers)
    if not _first_char(lexeme):
        longer = concat(term, chars(onward), ANYTHING)
        near = [rival for rival in near if is_live(both(longer, rival.term))]
    return greedy(term, either(*(rival.term for rival in near)), onward)


class _Graph:
    """The points between the parts of expressions, and the leaves that lead from one to another."""

    def __init__(self, root: Expr, gap: Expr) -> None:
        self._skips: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._leaves: dict[Hashable, list[tuple[Expr, Hashable]]] = defaultdict(list)
        compounds, known = [root], {root}
        for expr in compounds:
            for start, child, end in self._links(expr):
                spend(3)
                if isinstance(child, Terminal | Json | Special | Tokens):
                    self._leaves[start].append((child, end))
                elif child is gap or isinstance(child, Term):
                    self._skips[start].append(end)
                else:
                    self._skips[start].append((child, 0))
                    self._skips[child, -1].append(end)
                    if child not in known:
                        known.add(child)
                        compounds.append(child)

    def _links(self, expr: Expr) -> Iterable[tuple[Hashable, Expr, Hashable]]:
        entry, leave = (expr, 0), (expr, -1)
        if isinstance(expr, Sequence):
            points = pairwise([*((expr, index) for index in range(len(expr.parts))), leave])
            return [(start, part, end) for part, (start, end) in zip(expr.parts, points, strict=True)]
        if isinstance(expr, Loop):
            self._skips[entry] += [leave] * (expr.low == 0)
            self._skips[leave] += [entry] * (expr.high != 1)
        return [(entry, child, leave) for child in children(expr)]

    def leaves_at(self, starts: Iterable[Hashable]) -> Iterator[tuple[Expr, Hashable]]:
        """The leaves that may come next, each with the point after it."""
        points = list(starts)
        known = set(points)
        for point in points:
            yield from self._leaves.get(point, ())
            for other in self._skips.get(point, ()):
                if other not in known:
                    known.add(other)
                    points.append(other)
        spend(len(points))
