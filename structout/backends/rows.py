"""Batches, for an engine that fills one row at a time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from structout.backends.protocol import Cursor, EngineError


def fill_each(cursors: Sequence[Cursor], rows: NDArray[np.int32]) -> list[EngineError | None]:
    errors: list[EngineError | None] = [None] * len(cursors)
    for index, cursor in enumerate(cursors):
        try:
            cursor.fill(rows[index])
        except EngineError as error:
            errors[index] = error
    return errors
