"""What may follow what in a grammar, which is read as a finite automaton: a rule may return to any of its callers."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import pairwise

from structout.meter import spend
from structout.pattern.terms import EMPTY, Term
from structout.syntax.expr import Expr, Json, Loop, Sequence, Special, Terminal, Tokens, children


class FollowGraph:
    """The points between the parts of expressions, and the leaves that lead from one to another.

    `read_as` gives what to take each part for.
    """

    def __init__(self, root: Expr, read_as: Callable[[Expr], Expr]) -> None:
        self.start: Hashable = (root, 0)
        self.leaves: dict[Hashable, list[tuple[Expr, Hashable]]] = defaultdict(list)
        self._skips: dict[Hashable, list[Hashable]] = defaultdict(list)
        compounds, known = [root], {root}
        for expr in compounds:
            for start, written, end in self._links(expr):
                spend(3)
                part = read_as(written)
                if isinstance(part, Term | Terminal | Json | Special | Tokens):
                    if part is not EMPTY:
                        self.leaves[start].append((part, end))
                    if isinstance(part, Term) and part.nullable:
                        self._skips[start].append(end)
                else:
                    self._skips[start].append((part, 0))
                    self._skips[part, -1].append(end)
                    if part not in known:
                        known.add(part)
                        compounds.append(part)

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
            yield from self.leaves.get(point, ())
            for other in self._skips.get(point, ()):
                if other not in known:
                    known.add(other)
                    points.append(other)
        spend(len(points))
