"""An attribute that is computed when it is first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

_T = TypeVar("_T")


class lazy(Generic[_T]):
    """`functools.cached_property` without its lock.

    In Python 3.11 all instances share that lock, so a paused compile would hold up a step, and a fork could leave it
    locked. Here threads that race each compute the value, and all get the first.
    """

    def __init__(self, build: Callable[[Any], _T]) -> None:
        self._build = build

    def __set_name__(self, owner: object, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: object = None) -> _T:
        if instance is None:  # `inspect` and `mock` look at the class.
            return cast(_T, self)
        value: _T = vars(instance).setdefault(self._name, self._build(instance))
        return value
