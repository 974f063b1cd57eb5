"""Servers send the same few specs again and again. This spares them from being checked and written out each time."""

import pickle
from collections.abc import Callable, Hashable, Mapping
from functools import wraps
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")

_CAPACITY = 16 << 20
_LARGEST_ENTRY = _CAPACITY // 8
_ENTRY_OVERHEAD = 200


class Recent(Generic[_T]):
    """A cache that is emptied when it has outgrown a bound in bytes."""

    def __init__(self) -> None:
        self._values: dict[Hashable, _T] = {}
        self._held = 0
        self.get = self._values.get
        _caches.append(self)

    def keep(self, key: Hashable, value: _T, nbytes: int) -> _T:
        if (nbytes := nbytes + _ENTRY_OVERHEAD) <= _LARGEST_ENTRY:
            if self._held + nbytes > _CAPACITY:
                self.clear()
            self._values[key] = value
            self._held += nbytes
        return value

    def clear(self) -> None:
        self._values.clear()
        self._held = 0


_caches: list[Recent[Any]] = []


def forget_recent_specs() -> None:
    for cache in _caches:
        cache.clear()


def remembered(convert: Callable[[object], str]) -> Callable[[object], str]:
    """Cache a function of plain data by the content of its argument."""
    results: Recent[str] = Recent()

    @wraps(convert)
    def cached(source: Any) -> str:
        try:
            key = source if type(source) is str else pickled(source, _LARGEST_ENTRY)
        except (OverflowError, ValueError):
            return convert(source)
        if (text := results.get(key)) is None:
            text = convert(source)
            results.keep(key, text, len(key) + len(text))
        return text

    return cached


def pickled(value: object, most: int) -> bytes:
    """A copy of plain data, several times as fast as `json.dumps`. Equal data of equal types gives equal bytes.

    It raises `OverflowError` as soon as it has written `most` bytes, and `ValueError` if the value is not plain data.
    """
    file = _BoundedFile(most)
    pickler = _PlainPickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # A part that occurs twice is written twice, as it is in JSON.
    try:
        pickler.dump(value)
    except RecursionError:
        raise ValueError("the value is nested too deeply") from None
    return b"".join(file.parts)


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """This is called for all that is not exactly of a built-in type."""
        if value is _from_items:
            return NotImplemented
        if isinstance(value, Mapping):
            return _from_items, (list(value.items()),)
        raise ValueError("the value is not plain data")


def _from_items(items: list[tuple[object, object]]) -> dict[object, object]:
    return dict(items)


class _BoundedFile:
    __slots__ = ("_room", "parts")

    def __init__(self, room: int) -> None:
        self._room = room
        self.parts: list[bytes] = []

    def write(self, data: Any) -> None:
        self._room -= len(data)
        if self._room < 0:
            raise OverflowError
        self.parts.append(data)
