"""The kernel in plain torch: for any device, and the measure of the other two."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from structout.core.masks.table import Int32s

_ROWS_AT_ONCE = 64  # an unpacked mask is as large as its logits


class DeviceJobs(NamedTuple):
    """`Jobs` on a device. Each row of `columns` has a target, a number, whether to mask, and a span of `endings`."""

    table: Tensor
    scratch: Tensor
    columns: Tensor
    endings: Tensor
    on_host: Int32s
    """`columns` again, so that deciding what to run never waits for the device."""


def run(logits: Tensor, jobs: DeviceJobs) -> None:
    for target, _, _, start, stop in jobs.on_host[jobs.on_host[:, 3] < jobs.on_host[:, 4]].tolist():
        _lend_scores(logits[target], *jobs.endings[start:stop].long().T)
    width, shifts = logits.shape[1], torch.arange(32, dtype=torch.int32, device=logits.device)
    for start in range(0, len(jobs.columns) if np.any(jobs.on_host[:, 2]) else 0, _ROWS_AT_ONCE):
        targets, numbers, is_masked = jobs.columns[start : start + _ROWS_AT_ONCE, :3].T
        lasting, scratch = jobs.table[numbers.clamp(min=0)], jobs.scratch[(~numbers).clamp(min=0)]
        words = torch.where(numbers[:, None] >= 0, lasting, scratch)
        allowed = (words[:, :, None] >> shifts & 1).flatten(1)[:, :width]
        forbidden = torch.nn.functional.pad(allowed, (0, width - allowed.shape[1])) < is_masked[:, None]
        logits[targets] = logits[targets].masked_fill(forbidden, -torch.inf)


def _lend_scores(logits: Tensor, groups: Tensor, tokens: Tensor, lends: Tensor) -> None:
    """In each group of one row's endings, raise the greatest logit that does not lend to the greatest that does."""

    def greatest(values: Tensor) -> Tensor:
        return torch.empty_like(values).scatter_reduce(0, groups, values, "amax", include_self=False)[groups]

    is_known, tokens = tokens < len(logits), tokens.clamp(max=len(logits) - 1)
    scores = logits[tokens]
    lent, own = (torch.where(is_known & (lends == role) & ~scores.isnan(), scores, -torch.inf) for role in (1, 0))
    is_best = (own == greatest(own)) & (own > -torch.inf)
    order = torch.where(is_best, -tokens, -len(logits))
    raised = torch.where(is_best & (order == greatest(order)), greatest(lent), -torch.inf)
    logits.copy_(logits.clone().scatter_reduce(0, tokens, raised, "amax"))
