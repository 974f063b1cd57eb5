"""The masks of one step."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from structout.core.masks.table import UNCONSTRAINED, Int32s, MaskTable


class LooseRows(NamedTuple):
    """Rows that belong to no table, and so are of use for one step only."""

    rows: Int32s
    has_unconstrained: bool = False
    """Whether the row numbered `UNCONSTRAINED` is that, as it is in a table."""


class BatchMask:
    """One mask for each row of a batch, to be given to `apply_bitmask`. It never changes.

    Its rows are numbers into a table, so no mask is copied until `numpy` is called, and a pickle holds each distinct
    mask once.
    """

    __slots__ = ("_array", "_failed", "_numbers", "_table")

    def __init__(self, table: MaskTable | LooseRows, numbers: list[int], failed: tuple[int, ...] = ()) -> None:
        self._table = table
        self._numbers = numbers
        self._array: Int32s | None = None
        self._failed = failed

    @property
    def failed(self) -> tuple[int, ...]:
        """The indices of the matchers that are in error."""
        return self._failed

    @staticmethod
    def _unconstrained(count: int, vocab_size: int | None) -> "BatchMask":
        """Rows that leave their logits alone. If no tokenizer has been loaded, their width may be unknown."""
        return BatchMask(
            LooseRows(np.full((1, -(-(vocab_size or 0) // 32)), -1, np.int32), True), [UNCONSTRAINED] * count
        )

    def numpy(self) -> Int32s:
        """A new `[rows, words]` array, in which token `t` is bit `t % 32` of word `t // 32`, and 1 allows it."""
        return self._table.rows.take(self._number_array(), axis=0)

    def __len__(self) -> int:
        return len(self._numbers)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a BatchMask cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        failed = f", failed={self.failed}" if self.failed else ""
        sizes = f"rows={len(self)}, distinct={len(set(self._numbers))}, words={self._table.rows.shape[1]}"
        return f"BatchMask({sizes}{failed})"

    def __reduce__(self) -> tuple[Any, ...]:
        skips = self._skips_rows()
        places = {UNCONSTRAINED: UNCONSTRAINED} if skips else {}
        numbers = [places.setdefault(number, len(places)) for number in self._numbers]
        return BatchMask, (LooseRows(self._table.rows.take(list(places), axis=0), skips), numbers, self.failed)

    def _skips_rows(self) -> bool:
        return self._table.has_unconstrained and UNCONSTRAINED in self._numbers

    def _number_array(self) -> Int32s:
        if self._array is None:
            self._array = np.fromiter(self._numbers, np.int32, len(self._numbers))
        return self._array
