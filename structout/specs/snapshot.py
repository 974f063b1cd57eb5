"""A caller's JSON value as compact text, which is how a spec keeps it: text cannot change, and compares exactly."""

import json
from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np

from structout.errors import GrammarError, LimitError, pointer, too_deep
from structout.meter import spend

# A spec is made before anyone knows which `Limits` will judge it. These are only the bounds on making one.
MAX_BYTES = 64 << 20
MAX_NESTING = 512


def as_builtin(value: Any) -> Any:
    """A mapping as a dict, and a number or an array of numpy or pandas as Python's. All else is a `TypeError`."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.floating):
        return float(str(value))  # As it prints: the float32 0.1 is 0.10000000149 as a double.
    if _is_numpy(value):
        return list(value) if value.ndim else value.item()
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


def _is_numpy(value: object) -> bool:
    return hasattr(type(value), "tolist") and hasattr(type(value), "__array__")


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False, default=as_builtin).encode


def snapshot(value: object) -> str:
    try:
        _measure(value, [], {})
        return _encode(value)
    except RecursionError:
        raise too_deep() from None
    except ValueError:
        raise GrammarError("an integer has too many digits", "") from None


def plain_data(value: Any) -> Any:
    """A pydantic object, in which SDKs and servers hold a request's parts, as the JSON that it was read from."""
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(by_alias=True, exclude_none=True, warnings=False)
    return value


def too_large() -> LimitError:
    return LimitError(f"written out in full, the spec is larger than {MAX_BYTES:,} bytes", "spec_bytes")


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _measure(value: object, path: list[object], sizes: dict[int, tuple[object, int | None]]) -> int:
    """Check that `value` is JSON, and return a lower bound on its size as text.

    A part that occurs twice is measured once: forty lists that each hold the next one twice are terabytes as text.
    """
    if isinstance(value, str):
        return len(value) + 2
    if value is None or isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        return 1
    if not isinstance(value, (dict, list, tuple, Mapping)):
        if _is_numpy(value) and not isinstance(value, float):
            return _measure(as_builtin(value), path, sizes)
        what = repr(value) if isinstance(value, float) else f"a value of type {type(value).__name__}"
        raise GrammarError(f"{what} is not JSON", pointer(*path))
    if id(value) in sizes:
        if (known := sizes[id(value)][1]) is None:
            raise GrammarError("the value contains itself; write a recursive schema with $ref", pointer(*path))
        return known
    if len(path) >= MAX_NESTING:
        raise too_deep()

    sizes[id(value)] = value, None  # holding the value keeps its id from being used again
    size = 1 + len(value)
    if not isinstance(value, (list, tuple)):
        for key in value:
            if not isinstance(key, str):
                raise GrammarError(f"a key must be a string, not {type(key).__name__}", pointer(*path))
            size += len(key) + 3
    spend(1)
    for step, member in enumerate(value) if isinstance(value, (list, tuple)) else value.items():
        if type(member) is str:  # Most are, and this spares a call.
            size += len(member) + 2
        else:
            path.append(step)
            size += _measure(member, path, sizes)
            path.pop()
        if size > MAX_BYTES:
            raise too_large()
    sizes[id(value)] = value, size
    return size
