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

from structout.core.masks.table import Int32s, MaskTable
from structout.kernels import reference
from structout.kernels.jobs import Jobs
from structout.kernels.reference import DeviceJobs

_Kernel: TypeAlias = Callable[[Tensor, DeviceJobs], None]

_log = logging.getLogger(__name__)


def run(logits: Tensor, jobs: Jobs) -> bool:
    """If a number is not in its table, write nothing and return False."""
    device, numbers = logits.device, jobs.numbers
    if logits.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("masks cannot be applied under CUDA graph capture: each replay would apply this step's")
    table = jobs.table
    height = len(table if isinstance(table, Tensor) else table.rows)
    if not -len(jobs.scratch or ()) <= numbers.min() <= numbers.max() < height:
        return False
    if not isinstance(table, Tensor):
        table = resident(table, device) if isinstance(table, MaskTable) else upload(table.rows, device)
    scratch = resident(jobs.scratch, device) if jobs.scratch else table

    # All else goes up in one copy.
    packed = np.zeros(5 * len(numbers) + max(jobs.endings.size, 3), np.int32)
    columns = packed[: 5 * len(numbers)].reshape(-1, 5)
    columns[:, 0], columns[:, 1] = jobs.targets if len(jobs.targets) else np.arange(len(numbers)), numbers
    columns[:, 2] = numbers != 0 if jobs.skips_zero else 1
    if len(jobs.spans):
        columns[:, 3:], packed[columns.size :] = jobs.spans, jobs.endings.ravel()
    sent = upload(packed, device)
    ours = DeviceJobs(table, scratch, sent[: columns.size].view(-1, 5), sent[columns.size :].view(-1, 3), columns)

    if logits.is_cuda and type(logits) is Tensor and not logits.requires_grad:
        with torch.cuda.device(device):  # Triton launches on the current device, wherever its arguments are
            _gpu_kernel(logits, ours)
    else:
        reference.run(logits, ours)
    return True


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


def _gpu_kernel(logits: Tensor, jobs: DeviceJobs) -> None:
    """Run Triton's kernel, or the reference where Triton does not work."""
    if kernel := _chosen.get(kind := (logits.device, logits.dtype)):
        kernel(logits, jobs)
        return
    try:
        from structout.kernels import gpu

        gpu.run(logits, jobs)
        _chosen[kind] = gpu.run
    except Exception as error:  # Triton may be missing, lack a C compiler, or not know this GPU
        reference.run(logits, jobs)
        if not _is_out_of_memory(error):  # That may pass, so the next call tries again.
            _chosen[kind] = reference.run
            _log.warning("Triton does not work on %s, so slower torch operations apply the masks: %r", kind[0], error)


def _is_out_of_memory(error: Exception) -> bool:
    """Triton reports the driver's error only in the text of a `RuntimeError`, and starts its compilers as processes."""
    is_hosts = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
    return is_hosts or isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error).lower()
