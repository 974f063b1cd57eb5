"""The terminals that llguidance's lexer runs side by side.

It starts all that the parser allows, goes on while any of them can, stops at the first match of a lazy one, and never
backs up. So where one ends depends on the others. They are found here ahead of time.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from structout.meter import spend
from structout.pattern.charset import CharSet
from structout.pattern.lexing import Reading, cut_short, first_chars, greedy
from structout.pattern.search import is_live
from structout.pattern.terms import ANYTHING, EMPTY, NOTHING, Term, Words, both, chars, concat, either
from structout.syntax.expr import Expr, Json, Terminal
from structout.syntax.follow import FollowGraph, Point

_STARTS_OF_JSON = CharSet.of('{["-0123456789tfn')


class TerminalStrings(NamedTuple):
    """The strings of a terminal, none of which is empty."""

    term: Term
    is_lazy: bool = False


def set_readings(
    root: Expr, gap: Expr, lexemes: Mapping[Terminal, TerminalStrings], ignored: list[TerminalStrings]
) -> None:
    """Give readings to those of `lexemes` that have none. Each stands in one place. `gap` is what is ignored."""
    graph = FollowGraph(root, lambda part: EMPTY if part is gap or isinstance(part, Term) else part)
    lexer, readings_of = _LexerStates(graph, lexemes), cache(_readings)
    starts_of_ignored = CharSet.union(first_chars(term) for term, _ in ignored)
    for terminal, lexeme in lexemes.items():
        followers = CharSet.union([starts_of_ignored, *lexer.followers[terminal]])
        if not terminal.readings:
            spend(sum(map(len, lexer.rivals[terminal])) // 8)
            terminal.readings = readings_of(lexeme, frozenset(ignored).union(*lexer.rivals[terminal]), followers)
        # llguidance would leave such a terminal only at its limit, which no text can count on.
        if terminal.max_tokens and all(first_chars(one.ahead).isdisjoint(followers) for one in terminal.readings):
            terminal.readings = tuple(Reading(reading.term) for reading in terminal.readings)


class _LexerStates:
    """Each set of terminals that the lexer may start together, found by reading one terminal after another."""

    def __init__(self, graph: FollowGraph, lexemes: Mapping[Terminal, TerminalStrings]) -> None:
        self.rivals: dict[Expr, set[frozenset[TerminalStrings]]] = defaultdict(set)
        """The terminals that may run beside each, in groups."""
        self.followers: dict[Expr, set[CharSet]] = defaultdict(set)
        """The characters that may come after each."""
        self._graph = graph
        self._lexemes = lexemes
        self._pending: list[list[tuple[Expr, Point]]] = []
        """Leaves that read the same text, each with the point after it."""
        fronts_after, first_chars_at = cache(graph.fronts), cache(self._visit)
        first_chars_at(graph.fronts([graph.start]))
        for places in self._pending:
            members = first_chars_at(fronts_after(frozenset([end for _, end in places])))
            for leaf, _ in places:
                self.followers[leaf].add(members)

    def _visit(self, fronts: frozenset[Point]) -> CharSet:
        """Note the rivals among the leaves at these points, and give the characters with which they start."""
        alike: dict[object, list[tuple[Expr, Point]]] = defaultdict(list)
        for front in fronts:
            for leaf, end in self._graph.leaves[front]:
                alike[self._lexemes[leaf] if isinstance(leaf, Terminal) else leaf].append((leaf, end))
        self._pending += alike.values()
        running = frozenset([key for key in alike if isinstance(key, TerminalStrings)])
        spend(4 + 2 * sum(map(len, alike.values())))
        by_first = _by_first_char(running)
        patterns = by_first.pop(None, frozenset())
        for first, group in (*by_first.items(), (None, patterns)):
            for lexeme in group:
                for leaf, _ in alike[lexeme]:
                    self.rivals[leaf].update((group, patterns) if first else (running,))
        has_json = any(isinstance(key, Json) for key in alike)
        return CharSet.union({first_chars(term) for term, _ in running} | ({_STARTS_OF_JSON} if has_json else set()))


def _first_char(lexeme: TerminalStrings) -> str | None:
    """None unless it is one literal. A grammar may allow thousands of those at once, of which few start alike."""
    return lexeme.term.texts[0][0] if isinstance(lexeme.term, Words) and len(lexeme.term.texts) == 1 else None


def _by_first_char(lexemes: Iterable[TerminalStrings]) -> dict[str | None, frozenset[TerminalStrings]]:
    groups = defaultdict(list)
    for lexeme in lexemes:
        groups[_first_char(lexeme)].append(lexeme)
    return {first: frozenset(group) for first, group in groups.items()}


def _readings(lexeme: TerminalStrings, rivals: frozenset[TerminalStrings], followers: CharSet) -> tuple[Reading, ...]:
    spend(2 + len(rivals))
    term, is_lazy = lexeme
    near = [rival for rival in rivals - {lexeme} if not first_chars(rival.term).isdisjoint(first_chars(term))]
    if (lazy := either(*(rival.term for rival in (lexeme, *near) if rival.is_lazy))) is not NOTHING:
        term = cut_short(term, lazy, is_lazy)
    if not is_live(term):
        return ()
    if is_lazy or not followers:
        return (Reading(term),)
    if not _first_char(lexeme):
        longer = concat(term, chars(followers), ANYTHING)
        near = [rival for rival in near if is_live(both(longer, rival.term))]
    return greedy(term, either(*(rival.term for rival in near)), followers)
