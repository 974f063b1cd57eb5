"""The recogniser, and the masks that come from it. mypyc compiles these modules when structout is installed."""

import threading
import warnings
from importlib.util import find_spec

_warned = threading.Lock()  # taken by the first thread to warn, and never released


def is_compiled() -> bool:
    """Whether the core runs as machine code. If not, the same files run as plain Python and give the same masks."""
    return find_spec("structout._core__mypyc") is not None


def warn_if_uncompiled() -> None:
    """Give a `RuntimeWarning` if the core runs as plain Python, once in a process."""
    if not is_compiled() and _warned.acquire(blocking=False):
        warnings.warn(
            "structout's core is not compiled, so new masks take about ten times as long; they are the same masks. "
            "Install a C compiler and Python's headers, then install structout again with pip's "
            "`--force-reinstall --no-deps --no-cache-dir`, or run scripts/build in a clone.",
            RuntimeWarning,
            stacklevel=2,
        )
