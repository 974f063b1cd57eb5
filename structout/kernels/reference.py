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


def lend_scores(logits: Tensor, rows: Tensor, tokens: Tensor, groups: Tensor, lends: Tensor, count: int) -> None:
    """In each of `count` groups of logits, raise the greatest that does not lend to the greatest that does."""

    def greatest(values: Tensor, keys: Tensor, size: int) -> Tensor:
        return values.new_empty(size).scatter_reduce(0, keys, values, "amax", include_self=False)[keys]

    scores = logits[rows, tokens]
    lent, own = (torch.where((lends == role) & ~scores.isnan(), scores, -torch.inf) for role in (1, 0))
    is_best = (own == greatest(own, groups, count)) & (own > -torch.inf)
    order = torch.where(is_best, -tokens, -logits.shape[1])
    is_taker = is_best & (order == greatest(order, groups, count))
    raised = torch.where(is_taker, torch.maximum(own, greatest(lent, groups, count)), scores)
    # A token may be in two groups, and both must write the same. Sorting brings the two together.
    cells, places = (rows * logits.shape[1] + tokens).sort()
    logits[rows[places], tokens[places]] = greatest(raised[places], torch.searchsorted(cells, cells), len(cells))
