"""Where masks are kept, and how they reach the logits. Importing this loads neither torch nor numba."""

from structout.core.masks.table import MaskTable
from structout.kernels.apply import apply_bitmask, constrain_logits, lend_scores, warm_up_kernel
from structout.kernels.batch import BatchEndings, BatchMask, MaskBuffer, copy_into

__all__ = [
    "BatchEndings",
    "BatchMask",
    "MaskBuffer",
    "MaskTable",
    "apply_bitmask",
    "constrain_logits",
    "copy_into",
    "lend_scores",
    "warm_up_kernel",
]
