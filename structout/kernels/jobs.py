"""What a kernel is given. The one for the CPU, Triton's and the reference in torch all do the same with it."""

from typing import Any, NamedTuple

import numpy as np

from structout.core.endings import NO_ENDINGS
from structout.core.masks.table import Int32s, MaskTable


class Jobs(NamedTuple):
    """Job `i` works on row `targets[i]` of the logits, or on row `i` if there are no `targets`.

    If there are `spans`, it first moves scores between the tokens of `endings[slice(*spans[i])]`. Then it applies
    the mask `table.rows[numbers[i]]` or, for a negative number, `scratch.rows[~numbers[i]]`.
    """

    table: Any
    """A `MaskTable`, `LooseRows`, or a tensor on the logits' device."""
    scratch: MaskTable | None
    numbers: Int32s
    skips_zero: bool = False
    """Whether the number 0 stands for no mask at all."""
    endings: Int32s = NO_ENDINGS
    spans: Int32s = np.empty((0, 2), np.int32)
    targets: Int32s = np.empty(0, np.int32)
