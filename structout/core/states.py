"""States, and the edges that tokens make between them. A warm step reads nothing else."""

from itertools import count
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from structout.core.masks.cache import NO_MASK
from structout.core.positions.lexemes import Text
from structout.core.positions.position import PRIVATE, Position, Stack
from structout.pattern.terms import ANYTHING

UNKNOWN_NEED: Final = 1 << 60
_FIRST_SIZE: Final = 16
_ids: Final = count(1)


@final
@mypyc_attr(acyclic=True)
class State:
    """A warm step reads `mask` and `need`, and looks up `id` with the token."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.is_shared = position.flags & PRIVATE == 0
        self.id: i64 = next(_ids) if self.is_shared else 0
        self.mask: i64 = NO_MASK
        self.need: i64 = UNKNOWN_NEED
        """A budget of so many tokens leaves the mask as it is."""
        top = position.top if isinstance(position, Stack) else None
        self.counts_chars = isinstance(top, Text) and top.term is ANYTHING and not (top.pending or top.nullable)
        """Whether all tokens of plain characters and one length lead to one state."""
        self.loops = False
        """Whether they all lead back to this one, as in a string with no length. That spares most tokens a look-up."""


@final
@mypyc_attr(acyclic=True)
class _Edge:
    def __init__(self, key: i64, target: State, other: "_Edge | None") -> None:
        self.key = key
        self.target = target
        self.other = other
        """The next one in the same bucket."""


@final
@mypyc_attr(acyclic=True)
class EdgeTable:
    """A hash table with chains. A dict would allocate an int for each key, and take a quarter of a warm step.

    An edge never changes, so a race between threads at worst loses one.
    """

    def __init__(self) -> None:
        self._buckets: list[_Edge | None] = [None] * _FIRST_SIZE
        self._count: i64 = 0

    def get(self, key: i64) -> State | None:
        buckets = self._buckets
        edge = buckets[_place(key, len(buckets))]
        while edge is not None and edge.key != key:
            edge = edge.other
        return None if edge is None else edge.target

    def add(self, key: i64, target: State) -> None:
        buckets = self._buckets
        self._count += 1
        if self._count > len(buckets):
            larger: list[_Edge | None] = [None] * (4 * len(buckets))
            for edge in buckets:
                while edge is not None:
                    _insert(larger, edge.key, edge.target)
                    edge = edge.other
            self._buckets = buckets = larger
        _insert(buckets, key, target)


def _insert(buckets: list[_Edge | None], key: i64, target: State) -> None:
    place = _place(key, len(buckets))
    buckets[place] = _Edge(key, target, buckets[place])


def _place(key: i64, size: i64) -> i64:
    return (key ^ key >> 11) & size - 1
