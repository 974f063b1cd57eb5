"""`constrain_logits` in vLLM's workers, which alone see the logits. vLLM's kernel still does the masking.

Its public hook there, a logits processor, runs after the mask has erased the scores of the refused tokens. So the
method that applies the mask is wrapped.
"""

from collections.abc import Iterable
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np

from structout.hosts.serving.hooks import wrap
from structout.hosts.vllm.hooks import WORKER_HOOKS
from structout.kernels import BatchEndings, lend_scores


class IdsWithEndings(list[str]):
    """The ids of a step's constrained requests, which vLLM sends to each worker, with the endings of their masks.

    It installs the wrapper wherever it is built or unpickled, so the workers need no flag of their own.
    """

    def __init__(self, ids: Iterable[str], endings: BatchEndings) -> None:
        super().__init__(ids)
        self.endings = endings
        _install()

    def __reduce__(self) -> tuple[Any, ...]:
        return IdsWithEndings, (list(self), self.endings)


@cache
def _install() -> None:
    for worker in map(resolve_name, WORKER_HOOKS):
        wrap(worker, "apply_grammar_bitmask", _apply)


def _apply(theirs: Any, worker: Any, logits: Any, batch: Any, ids: list[str], bitmask: Any) -> None:
    if isinstance(ids, IdsWithEndings):
        # With drafts, only the device knows where each request's logits start. Without, it need not be waited for.
        has_drafts = len(logits) != len(batch.req_ids)
        starts = np.array(batch.cu_num_logits.tolist()) if has_drafts else np.arange(len(logits) + 1)
        place_of = {name: place for place, name in enumerate(batch.req_ids)}
        places = np.array([[place_of[name]] for name in ids])
        rows = starts[places] + np.arange(worker.mask_stride)
        is_used = rows < starts[places + 1]  # Each request has masks for the longest draft, and logits for its own.
        lend_scores(logits, ids.endings._replace(spans=ids.endings.spans[is_used.ravel()]), rows[is_used])
    theirs(worker, logits, batch, ids, bitmask)
