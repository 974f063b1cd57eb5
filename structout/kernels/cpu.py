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
_CACHE_LINE = 64
_LOOK_AHEAD = 8192


def _prefetch(builder: Any, address: Any) -> None:
    """Ask for a line that will be written. It cannot fault, and it nearly halves the time of a large batch."""
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    for_writing, keep_near, is_data = map(ir.IntType(32), (1, 3, 1))
    arguments = [pointer, for_writing, keep_near, is_data]
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)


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
                for line in range(0, lanes * width if lanes > 1 else 0, _CACHE_LINE):
                    _prefetch(builder, builder.add(address, address.type(_LOOK_AHEAD + line)))

    def blend(context: Any, address: Any, size: Any, value: Any, keep: Any) -> Any:
        return types.void(types.int64, types.int64, types.int64, types.int64), generate

    return intrinsic(blend)


_blend_word, _blend_one = _blender(_WORD), _blender(1)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _mask_row(row: int, stride: int, width: int, size: int, minus_inf: int, mask: Int32s) -> None:
    packed = min(width // _WORD, len(mask)) // _BLOCK * _BLOCK if stride == size else 0
    for start in range(0, packed, _BLOCK):
        # A block that allows all needs no memory access, and one that allows nothing needs no load.
        every, some = -1, 0
        for index in range(_BLOCK):
            every &= mask[numba.uintp(start + index)]
            some |= mask[numba.uintp(start + index)]
        if some == 0:
            for index in range(_BLOCK):
                _blend_word(row + (start + index) * _WORD * size, size, minus_inf, 0)
        elif every != -1:
            for index in range(_BLOCK):
                _blend_word(row + (start + index) * _WORD * size, size, minus_inf, mask[numba.uintp(start + index)])
    for index in range(packed, (width + _WORD - 1) // _WORD):
        word = mask[index] if index < len(mask) else 0
        if stride == size and (index + 1) * _WORD <= width:
            _blend_word(row + index * _WORD * size, size, minus_inf, word)
        elif word != -1:
            for bit in range(min(_WORD, width - index * _WORD)):
                _blend_one(row + (index * _WORD + bit) * stride, size, minus_inf, word >> bit)


def _compiled(*arguments: Any) -> Callable[[Callable[..., bool]], Callable[..., bool]]:
    """For a kernel that takes the logits' layout, and then `arguments`."""
    signature = types.boolean(*[types.int64] * 6, *arguments)

    def compile(function: Callable[..., bool]) -> Callable[..., bool]:
        kernel: Callable[..., bool]
        try:
            kernel = numba.njit(signature, nogil=True, cache=True)(function)
        except (RuntimeError, OSError):  # there is nowhere to write the cache
            kernel = numba.njit(signature, nogil=True)(function)
        return kernel

    return compile


_TABLE, _INDICES = (types.Array(types.int32, dimensions, "C", readonly=True) for dimensions in (2, 1))


@_compiled(_TABLE, _INDICES, _INDICES, types.int64)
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
    for job in range(count):
        mask = table[numbers[job] if len(numbers) else job]
        row = address + row_stride * (targets[job] if len(targets) else job)
        # With a constant size, each call compiles to the code for that size alone.
        if size == 2:
            _mask_row(row, stride, width, 2, minus_inf, mask)
        elif size == 4:
            _mask_row(row, stride, width, 4, minus_inf, mask)
        else:
            _mask_row(row, stride, width, 8, minus_inf, mask)
    return True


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


@_compiled(_TABLE, _TABLE, _INDICES)
def lend_scores(
    address: int,
    row_stride: int,
    stride: int,
    width: int,
    size: int,
    minus_inf: int,
    entries: Int32s,
    spans: Int32s,
    targets: Int32s,
) -> bool:
    """In each group of endings, raise the likeliest allowed token to the logit of the likeliest refused one.

    A token at -inf stays there, since something else has barred it. NaN is neither lent nor raised.
    """
    lowest = _rank(minus_inf | -1 << 8 * size - 1, size)
    raised = np.empty((len(entries), 2), np.int64)
    for job in range(len(spans)):
        row = address + row_stride * (targets[job] if len(targets) else job)
        lent, best, taker, count = lowest, lowest, -1, 0
        for at in range(spans[job, 0], spans[job, 1]):
            token = entries[at, TOKEN]
            rank = _rank(_load(row + token * stride, size), size) if token < width else lowest
            if rank <= ~lowest and entries[at, LENDS]:
                lent = max(lent, rank)
            elif best < rank <= ~lowest:
                best, taker = rank, token
            if at + 1 == spans[job, 1] or entries[at + 1, GROUP] != entries[at, GROUP]:
                if lent > best > lowest:
                    raised[count, 0], raised[count, 1], count = taker, lent, count + 1
                lent, best = lowest, lowest
        for at in range(count):  # Only now, as a token may be in two groups.
            place = row + raised[at, 0] * stride
            _blend_one(place, size, _rank(max(raised[at, 1], _rank(_load(place, size), size)), size), 0)
    return True
