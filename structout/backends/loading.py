"""Each engine is imported, and given a vocabulary, once and only when it is needed."""

import os
from importlib import import_module
from threading import Lock
from weakref import WeakKeyDictionary

from structout.backends.protocol import Backend, BackendName
from structout.errors import GrammarError
from structout.tokenizer import Tokenizer

BACKENDS: tuple[BackendName, ...] = ("llguidance", "xgrammar", "outlines")

_loaded: WeakKeyDictionary[Tokenizer, dict[BackendName, Backend]] = WeakKeyDictionary()
_locks: dict[BackendName, Lock] = {}


def load_backend(name: BackendName, tokenizer: Tokenizer) -> Backend:
    """Raise `GrammarError` if the engine is missing or too old. A backend is kept for as long as its tokenizer."""
    backends = _loaded.setdefault(tokenizer, {})
    if name not in backends:
        with _locks.setdefault(name, Lock()):
            if name not in backends:
                backends[name] = _build(name, tokenizer)
    return backends[name]


def _build(name: BackendName, tokenizer: Tokenizer) -> Backend:
    try:
        module = import_module(f"structout.backends.{name}")
    except ImportError as error:
        raise GrammarError(f"the {name} backend cannot be loaded: {error}") from error
    backend: Backend = getattr(module, f"{name.capitalize()}Backend")(tokenizer)
    return backend


if hasattr(os, "register_at_fork"):
    # The thread that held a lock does not exist in the child.
    os.register_at_fork(after_in_child=_locks.clear)
