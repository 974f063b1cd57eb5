"""Memo tables with an owner: each grammar has its own `Memos`, and `SHARED` has what all grammars can use.

A thread works for one owner at a time, which a `Meter` sets. No result depends on what is remembered, and threads
share the tables without a lock: a race at worst computes something twice.
"""

from collections.abc import Callable
from itertools import count
from threading import local
from typing import Any, Final, Protocol, TypeVar, cast, final

from mypy_extensions import i64, mypyc_attr

_CAPACITY: Final = 32 << 20
"""The bytes in one owner's tables, past which it forgets them all."""
_ENTRY_BYTES: Final = 90
_ENTRIES_IN_A_SLICE: Final = 4000
_FREED_FOR_EACH_NEW: Final = 8
_F = TypeVar("_F", bound=Callable[..., Any])
_MISSING: Final = object()
_numbers: Final = count(1)


class Cyclic(Protocol):
    """Something that may lead back to itself, as the node of a recursive schema does."""

    def cut(self) -> None:
        """Drop the references that may close a cycle. It is never used again."""


@final
@mypyc_attr(acyclic=True)
class Memos:
    """What one grammar keeps: the results of functions, the count of its bytes, and its cycles.

    If `shares` is false, it does not look in `SHARED`, so its count of work depends on no other grammar.
    If `is_common` is true, it owns a part that many grammars have, such as a tool.
    """

    def __init__(self, shares: bool = True, is_common: bool = False) -> None:
        self.shares = shares
        self.is_common = is_common
        self.nbytes: i64 = 0
        self.by_digest: dict[int, Any] = {}
        """Terms and their derivatives. The garbage collector skips a dict that holds nothing else."""
        self._by_call: dict[object, Any] = {}
        self._table_bytes: i64 = 0
        self._compiled_bytes: i64 = 0
        self._forgotten: list[dict[Any, Any]] = []
        self._cycles: list[Cyclic] = []

    def __del__(self) -> None:
        for part in self._cycles:
            part.cut()

    def add(self, digest: i64, value: object, nbytes: i64) -> None:
        self._make_room(nbytes)
        self.by_digest[digest] = value

    def recall(
        self, key: object, function: Callable[..., Any], arguments: tuple[Any, ...], is_shallow: bool = False
    ) -> Any:
        """What a function gives. It is called at most once for a key, and works for this owner.

        With `is_shallow`, it gives a tuple of things that are counted elsewhere.
        """
        value = self._by_call.get(key, _MISSING)
        if value is _MISSING:
            outer = work_for(self)
            try:
                value = function(*arguments)
            finally:
                work_for(outer)
            self._make_room(size_of(key) + (48 + 8 * len(value) if is_shallow else size_of(value)))
            self._by_call[key] = value
        return value

    def _make_room(self, nbytes: i64) -> None:
        if self._table_bytes > _CAPACITY:
            self.forget()
        if self._forgotten:
            self._free(_FREED_FOR_EACH_NEW + nbytes // _ENTRY_BYTES)
        self._table_bytes += _ENTRY_BYTES + nbytes
        self.nbytes += _ENTRY_BYTES + nbytes

    def adopt(self, part: Cyclic) -> None:
        """Cut it when this owner goes, so that reference counts free it."""
        if self is not SHARED:
            self._cycles.append(part)

    def end_compile(self) -> None:
        """The grammar is made of the terms so far, so those still count once the tables are forgotten."""
        self._compiled_bytes = self._table_bytes

    def forget(self) -> None:
        """Start with empty tables."""
        self.discard([self.by_digest, self._by_call])
        self.by_digest, self._by_call = {}, {}
        self.nbytes -= self._table_bytes - self._compiled_bytes
        self._table_bytes = self._compiled_bytes = 0

    def discard(self, tables: list[dict[Any, Any]]) -> None:
        """Freeing large tables at once would be a pause, so new entries and `free_slice` each free a part."""
        self._forgotten += tables

    def free_slice(self) -> bool:
        """Free what is forgotten for about a millisecond. True once it is all gone."""
        self._free(_ENTRIES_IN_A_SLICE)
        return not self._forgotten

    def _free(self, entries: i64) -> None:
        try:
            while entries and self._forgotten:
                if self._forgotten[-1]:
                    self._forgotten[-1].popitem()
                    entries -= 1
                else:
                    self._forgotten.pop()
        except LookupError:  # Another thread has taken the last.
            pass

    def clear(self) -> None:
        self.forget()
        self._forgotten = []


SHARED: Final = Memos(is_common=True)
"""The owner of formats, numbers and classes of characters, and of any work that is done for no grammar."""


@final
@mypyc_attr(acyclic=True)
class Worker:
    """What a thread is doing. Each token changes that, and these attributes are quicker to set than a `local`'s."""

    def __init__(self) -> None:
        self.owner = SHARED
        self.meter: Any = None
        """The running `Meter`, if there is one."""


_threads: Final = local()


def this_thread() -> Worker:
    worker: Worker | None = getattr(_threads, "worker", None)
    if worker is None:
        worker = _threads.worker = Worker()
    return worker


def work_for(memos: Memos) -> Memos:
    """Change the owner that this thread works for. Give the last one, which the caller must put back."""
    thread = this_thread()
    outer, thread.owner = thread.owner, memos
    return outer


def owner(is_common: bool = False) -> Memos:
    """The owner of a new memo. One that `is_common` is of use to all grammars."""
    memos = this_thread().owner
    return SHARED if is_common and memos.shares else memos


def charge(nbytes: i64, is_common: bool = False) -> None:
    """Count something that the running grammar keeps for the rest of its life, or that a shared result has grown by."""
    memos = owner(is_common)
    memos.nbytes += nbytes
    if memos is SHARED:
        memos._table_bytes += nbytes


def size_of(value: object) -> i64:
    """The bytes of a key or a result. An object in it counts only if it has `nbytes`; a term has its own entry."""
    if isinstance(value, int):
        return 16
    if isinstance(value, (str, bytes)):
        return 40 + len(value)
    if isinstance(value, dict):
        return size_of(list(value.items()))
    if isinstance(value, (tuple, list, frozenset)):
        size: i64 = 200 + 32 * len(value) if isinstance(value, frozenset) else 48 + 8 * len(value)
        for part in value:
            size += size_of(part)
        return size
    return int(getattr(value, "nbytes", 0))


def memoized(function: _F) -> _F:
    """Remember a function's results, which belong to the running grammar. Arguments go by position."""
    return _remembering(function, False)


def shared(function: _F) -> _F:
    """The results belong to all grammars, so the arguments must be small and hold no part of one."""
    return _remembering(function, True)


def _remembering(function: _F, is_common: bool) -> _F:
    number = new_number()

    def remembered(*arguments: Any) -> Any:
        return owner(is_common).recall((number, arguments), function, arguments)

    return cast(_F, remembered)


def new_number() -> int:
    """A number that tells one function's keys from those of all others."""
    return next(_numbers)
