"""Servers send the same few specs again and again. This spares them from being checked and written out each time."""

import marshal
from collections.abc import Callable
from functools import wraps
from typing import Any

_CAPACITY = 16 << 20
_ENTRY_OVERHEAD = 200


def remembered(convert: Callable[[object], str]) -> Callable[[object], str]:
    """Cache a function of plain data by the content of its argument, within a bound in bytes."""
    results: dict[bytes, str] = {}
    held = 0

    @wraps(convert)
    def cached(source: Any) -> str:
        nonlocal held
        try:
            # Five times as fast as json.dumps. Equal values may give different bytes, which only costs a miss.
            key = marshal.dumps(source)
        except ValueError:
            return convert(source)
        if (text := results.get(key)) is None:
            text = convert(source)
            if (size := len(key) + len(text) + _ENTRY_OVERHEAD) <= _CAPACITY // 8 and _is_plain(source, key):
                if held + size > _CAPACITY:
                    results.clear()
                    held = 0
                results[key] = text
                held += size
        return text

    return cached


def _is_plain(source: object, key: bytes) -> bool:
    """`marshal` writes any buffer, such as a numpy number, as its bytes alone."""
    return (marshal.loads(key) == source) is True
