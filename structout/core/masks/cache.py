"""The masks, splits and states that are kept for reuse, within a bound in bytes.

Each kind has its share of the bound, and is dropped when it outgrows that: masks and splits all at once, and states a
grammar at a time. So a hit does no bookkeeping. No result depends on what is kept.
"""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import count
from typing import Final, final

import numpy as np
from mypy_extensions import i64

from structout.core.masks.rows import Row, new_id
from structout.core.masks.splits import SplitTable
from structout.core.masks.table import MaskTable
from structout.core.masks.vocabulary import Vocabulary
from structout.limits import Limits

NO_MASK: Final = -1
GENERATION_ROWS: Final = 1 << 28
_KEY_BYTES: Final = 130
_bases: Final[Iterator[int]] = count(0, GENERATION_ROWS)


@final
class CacheGeneration:
    """The masks since the last eviction. A batch in flight keeps its table alive.

    A *mask id* is `base` plus the number of a row. No other generation has it, so a stale one simply misses.
    """

    def __init__(self, vocabulary: Vocabulary, limit: int) -> None:
        self.base: i64 = next(_bases)
        self.table = MaskTable(vocabulary.size, capacity=min(limit, 1 << 30) // (4 * vocabulary.words) + 64)
        self.by_key: dict[bytes, int] = {}
        """Mask ids, by the key of a walk or of a bad-word filter."""
        self._copies: dict[int, int] = {}
        self.nbytes: i64 = 0
        self._row_bytes = 4 * vocabulary.words
        self._rows: i64 = 0
        self.empty = self.add(np.zeros(vocabulary.words, np.int32))

    def has(self, mask: i64) -> bool:
        return 0 <= mask - self.base < GENERATION_ROWS

    def add(self, row: Row, key: bytes | None = None) -> i64:
        number: i64 = self.table.add(row)
        if number >= self._rows:
            self.nbytes += (number + 1 - self._rows) * (self._row_bytes + _KEY_BYTES)
            self._rows = number + 1
        if key is not None:
            self.by_key[key] = self.base + number
            self.nbytes += _KEY_BYTES + len(key)
        return self.base + number

    def copy(self, mask: i64, source: "CacheGeneration") -> i64:
        """The id here of a mask of another cache, whose rows may have another width."""
        copy = self._copies.get(mask)
        if copy is None:
            theirs, row = source.read(mask), np.zeros(self.table.words, np.int32)
            row[: len(theirs)] = theirs[: len(row)]
            copy = self._copies[mask] = self.add(row)
            self.nbytes += _KEY_BYTES
        return copy

    def read(self, mask: i64) -> Row:
        """The row, read-only."""
        row: Row = self.table.rows[mask - self.base]
        return row

    def allows(self, mask: i64, token: i64) -> bool:
        word: i64 = self.table.rows.item(mask - self.base, token >> 5)
        return word >> (token & 31) & 1 != 0


class CacheOwner:
    """Something that keeps states, or what it has learnt of them, and drops those when asked."""

    def __init__(self) -> None:
        self.charged: i64 = 0

    def forget(self) -> None:
        raise NotImplementedError


@final
class MaskCache:
    """Shared by all grammars of one compiler, and by all threads. A race at worst computes something twice."""

    def __init__(self, vocabulary: Vocabulary, limits: Limits) -> None:
        self.vocabulary = vocabulary
        self.limits = limits
        self._eighth: i64 = min(limits.mask_cache_bytes, 1 << 50) // 8
        self.generation = CacheGeneration(vocabulary, 3 * self._eighth)
        self.splits = SplitTable(vocabulary, self._eighth)
        self._owners: OrderedDict[CacheOwner, None] = OrderedDict()
        self._state_bytes: i64 = 0
        self._stop_sets: dict[frozenset[int], int] = {}
        self.masks_from_core = 0
        self.masks_from_engine = 0
        self.evictions = 0

    def number_of(self, stops: frozenset[int]) -> i64:
        """A number for a set of stop tokens, by which grammars share masks. Clients choose them, so few are kept."""
        if len(self._stop_sets) > 64:
            self._stop_sets = {}
        return self._stop_sets.setdefault(stops, new_id())

    def misses(self) -> int:
        return self.masks_from_core + self.masks_from_engine

    def nbytes(self) -> int:
        return self.generation.nbytes + self.splits.nbytes() + self.splits.trie_bytes + self._state_bytes

    def trim(self) -> CacheGeneration:
        """Evict what is over its share, and give the generation to use. A step may overshoot by what it adds."""
        if self.splits.nbytes() > 2 * self._eighth:
            self.splits = SplitTable(self.vocabulary, self._eighth)
        if self.generation.nbytes > 3 * self._eighth:
            self._next_generation()
        return self.generation

    def charge(self, owner: CacheOwner, nbytes: i64) -> None:
        if not owner.charged:
            self._owners[owner] = None
        owner.charged += nbytes
        self._state_bytes += nbytes
        while self._state_bytes > 2 * self._eighth:
            try:
                oldest, _ = self._owners.popitem(last=False)
            except KeyError:  # Another thread has taken the last.
                break
            self.release(oldest)

    def release(self, owner: CacheOwner) -> None:
        self._owners.pop(owner, None)
        self._state_bytes = self._state_bytes - owner.charged if self._owners else 0
        owner.charged = 0
        owner.forget()

    def clear(self) -> None:
        for owner in list(self._owners):
            self.release(owner)
        self.splits = SplitTable(self.vocabulary, self._eighth)
        self.generation = CacheGeneration(self.vocabulary, 0)

    def _next_generation(self) -> None:
        self.evictions += 1
        self.generation = CacheGeneration(self.vocabulary, 3 * self._eighth)
