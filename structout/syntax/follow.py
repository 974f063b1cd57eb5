"""What may follow what in a grammar, which is read as a finite automaton: a rule may return to any of its callers."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count, pairwise
from typing import TypeAlias

from structout.meter import spend
from structout.pattern.terms import EMPTY, Term
from structout.syntax.expr import Expr, Json, Loop, Sequence, Special, Terminal, Tokens, children

Point: TypeAlias = int
"""A place between two parts of an expression, or at one of its ends."""


class FollowGraph:
    """The points of a grammar, and the leaves that lead from one to another.

    `read_as` gives what to take each part for.
    """

    def __init__(self, root: Expr, read_as: Callable[[Expr], Expr]) -> None:
        self.leaves: dict[Point, list[tuple[Expr, Point]]] = defaultdict(list)
        self._skips: dict[Point, list[Point]] = defaultdict(list)
        """The points that can be reached without any text."""
        self._points = count()
        self.start: Point = next(self._points)
        ends = {root: (self.start, next(self._points))}
        compounds = [root]
        for expr in compounds:
            for start, written, end in self._links(expr, *ends[expr]):
                spend(3)
                part = read_as(written)
                if isinstance(part, (Term, Terminal, Json, Special, Tokens)):
                    if part is not EMPTY:
                        self.leaves[start].append((part, end))
                    if isinstance(part, Term) and part.nullable:
                        self._skips[start].append(end)
                    continue
                if part not in ends:
                    ends[part] = next(self._points), next(self._points)
                    compounds.append(part)
                entry, leave = ends[part]
                self._skips[start].append(entry)
                self._skips[leave].append(end)

    def _links(self, expr: Expr, entry: Point, leave: Point) -> list[tuple[Point, Expr, Point]]:
        if isinstance(expr, Sequence):
            points = pairwise([entry, *(next(self._points) for _ in expr.parts[1:]), leave])
            return [(start, part, end) for part, (start, end) in zip(expr.parts, points, strict=True)]
        if isinstance(expr, Loop) and expr.low == 0:
            self._skips[entry].append(leave)
        if isinstance(expr, Loop) and expr.high != 1:
            self._skips[leave].append(entry)
        return [(entry, child, leave) for child in children(expr)]

    def fronts(self, starts: Iterable[Point]) -> frozenset[Point]:
        """The points that have `leaves`, among those that can be reached from `starts` without any text."""
        reached = fresh = set(starts)
        while fresh := {other for point in fresh for other in self._skips[point] if other not in reached}:
            reached |= fresh
        spend(len(reached))
        return frozenset(self.leaves.keys() & reached)
