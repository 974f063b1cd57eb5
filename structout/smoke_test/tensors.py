"""The checks that read the weights from the file, a part at a time, without running them."""

import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from structout.errors import StructoutError
from structout.models.shards import Tensor, block_of
from structout.models.sources import GgufModel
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

_STREAM_MATRIX = re.compile(r"blk\.(\d+)\.(?:attn_(?:q|k|v|qkv)|ffn_(?:gate|up)|(attn_output|ffn_down))\.weight")
"""The matrices that read the residual stream by their columns, or, in the last group, write it by their rows."""
_FEWEST_CHANNELS, _MOST_CHANNELS = 512, 1024
_LIKENESS = 0.25
"""Unrelated profiles of 512 channels correlate by 0 ± 0.044."""


def check_values(model: GgufModel) -> str:
    kinds = np.asarray(model.header.get("tokenizer.ggml.token_type", array, ()))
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


def check_layout(model: GgufModel) -> str:
    """Training makes some channels of the residual stream large, in all matrices of nearby layers.

    So the sizes of a matrix's columns correlate with those of its neighbours'. If its rows do instead, it has been
    transposed. That can cost less perplexity than quantizing does, so running the model would not show it.
    """
    likeness = list(channel_likeness(model.tensors()))
    if transposed := [(across, name) for name, along, across in likeness if across > max(_LIKENESS, 2 * along)]:
        across, name = max(transposed)
        raise StructoutError(f"{name} is transposed: only then do its channels match its neighbours' ({across:.2f})")
    return f"none of {len(likeness):,} square matrices is transposed" if likeness else "no large matrix is square"


def channel_likeness(tensors: Sequence[Tensor]) -> Iterator[tuple[str, float, float]]:
    """For each square matrix, the best correlation with a neighbour: as it is, and transposed."""
    matrices = []
    for tensor in tensors:
        shape = tensor.info.shape
        if (match := _STREAM_MATRIX.fullmatch(tensor.info.name)) and len(shape) == 2:
            axis = 1 if match[2] else 0
            if shape[axis] >= _FEWEST_CHANNELS:
                squares = np.square(tensor.weights(slice(_MOST_CHANNELS))[:, :_MOST_CHANNELS])
                along, across = _profile(squares.sum(axis)), _profile(squares.sum(1 - axis))
                matrices.append((tensor.info, int(match[1]), along, across))
    for info, layer, along, across in matrices:
        near = np.array([profile for other, at, profile, _ in matrices if abs(at - layer) <= 1 and other is not info])
        if info.shape[0] == info.shape[1] and len(near):
            yield info.name, float(np.abs(near @ along).max()), float(np.abs(near @ across).max())


def _profile(sizes: NDArray[np.float32]) -> NDArray[np.float64]:
    """Centred and of length 1, so that a dot product is a correlation. Clipped, so that no one channel decides it."""
    logarithms = np.log(sizes.astype(np.float64) + 1e-30)
    profile: NDArray[np.float64] = np.clip(logarithms - np.median(logarithms), -2, 2)
    profile -= profile.mean()
    return profile / (np.linalg.norm(profile) or 1.0)
