"""Servers send the same few specs again and again. This spares them from being read and checked each time."""

import pickle
import time
from collections.abc import Callable, Hashable, Mapping
from functools import wraps
from typing import Any, TypeVar

from structout.memos import owner

_T = TypeVar("_T")

TYPE_BYTES = 16 << 10
"""What a class or a function is taken to weigh, since the cache keeps it alive."""
_CAPACITY = 16 << 20
_LARGEST_ENTRY = _CAPACITY // 8
_ENTRY_BYTES = 200
_PERIOD_SECONDS = 15 * 60


class SpecCache:
    """What has been made of callers' dicts, texts and types. The process has one, as specs are made outside managers.

    It is emptied at each quarter of an hour, since the schema of a type such as `FutureDate` goes by the local date and
    hour. It has two generations, and drops the older when the newer is full. A race at worst reads a spec twice.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._period = time.time() // _PERIOD_SECONDS
        self._newer: dict[Hashable, tuple[Any, int]] = {}
        self._older: dict[Hashable, tuple[Any, int]] = {}
        self._newer_bytes = self._older_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._newer_bytes + self._older_bytes

    def get(self, key: Hashable) -> Any:
        """None if it is not known."""
        if time.time() // _PERIOD_SECONDS != self._period:
            self.clear()
        if (entry := self._newer.get(key)) is None and (entry := self._older.get(key)):
            self._keep(key, *entry)
        return entry and entry[0]

    def recall(self, key: Hashable, read: Callable[[], _T], weigh: Callable[[_T], int]) -> _T:
        """What `read` gives. `weigh` says how many bytes that holds, together with the key."""
        if not owner().shares:  # A deterministic compile does all of its own work.
            return read()
        value: _T | None = self.get(key)
        if value is None:
            period, value = self._period, read()
            if period == self._period and (nbytes := _ENTRY_BYTES + weigh(value)) <= _LARGEST_ENTRY:
                self._keep(key, value, nbytes)
        return value

    def trim(self, room: int) -> None:
        """Each generation may have half of the `room`."""
        while self._newer_bytes > room // 2 or self.nbytes > room:
            self._older, self._older_bytes, self._newer, self._newer_bytes = self._newer, self._newer_bytes, {}, 0

    def _keep(self, key: Hashable, value: object, nbytes: int) -> None:
        self.trim(_CAPACITY - 2 * nbytes)  # This leaves room for it in the newer generation.
        self._newer[key] = value, nbytes
        self._newer_bytes += nbytes


recent_specs = SpecCache()


def remembered(convert: Callable[[object], str]) -> Callable[[object], str]:
    """Cache a function of plain data by the content of its argument."""

    @wraps(convert)
    def cached(source: Any) -> str:
        try:
            content = source if type(source) is str else pickled(source, _LARGEST_ENTRY)
        except (OverflowError, ValueError):
            return convert(source)
        return recent_specs.recall((convert, content), lambda: convert(source), lambda text: len(content) + len(text))

    return cached


def is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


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
