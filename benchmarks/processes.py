"""A measure in a process of its own. Managers share vocabularies and automata, so a new manager alone is not cold."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

_T = TypeVar("_T")


def in_new_process(function: Callable[..., _T], *arguments: Any) -> _T:
    # A forked child would inherit the caches, and be timed while it copies its parent's pages.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
