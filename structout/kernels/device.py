"""Bring masks to the logits' device, without ever waiting for it."""

import errno
import logging
import threading
from collections.abc import Callable
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from structout.core.endings import GROUP, LENDS, TOKEN
from structout.core.masks.table import Int32s, MaskTable
from structout.kernels import reference
from structout.kernels.batch import LooseRows

_Kernel: TypeAlias = Callable[[Tensor, Tensor, Tensor | None, Tensor | None], None]

_log = logging.getLogger(__name__)


def mask_logits(
    logits: Tensor, table: MaskTable | LooseRows | Tensor, numbers: Int32s | None, targets: Int32s | None
) -> None:
    """Apply `table[numbers[i]]` to `logits[targets[i]]`; None stands for 0, 1, 2..."""
    device = logits.device
    if not isinstance(table, Tensor) and numbers is not None and numbers.view(np.uint32).max() >= len(table.rows):
        raise IndexError("the BatchMask names a row that its table does not have")
    if isinstance(table, Tensor):
        words = table
    elif isinstance(table, MaskTable) and device.type != "cpu":
        words = resident(table, device)
    elif numbers is None:
        words = upload(table.rows, device)
    else:
        distinct, places = np.unique(numbers, return_inverse=True)
        rows = table.rows if len(distinct) == len(table.rows) else table.rows[distinct]
        words, numbers = upload(rows, device), places.astype(np.int32)
    indices = [None if array is None else upload(array, device) for array in (numbers, targets)]
    if logits.is_cuda and type(logits) is Tensor and not logits.requires_grad:
        with torch.cuda.device(device):  # Triton launches on the current device, wherever its arguments are
            _gpu_kernel(logits, words, *indices)
    else:
        reference.mask_logits(logits, words, *indices)


def lend_scores(logits: Tensor, entries: Int32s, spans: Int32s, targets: Int32s | None) -> None:
    """Apply the endings `entries[slice(*spans[i])]` to `logits[targets[i]]`."""
    jobs = np.repeat(np.arange(len(spans)), spans[:, 1] - spans[:, 0])
    listed = np.concatenate([entries[start:stop] for start, stop in spans.tolist()])
    jobs, listed = (array[listed[:, TOKEN] < logits.shape[1]] for array in (jobs, listed))
    distinct, groups = np.unique(jobs << 32 | listed[:, GROUP], return_inverse=True)
    columns = np.stack([jobs if targets is None else targets[jobs], listed[:, TOKEN], groups, listed[:, LENDS]])
    rows, tokens, numbers, lends = upload(columns.astype(np.int32), logits.device).long()
    reference.lend_scores(logits, rows, tokens, numbers, lends, len(distinct))


def upload(array: Int32s, device: torch.device) -> Tensor:
    return _staged(array, device).to(device, non_blocking=device.type == "cuda")


def _staged(array: Int32s, device: torch.device) -> Tensor:
    """A copy of `array` that the device can fetch at its leisure, whatever becomes of the original.

    Each upload takes a buffer of its own from torch's pool of pinned memory. The pool records an event after an
    asynchronous copy, and lends the buffer again only when that event has passed.
    """
    buffer = torch.empty(array.shape, dtype=torch.int32, device="cpu", pin_memory=device.type == "cuda")
    buffer.numpy()[...] = array
    return buffer


class _Mirror:
    """A table's copy on a device."""

    def __init__(self, words: int, device: torch.device) -> None:
        self._store = torch.empty((0, words), dtype=torch.int32, device=device)
        self._count = 0
        self._lock = threading.Lock()

    def caught_up(self, rows: Int32s) -> Tensor:
        with self._lock:
            if self._count < len(rows):
                # A tensor made in inference mode could not be added to outside of it.
                with torch.inference_mode(False):
                    self._append(rows[self._count :])
            return self._store

    def _append(self, fresh: Int32s) -> None:
        start, end, device = self._count, self._count + len(fresh), self._store.device
        if end > len(self._store):
            store = self._store.new_empty((1 << (end - 1).bit_length(), fresh.shape[1]))
            store[:start] = self._store[:start]
            self._store = store
        self._store[start:end].copy_(_staged(fresh, device), non_blocking=device.type == "cuda")
        self._count = end


_mirrors: WeakKeyDictionary[MaskTable, dict[object, _Mirror]] = WeakKeyDictionary()


def resident(table: MaskTable, device: torch.device) -> Tensor:
    """The table's rows on the device, where they stay for as long as the table lives. Only new rows are uploaded."""
    # Each stream has its own copy. Its uploads, kernels and frees are then in order, with no event to wait for.
    place = torch.cuda.current_stream(device) if device.type == "cuda" else device
    mirrors = _mirrors.setdefault(table, {})
    mirror = mirrors.get(place) or mirrors.setdefault(place, _Mirror(table.words, device))
    return mirror.caught_up(table.rows)


_chosen: dict[tuple[torch.device, torch.dtype], _Kernel] = {}


def _gpu_kernel(logits: Tensor, table: Tensor, numbers: Tensor | None, targets: Tensor | None) -> None:
    """Run Triton's kernel, or the reference where Triton does not work."""
    if kernel := _chosen.get(kind := (logits.device, logits.dtype)):
        kernel(logits, table, numbers, targets)
        return
    try:
        from structout.kernels import gpu

        gpu.mask_logits(logits, table, numbers, targets)
        _chosen[kind] = gpu.mask_logits
    except Exception as error:  # Triton may be missing, lack a C compiler, or not know this GPU
        reference.mask_logits(logits, table, numbers, targets)
        if not _is_out_of_memory(error):  # That may pass, so the next call tries again.
            _chosen[kind] = reference.mask_logits
            _log.warning("Triton does not work on %s, so slower torch operations apply the masks: %r", kind[0], error)


def _is_out_of_memory(error: Exception) -> bool:
    """Triton reports the driver's error only in the text of a `RuntimeError`, and starts its compilers as processes."""
    is_hosts = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
    return is_hosts or isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error).lower()
