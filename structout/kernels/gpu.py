"""The Triton kernel, for CUDA and ROCm."""

import triton
import triton.language as tl
from torch import Tensor

BLOCK_WORDS = 128
OPTIONS = {"enable_fp_fusion": False}  # there is nothing to fuse, but Triton warns unless it is told


@triton.jit  # type: ignore[untyped-decorator]
def kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    logits, table, numbers, targets, row_stride, stride, width, words, block_words: tl.constexpr
):
    # Offsets have 64 bits, because a large batch has more than 2**31 logits.
    job = tl.program_id(0).to(tl.int64)
    number = job if numbers is None else tl.load(numbers + job).to(tl.int64)
    target = job if targets is None else tl.load(targets + job).to(tl.int64)
    index = tl.program_id(1).to(tl.int64) * block_words + tl.arange(0, block_words)
    word = tl.load(table + number * words + index, mask=index < words, other=0)
    bit = tl.arange(0, 32)
    token = index[:, None] * 32 + bit[None, :]
    forbidden = (word[:, None] >> bit[None, :]) & 1 == 0
    tl.store(logits + target * row_stride + token * stride, -float("inf"), mask=forbidden & (token < width))


def mask_logits(logits: Tensor, table: Tensor, numbers: Tensor | None, targets: Tensor | None) -> None:
    """Apply `table[numbers[i]]` to `logits[targets[i]]`; None stands for 0, 1, 2... The logits are never read."""
    width = logits.shape[1]
    grid = (len(table if numbers is None else numbers), -(-width // (32 * BLOCK_WORDS)))
    sizes = (*logits.stride(), width, table.shape[1], BLOCK_WORDS)
    kernel[grid](logits, table, numbers, targets, *sizes, **OPTIONS)
