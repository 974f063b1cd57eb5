"""The cycles of a directed graph."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from math import inf
from typing import TypeVar

_N = TypeVar("_N", bound=Hashable)


def components(roots: Iterable[_N], successors: Mapping[_N, Sequence[_N]]) -> Iterator[list[_N]]:
    """The groups of nodes that lead to each other, each after all that it leads to (Tarjan, 1972)."""
    lowest: dict[_N, float] = {}
    for root in roots:
        if root in lowest:
            continue
        lowest[root] = 0
        unplaced, path = [root], [(root, iter(successors[root]), 0)]
        while path:
            node, unvisited, place = path[-1]
            if (fresh := next((other for other in unvisited if other not in lowest), None)) is not None:
                path.append((fresh, iter(successors[fresh]), len(unplaced)))
                lowest[fresh] = len(unplaced)
                unplaced.append(fresh)
                continue
            path.pop()
            lowest[node] = min(lowest[other] for other in (node, *successors[node]))
            if lowest[node] == place:
                group, unplaced[place:] = unplaced[place:], []
                lowest.update(dict.fromkeys(group, inf))
                yield group
