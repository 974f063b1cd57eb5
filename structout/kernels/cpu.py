"""The CPU kernel. It treats logits as integers at an address, so one compiled function serves every type and layout."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from structout.core.endings import GROUP, LENDS, TOKEN
from structout.core.masks.table import Int32s

_WORD = 32
_BLOCK = 8
_LOOK_AHEAD = 32
"""The cache lines that are asked for before they are needed. Without that, a large batch takes twice as long."""


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(context: Any, address: Any) -> Any:
    """Ask for a cache line that will be written. It cannot fault."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for_writing, keep_near, is_data = map(ir.IntType(32), (1, 3, 1))
        given = [builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), for_writing, keep_near, is_data]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in given])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), given)

    return types.void(types.int64), generate


def _blender(lanes: int) -> Any:
    """Make `blend(address, size, value, keep)`: write `value` to each of `lanes` integers whose bit in `keep` is 0.

    Vectors are spelled out because the same loop in Python ran 3 to 30 times slower under numba, on real masks.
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


_blend_32, _blend_16, _blend_one = _blender(32), _blender(16), _blender(1)


@intrinsic  # type: ignore[untyped-decorator]
def _load(context: Any, address: Any, size: Any) -> Any:
    """The signed integer of `size` bytes at an address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, size = arguments
        result = cgutils.alloca_once(builder, size.type)
        for width in (2, 4, 8):
            with builder.if_then(builder.icmp_signed("==", size, size.type(width))):
                value = builder.load(builder.inttoptr(address, ir.IntType(8 * width).as_pointer()), align=1)
                builder.store(builder.sext(value, size.type), result)
        return builder.load(result)

    return types.int64(types.int64, types.int64), generate


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _rank(bits: int, size: int) -> int:
    """Floats are in the order of these integers. It is its own inverse."""
    return bits ^ (bits >> 63 & (1 << 8 * size - 1) - 1)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _mask_row(row: int, stride: int, width: int, size: int, minus_inf: int, mask: Int32s, lines: Int32s) -> None:
    """Memory is what takes the time, so it is read only where it must be."""
    packed = min(width // _WORD, len(mask)) // _BLOCK * _BLOCK if stride == size else 0
    count = 0
    for start in range(0, packed, _BLOCK):
        allowed = 0
        for index in range(_BLOCK):
            allowed |= mask[numba.uintp(start + index)]
        if allowed == 0:
            for index in range(start, start + _BLOCK):
                _blend_32(row + index * _WORD * size, size, minus_inf, 0)
        elif size == 2:  # A cache line has 32 logits, and most have a forbidden one.
            for index in range(start, start + _BLOCK):
                _prefetch(row + (index + _LOOK_AHEAD) * _WORD * size)
                _blend_32(row + index * _WORD * size, size, minus_inf, mask[numba.uintp(index)])
        else:  # The lines with a forbidden token are listed by their first. A branch for each would be mispredicted.
            for index in range(start, start + _BLOCK):
                word = mask[numba.uintp(index)]
                lines[numba.uintp(count)] = index * _WORD
                count += word & 0xFFFF != 0xFFFF
                lines[numba.uintp(count)] = index * _WORD + 16
                count += word >> 16 != -1
    for at in range(count):
        _prefetch(row + lines[numba.uintp(min(at + _LOOK_AHEAD, count - 1))] * size)
        token = lines[numba.uintp(at)]
        _blend_16(row + token * size, size, minus_inf, mask[numba.uintp(token >> 5)] >> (token & 31))
    for index in range(packed, (width + _WORD - 1) // _WORD):
        word = mask[index] if index < len(mask) else 0
        if stride == size and (index + 1) * _WORD <= width:
            _blend_32(row + index * _WORD * size, size, minus_inf, word)
        elif word != -1:
            for bit in range(min(_WORD, width - index * _WORD)):
                _blend_one(row + (index * _WORD + bit) * stride, size, minus_inf, word >> bit)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _lend_scores(row: int, stride: int, width: int, size: int, minus_inf: int, endings: Int32s) -> None:
    """In each group of endings, raise the likeliest allowed token to the logit of the likeliest refused one.

    A token at -inf stays there, since something else has barred it. NaN is neither lent nor raised.
    """
    for at in range(len(endings)):
        _prefetch(row + endings[at, TOKEN] * stride)
    lowest = _rank(minus_inf | -1 << 8 * size - 1, size)
    raised = np.empty((endings[-1, GROUP] + 1, 2), np.int64)
    lent, best, taker, count = lowest, lowest, -1, 0
    for at in range(len(endings)):
        token = endings[at, TOKEN]
        rank = _rank(_load(row + token * stride, size), size) if token < width else lowest
        if rank <= ~lowest and endings[at, LENDS]:
            lent = max(lent, rank)
        elif best < rank <= ~lowest:
            best, taker = rank, token
        if at + 1 == len(endings) or endings[at + 1, GROUP] != endings[at, GROUP]:
            if lent > best > lowest:
                raised[count, 0], raised[count, 1], count = taker, lent, count + 1
            lent, best = lowest, lowest
    for at in range(count):  # Only now, as a token may be in two groups.
        place = row + raised[at, 0] * stride
        _blend_one(place, size, _rank(max(raised[at, 1], _rank(_load(place, size), size)), size), 0)


def _compiled(function: Callable[..., bool]) -> Callable[..., bool]:
    table, indices = (types.Array(types.int32, dimensions, "C", readonly=True) for dimensions in (2, 1))
    signature = types.boolean(*[types.int64] * 6, table, table, indices, types.boolean, table, table, indices)
    kernel: Callable[..., bool]
    try:
        kernel = numba.njit(signature, nogil=True, cache=True)(function)
    except (RuntimeError, OSError):  # there is nowhere to write the cache
        kernel = numba.njit(signature, nogil=True)(function)
    return kernel


@_compiled
def run(
    address: int,
    row_stride: int,
    stride: int,
    width: int,
    size: int,
    minus_inf: int,
    table: Int32s,
    scratch: Int32s,
    numbers: Int32s,
    skips_zero: bool,
    endings: Int32s,
    spans: Int32s,
    targets: Int32s,
) -> bool:
    """Do some `Jobs`. Strides are in bytes. If a number is not in its table, write nothing and return False."""
    for number in numbers:
        if not -len(scratch) <= number < len(table):
            return False
    lines = np.empty(2 * table.shape[1] + 1, np.int32)
    for job, number in enumerate(numbers):
        row = address + row_stride * (targets[job] if len(targets) else job)
        if len(spans) and spans[job, 0] < spans[job, 1]:
            _lend_scores(row, stride, width, size, minus_inf, endings[spans[job, 0] : spans[job, 1]])
        if number == 0 and skips_zero:
            continue
        mask = table[number] if number >= 0 else scratch[~number]
        # With a constant size, each call compiles to the code for that size alone.
        if size == 2:
            _mask_row(row, stride, width, 2, minus_inf, mask, lines)
        elif size == 4:
            _mask_row(row, stride, width, 4, minus_inf, mask, lines)
        else:
            _mask_row(row, stride, width, 8, minus_inf, mask, lines)
    return True
