"""Where masks are kept, and how they reach the logits. Importing this loads neither torch nor numba."""

from structout.core.masks.table import MaskTable
from structout.kernels.apply import apply_bitmask, warm_up_kernel
from structout.kernels.batch import BatchMask

__all__ = ["BatchMask", "MaskTable", "apply_bitmask", "warm_up_kernel"]
