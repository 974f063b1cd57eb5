"""The CPU kernel. It treats logits as integers at an address, so one compiled function serves every type and layout."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from structout.kernels.table import Int32s

_WORD = 32


def _blender(lanes: int) -> Any:
    """Make `blend(address, size, value, keep)`: write `value` to each of `lanes` integers whose bit in `keep` is 0.

    Vectors are spelled out because the loop that numba makes of the same in Python is slower, most of all for 16 bits.
    LLVM lowers them to whatever the processor has.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, size, value, keep = arguments
        kept = builder.bitcast(builder.trunc(keep, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes))
        for width in (2, 4, 8):
            with builder.if_then(builder.icmp_signed("==", size, size.type(width))):
                vector = ir.VectorType(ir.IntType(8 * width), lanes)
                first = builder.insert_element(vector(None), builder.trunc(value, vector.element), size.type(0))
                values = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))
                pointer = builder.inttoptr(address, vector.as_pointer())
                builder.store(builder.select(kept, builder.load(pointer, align=1), values), pointer, align=1)

    def blend(context: Any, address: Any, size: Any, value: Any, keep: Any) -> Any:
        return types.void(types.int64, types.int64, types.int64, types.int64), generate

    return intrinsic(blend)


_blend_word, _blend_one = _blender(_WORD), _blender(1)


def _compiled(function: Callable[..., bool]) -> Callable[..., bool]:
    table, indices = (types.Array(types.int32, dimensions, "C", readonly=True) for dimensions in (2, 1))
    signature = types.boolean(*[types.int64] * 6, table, indices, indices, types.int64)
    kernel: Callable[..., bool]
    try:
        kernel = numba.njit(signature, nogil=True, cache=True)(function)
    except (RuntimeError, OSError):  # there is nowhere to write the cache
        kernel = numba.njit(signature, nogil=True)(function)
    return kernel


@_compiled
def mask_logits(
    address: int,
    row_stride: int,
    stride: int,
    width: int,
    size: int,
    minus_inf: int,
    table: Int32s,
    numbers: Int32s,
    targets: Int32s,
    count: int,
) -> bool:
    """Apply `table[numbers[i]]` to row `targets[i]` for each `i` below `count`; an empty list stands for 0, 1, 2...

    Strides are in bytes. If a number is not in the table, write nothing and return False.
    """
    for number in numbers:
        if not 0 <= number < len(table):
            return False
    words = table.shape[1]
    packed_words = min(width // _WORD, words) if stride == size else 0
    for job in range(count):
        mask = table[numbers[job] if len(numbers) else job]
        row = address + row_stride * (targets[job] if len(targets) else job)
        for index in range(packed_words):
            # Most words allow all or nothing. The one needs no memory access at all, and the other no load.
            if mask[index] == 0:
                _blend_word(row + index * _WORD * size, size, minus_inf, 0)
            elif mask[index] != -1:
                _blend_word(row + index * _WORD * size, size, minus_inf, mask[index])
        for index in range(packed_words, (width + _WORD - 1) // _WORD):
            word = mask[index] if index < words else 0
            if word != -1:
                for bit in range(min(_WORD, width - index * _WORD)):
                    if not word >> bit & 1:
                        _blend_one(row + (index * _WORD + bit) * stride, size, minus_inf, 0)
    return True
