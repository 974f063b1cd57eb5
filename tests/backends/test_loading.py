import gc
import os
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import structout
from structout.backends import BACKENDS, load_backend, loading
from structout.errors import GrammarError
from structout.tokenizer import Tokenizer

GREEDY = structout.Ebnf('root ::= .* "end" | "(" root ")"')


def test_only_the_engine_that_is_named_is_loaded():
    code = """
import sys
import structout
loaded = lambda: sorted({"llguidance", "xgrammar", "outlines_core", "torch"} & sys.modules.keys())
grammar = structout.compile({"type": "array"})
shown = repr(grammar), grammar._repr_html_(), grammar.matcher()._repr_html_(), grammar.matcher().bitmask()
print(grammar.backend, loaded(), structout.compile(grammar, backend="llguidance").backend, loaded())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "auto [] llguidance ['llguidance']\n"


def test_a_named_engine_that_refuses_says_why():
    with pytest.raises(GrammarError, match="greedy"):
        structout.compile(GREEDY, backend="llguidance")
    assert structout.compile(GREEDY, backend="xgrammar").matcher().accept(b"the end of the end")


def test_an_engine_that_is_not_installed_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "structout.backends.llguidance", None)
    with pytest.raises(GrammarError, match="the llguidance backend cannot be loaded"):
        structout.compile(True, Tokenizer([b"a", b"missing"]), backend="llguidance")


def test_an_unknown_backend():
    with pytest.raises(GrammarError, match="'llguidance', 'xgrammar', 'outlines', not 'guidance'"):
        structout.compile(True, backend="guidance")


@pytest.mark.parametrize("name", BACKENDS)
def test_a_backend_is_built_once_and_goes_with_its_tokenizer(name):
    tokenizer = Tokenizer([b"a", name.encode()])
    with ThreadPoolExecutor(8) as pool:
        (backend,) = set(pool.map(load_backend, [name] * 8, [tokenizer] * 8))
    kept = weakref.ref(backend)
    del backend, tokenizer
    gc.collect()
    assert kept() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_fork_during_a_load_leaves_no_lock_held():
    load_backend("llguidance", Tokenizer([b"before"]))
    with loading._locks["llguidance"]:
        if not (child := os.fork()):
            try:
                signal.alarm(30)
                load_backend("llguidance", Tokenizer([b"after"]))
                os._exit(0)
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
