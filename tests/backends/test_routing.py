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
from structout.backends.routing import compile_program
from structout.errors import GrammarError
from structout.pattern.parse import parse_whole
from structout.pattern.terms import literal
from structout.syntax.expr import Sequence, Tokens
from structout.tokenizer import Tokenizer, byte_tokenizer
from tests.support.engines import accepts

GREEDY = Sequence((parse_whole(".*"), literal("end")))


def test_auto_loads_only_the_engine_that_it_needs():
    code = """
import sys
from structout.backends.routing import compile_program
from structout.pattern.terms import literal
from structout.tokenizer import byte_tokenizer
loaded = lambda: sorted({"llguidance", "xgrammar", "outlines_core", "torch"} & sys.modules.keys())
print(loaded(), compile_program(literal("a"), byte_tokenizer(), "auto")[0].name, loaded())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[] llguidance ['llguidance']\n"


def test_auto_falls_to_the_next_engine_and_a_named_one_does_not():
    backend, program = compile_program(GREEDY, byte_tokenizer(), "auto")
    assert backend.name == "xgrammar"
    assert accepts(program, b"the end of the end")
    with pytest.raises(GrammarError, match="greedy"):
        compile_program(GREEDY, byte_tokenizer(), "llguidance")


def test_auto_passes_over_an_engine_that_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "structout.backends.llguidance", None)
    assert compile_program(literal("a"), Tokenizer([b"a", b"missing"]), "auto")[0].name == "xgrammar"


def test_when_all_refuse_each_gives_its_reason():
    with pytest.raises(GrammarError, match=r"llguidance.*xgrammar.*outlines"):
        compile_program(Tokens((range(5, 9),)), byte_tokenizer(), "auto")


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
