"""The kernel in plain torch: for any device, and the measure of the other two."""

import torch
from torch import Tensor

_ROWS_AT_ONCE = 64  # an unpacked mask is as large as its logits


def mask_logits(logits: Tensor, table: Tensor, numbers: Tensor | None, targets: Tensor | None) -> None:
    """Apply `table[numbers[i]]` to `logits[targets[i]]`; None stands for 0, 1, 2..."""
    width = logits.shape[1]
    shifts = torch.arange(32, dtype=torch.int32, device=logits.device)
    for start in range(0, len(table if numbers is None else numbers), _ROWS_AT_ONCE):
        jobs = slice(start, start + _ROWS_AT_ONCE)
        words = table[jobs] if numbers is None else table[numbers[jobs]]
        allowed = (words[:, :, None] >> shifts & 1).flatten(1)[:, :width]
        forbidden = torch.nn.functional.pad(allowed, (0, width - allowed.shape[1])) == 0
        if targets is None:
            logits[jobs].masked_fill_(forbidden, -torch.inf)
        else:
            logits[targets[jobs]] = logits[targets[jobs]].masked_fill(forbidden, -torch.inf)
