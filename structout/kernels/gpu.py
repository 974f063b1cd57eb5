"""The Triton kernel, for CUDA and ROCm."""

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 4096
OPTIONS = {"enable_fp_fusion": False}  # there is nothing to fuse, but Triton warns unless it is told


# Triton would compile another variant, in mid-traffic, for each argument that is None, 1, a multiple of 16 or past
# 32 bits. So nothing is specialised, each integer has a fixed type, and flags say which lists are given.
@triton.jit(do_not_specialize=list(range(10)))  # type: ignore[untyped-decorator]
def kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    logits,
    table,
    numbers,
    targets,
    has_numbers: tl.int32,
    has_targets: tl.int32,
    row_stride: tl.int64,
    stride: tl.int64,
    width: tl.int32,
    words: tl.int32,
    block: tl.constexpr,
):
    # Offsets have 64 bits, because a large batch has more than 2**31 logits.
    job = tl.program_id(0)
    number = tl.load(numbers + job, mask=has_numbers != 0, other=job).to(tl.int64)
    target = tl.load(targets + job, mask=has_targets != 0, other=job).to(tl.int64)
    # One dimension, so that neighbouring threads write neighbouring logits though the stride is not known to be 1.
    token = tl.program_id(1) * block + tl.arange(0, block)
    word = tl.load(table + number * words + (token >> 5), mask=token >> 5 < words, other=0)
    forbidden = (word >> (token & 31)) & 1 == 0
    address = logits + target * row_stride + token.to(tl.int64) * stride
    tl.store(address, -float("inf"), mask=forbidden & (token < width))


def mask_logits(logits: Tensor, table: Tensor, numbers: Tensor | None, targets: Tensor | None) -> None:
    """Apply `table[numbers[i]]` to `logits[targets[i]]`; None stands for 0, 1, 2... The logits are never read."""
    width = logits.shape[1]
    grid = (len(table if numbers is None else numbers), -(-width // BLOCK))
    lists = [table if given is None else given for given in (numbers, targets)]  # The table stands in, unread.
    flags = [int(given is not None) for given in (numbers, targets)]
    kernel[grid](logits, table, *lists, *flags, *logits.stride(), width, table.shape[1], BLOCK, **OPTIONS)
