"""The terminals that llguidance's lexer runs side by side.

It starts all that the parser allows, goes on while any of them can, stops at the first match of a lazy one, and never
backs up. So where one ends depends on the others. They are found here ahead of time.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from structout.memos import memoized
from structout.meter import spend
from structout.pattern.charset import CharSet
from structout.pattern.lexing import Reading, cut_short, first_chars, greedy
from structout.pattern.search import is_live
from structout.pattern.terms import ANYTHING, EMPTY, NOTHING, Term, Words, both, chars, concat, either
from structout.syntax.expr import Expr, Json, Terminal
from structout.syntax.follow import FollowGraph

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
    rivals: dict[Terminal, set[TerminalStrings]] = defaultdict(lambda: set(ignored))
    followers: dict[Terminal, set[CharSet]] = defaultdict(lambda: {first_chars(term) for term, _ in ignored})
    states, known = [(frozenset([graph.start]), list[Expr]())], set()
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


@memoized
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
