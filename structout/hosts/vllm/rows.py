"""The array in which vLLM takes a step's masks."""

import numpy as np

from structout.core.masks.table import Int32s
from structout.kernels import BatchMask

_UNKNOWN = -1


class MaskBuffer:
    """One array for all steps, as vLLM's own manager has. A row is copied only if it holds another mask than before."""

    def __init__(self) -> None:
        self._rows: Int32s = np.empty((0, 0), np.int32)
        self._table: object = None
        self._numbers: Int32s = np.empty(0, np.int32)

    def fill(self, mask: BatchMask) -> Int32s:
        numbers, source = mask._number_array(), mask._table.rows
        count = len(numbers)
        if count > len(self._rows) or mask._table is not self._table:
            if count > len(self._rows):
                self._rows = np.empty((2 * count, source.shape[1]), np.int32)
            self._table, self._numbers = mask._table, np.full(len(self._rows), _UNKNOWN, np.int32)
        changed = np.flatnonzero(numbers != self._numbers[:count])
        self._numbers[:count] = numbers
        # Indexing with arrays would copy each row twice, and numpy's slices cost twice as much as a memoryview's.
        size, ours, theirs = source.strides[0], self._rows.data.cast("B"), source.data.cast("B")
        for to, start in zip((changed * size).tolist(), (numbers[changed] * np.int64(size)).tolist(), strict=True):
            ours[to : to + size] = theirs[start : start + size]
        return self._rows[:count]

    def edit(self, start: int, count: int) -> Int32s:
        """Some rows of the last step, to be written to."""
        self._numbers[start : start + count] = _UNKNOWN
        return self._rows[start : start + count]
