"""The child process in which outlines-core compiles."""

import multiprocessing
import subprocess
import sys
import time
from pathlib import Path

import outlines_core
import pytest

from structout.backends import load_backend
from structout.backends.regular import RegexPrinter
from structout.errors import GrammarError, LimitError
from structout.limits import Limits
from structout.meter import Meter
from structout.pattern.terms import literal
from structout.tokenizer import Tokenizer, byte_tokenizer
from tests.support.engines import accepts

ENDLESS = "(a|b)*a(a|b){40}"


def test_a_time_out_kills_the_child(monkeypatch):
    children, start = [], subprocess.Popen
    monkeypatch.setattr(RegexPrinter, "print", lambda *_: ENDLESS)
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **kw: children.append(start(*args, **kw)) or children[-1])
    engine = load_backend("outlines", byte_tokenizer())
    with Meter(Limits(), timeout=0.3), pytest.raises(LimitError, match="compile_timeout"):
        engine.compile(literal("a"))
    assert [child.returncode not in (None, 0) for child in children] == [True]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_child_ends_with_its_parent():
    code = f"""
import os, time
from structout.backends import load_backend, outlines
from structout.tokenizer import byte_tokenizer
outlines._wait = lambda child: (print(child.pid, flush=True), time.sleep(0.2), os._exit(0))
load_backend("outlines", byte_tokenizer())._build_index({ENDLESS!r})
"""
    status = Path("/proc", subprocess.check_output([sys.executable, "-c", code], text=True).strip(), "status")
    for _ in range(100):
        try:
            if "zombie" in status.read_text():
                return
        except OSError:
            return
        time.sleep(0.05)
    pytest.fail("the child is still running")


def compile_and_match():
    sys.exit(0 if accepts(load_backend("outlines", byte_tokenizer()).compile(literal("a")), b"a") else 1)


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_a_daemon_process_can_compile():
    process = multiprocessing.get_context("fork").Process(target=compile_and_match, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_an_old_version_says_so(monkeypatch):
    monkeypatch.delattr(outlines_core, "Index")
    with pytest.raises(GrammarError, match=r"outlines-core 0\.2 or later"):
        load_backend("outlines", Tokenizer([b"old"]))
