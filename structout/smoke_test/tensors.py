"""Whether any weights are lost. They are read from the file a part at a time, and not run."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from structout.errors import StructoutError
from structout.models.gguf import GgufModel
from structout.models.shards import Tensor, block_of
from structout.tokenizer.sentencepiece import Kind

_PART = 1 << 22
"""How many weights are read at once."""
_MOST_ZERO_ROWS = 32

# Unpacking takes minutes for a large model. A block can only be NaN, or all zeros, through its float16 scales.
_SCALE_OFFSETS = {
    **dict.fromkeys(("Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS"), (0,)),
    **dict.fromkeys(("F16", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S"), (0,)),
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
}
_EXPONENT, _MAGNITUDE = 0x7C00, 0x7FFF


def check_values(model: GgufModel) -> str:
    kinds = np.asarray(model.header.token_kinds)
    for tensor in model.tensors():
        name = tensor.info.name
        if GGMLQuantizationType(tensor.info.type).name in ("I8", "I16", "I32", "I64", "F64"):
            continue  # tables, not weights
        zero_rows = np.concatenate(list(_zero_rows(tensor)))
        if zero_rows.all() and name.endswith(".weight"):
            raise StructoutError(f"{name} is all zeros")
        if "token_embd" in name or name == "output.weight":  # Special and spare tokens may never have been trained.
            zero_rows[: len(kinds)] &= kinds[: len(zero_rows)] == Kind.NORMAL
        edges = np.flatnonzero(np.diff(zero_rows, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2):
            if end - start > _MOST_ZERO_ROWS:
                raise StructoutError(f"{name} has {(end - start) * tensor.info.shape[0]:,} zeros from row {start:,} on")
    return "no NaN, and no stretch of zeros"


def _zero_rows(tensor: Tensor) -> Iterator[NDArray[np.bool_]]:
    """Whether each row is all zeros. A value that is not finite is an error."""
    offsets = _SCALE_OFFSETS.get(GGMLQuantizationType(tensor.info.type).name)
    step = max(1, _PART // tensor.info.shape[0])
    for start in range(0, len(tensor.rows()), step):
        part = slice(start, start + step)
        values: NDArray[Any]
        if offsets:
            halves, per_block = tensor.rows()[part].view(np.uint16), block_of(tensor.info)[1] // 2
            values = np.hstack([halves[:, offset // 2 :: per_block] for offset in offsets]) & _MAGNITUDE
            is_finite = values.max() < _EXPONENT
        else:
            with np.errstate(all="ignore"):
                values = tensor.weights(part)
            is_finite = np.isfinite(values).all()
        if not is_finite:
            raise StructoutError(f"{tensor.info.name} has weights that are NaN or infinite")
        yield np.logical_not(values.any(axis=1))
