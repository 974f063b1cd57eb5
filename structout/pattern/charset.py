"""Sets of Unicode scalar values."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Final, final

from mypy_extensions import mypyc_attr

from structout.meter import spend

_SURROGATES = range(0xD800, 0xE000)
# The order in which a set offers its members, so that made-up text is short in UTF-8 and easy to read.
_PREFERRED: Final[list[tuple[int, int]]] = [
    *((0x61, 0x7A), (0x30, 0x39), (0x41, 0x5A), (0x23, 0x2F), (0x3A, 0x40), (0x5B, 0x5B), (0x5D, 0x60)),
    *((0x7B, 0x7E), (0x20, 0x21), (0x22, 0x22), (0x5C, 0x5C), (0xA1, 0x10FFFF), (0, 0x1F), (0x7F, 0xA0)),
]


@final
@mypyc_attr(acyclic=True)
class CharSet:
    """`bounds` are the code points at which membership flips, ascending. No set holds a surrogate."""

    def __init__(self, bounds: tuple[int, ...] = ()) -> None:
        self.bounds: Final = bounds
        self._hash: Final = hash(bounds)
        self._plainest = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CharSet) and self.bounds == other.bounds

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"CharSet({self.bounds})"

    @property
    def nbytes(self) -> int:
        return 100 + 16 * len(self.bounds)

    @staticmethod
    def of(text: str) -> "CharSet":
        return CharSet.of_ranges([(ord(char), ord(char)) for char in text])

    @staticmethod
    def of_ranges(ranges: Iterable[tuple[int, int]]) -> "CharSet":
        """The union of inclusive ranges."""
        bounds: list[int] = []
        for low, high in sorted(ranges):
            if not bounds or low > bounds[-1]:
                if low <= high:
                    bounds += (low, high + 1)
            elif high >= bounds[-1]:
                bounds[-1] = high + 1
        if bounds and bounds[-1] > _SURROGATES.start:
            # Cut the surrogates out, and close or reopen whatever range runs into them.
            before, after = bisect_left(bounds, _SURROGATES.start), bisect_right(bounds, _SURROGATES.stop)
            bounds[before:after] = [_SURROGATES.start] * (before % 2) + [_SURROGATES.stop] * (after % 2)
        return CharSet(tuple(bounds))

    @staticmethod
    def union(sets: Iterable["CharSet"]) -> "CharSet":
        ranges = [span for members in sets for span in members.ranges()]
        spend(len(ranges) // 2)
        return CharSet.of_ranges(ranges)

    def ranges(self) -> list[tuple[int, int]]:
        """The inclusive ranges, ascending."""
        return [(self.bounds[at], self.bounds[at + 1] - 1) for at in range(0, len(self.bounds), 2)]

    def overlaps(self, low: int, high: int) -> bool:
        index = bisect_right(self.bounds, low)
        return index % 2 == 1 or (index < len(self.bounds) and self.bounds[index] <= high)

    def isdisjoint(self, other: "CharSet") -> bool:
        few, many = (self.bounds, other) if len(self.bounds) < len(other.bounds) else (other.bounds, self)
        return not any(many.overlaps(few[at], few[at + 1] - 1) for at in range(0, len(few), 2))

    def __contains__(self, char: str) -> bool:
        return bisect_right(self.bounds, ord(char)) % 2 == 1

    def __iter__(self) -> Iterator[str]:
        """The members, the plainest first."""
        for first, last in _PREFERRED:
            for at in range(bisect_right(self.bounds, first) & ~1, bisect_right(self.bounds, last), 2):
                yield from map(chr, range(max(self.bounds[at], first), min(self.bounds[at + 1], last + 1)))

    def plainest(self) -> str:
        """The first member that it offers. Searches ask this of each edge."""
        self._plainest = self._plainest or next(iter(self))
        return self._plainest

    def __len__(self) -> int:
        return sum(self.bounds[1::2]) - sum(self.bounds[::2])

    def __or__(self, other: "CharSet") -> "CharSet":
        return CharSet.union((self, other))

    def __xor__(self, other: "CharSet") -> "CharSet":
        return CharSet(tuple(sorted(set(self.bounds).symmetric_difference(other.bounds))))

    def __invert__(self) -> "CharSet":
        return self ^ ALL_CHARS

    def __and__(self, other: "CharSet") -> "CharSet":
        return self ^ other ^ (self | other)

    def __sub__(self, other: "CharSet") -> "CharSet":
        return (self | other) ^ other


ALL_CHARS: Final = CharSet.of_ranges([(0, 0x10FFFF)])


def plainness(char: str) -> int:
    """A sort key that puts characters in the order in which sets offer them."""
    code = ord(char)
    return next(rank for rank, (low, high) in enumerate(_PREFERRED) if low <= code <= high) << 21 | code
