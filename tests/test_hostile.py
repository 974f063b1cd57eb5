"""One request can harm only itself. The work is done in a daemon process, under caps, that must print nothing."""

import logging
import os
import random
import subprocess
import sys
import time
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from string import ascii_letters

import psutil
import pytest

from structout import Ebnf, GrammarError, LimitError, Limits, Regex, StructoutError, StructuredOutputManager
from tests.support.awkward import awkward
from tests.support.clock import ticking
from tests.support.gguf import vocabulary_gguf
from tests.support.hostile import SPECS, TEXTS
from tests.support.models import RandomModel, allowed, allows
from tests.support.sandbox import Sandbox
from tests.support.tokenizers import smollm

BACKENDS = ["auto", "llguidance", "xgrammar", "outlines"]
# With the default, each of dozens of specs would spend seconds on its way to the same error.
LITTLE_WORK = Limits(work=200_000)
LITTLE_TIME = Limits(mask_milliseconds=10)
UNLIMITED = Limits(work=10**12)
SECRET = "zebra"


def load_the_engines():
    for backend in BACKENDS:
        with StructuredOutputManager(awkward(), backend=backend) as manager:
            manager.grammar_init(Regex("a")).result().bitmask()


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"), load_the_engines)
    yield sandbox
    sandbox.close()


def verdict(error):
    """The limit's name, or "refused". An error that is not ours, or that stands for a fault of ours, is raised."""
    if not isinstance(error, StructoutError) or "internal fault" in str(error):
        raise error
    return error.limit if isinstance(error, LimitError) else "refused" if isinstance(error, GrammarError) else "engine"


def assert_serves_others(manager):
    matcher = manager.grammar_init(Regex("a")).result()
    assert allows(manager.grammar_bitmask([matcher]).numpy()[0], ord("a"))


@ticking(0)
def try_spec(name, limits):
    """What comes of the spec, and of a few steps under it, on each backend."""
    spec, model, verdicts = SPECS[name](), RandomModel(awkward()), {}
    with StructuredOutputManager(awkward(), compile_timeout=None, limits=limits) as manager:
        for backend in BACKENDS:
            future = manager.grammar_init(spec, backend=backend)
            error = future.exception() or model.write(future.result(), random.Random(0), closing=0.1, limit=4).error
            verdicts[backend] = verdict(error) if error else "works"
            if backend == BACKENDS[0] and isinstance(error, LimitError) and future.exception():
                verdicts = dict.fromkeys(BACKENDS, error.limit)  # The spec never got as far as an engine.
                break
        assert_serves_others(manager)
    assert not psutil.Process().children()
    return verdicts


UNDER_THE_DEFAULT_LIMITS = {
    "arrays nested 20,000 deep": "depth",
    "arrays nested 20,000 deep, as text": "depth",
    "arrays nested 120 deep": "works",
    "oneOf nested 24 deep": "works",
    "a chain of 40 allOf with a oneOf in each": "work",
    "a reference to itself": "refused",
    "an enum of a million strings": "spec_bytes",
    "minItems of a billion": "works",
    "a regex with 2**41 states": "works",
    "nested counted repeats": "works",
    "a regex of a megabyte": "regex_size",
    "50,000 nested groups": "depth",
    "50,000 nested parentheses in GBNF": "depth",
    "50,000 nested parentheses in Lark": "depth",
}


@pytest.mark.parametrize(("name", "expected"), UNDER_THE_DEFAULT_LIMITS.items())
def test_the_usual_attacks_work_or_name_their_limit_on_every_backend(sandbox, name, expected):
    assert sandbox.call(try_spec, name, Limits()) == dict.fromkeys(BACKENDS, expected)


@pytest.mark.parametrize("name", [name for name in SPECS if name not in UNDER_THE_DEFAULT_LIMITS])
def test_a_hostile_spec_works_or_gets_one_of_our_errors(sandbox, name):
    verdicts = sandbox.call(try_spec, name, LITTLE_WORK)
    assert set(verdicts.values()) <= {"works", "refused", "engine", "work", "depth", "spec_bytes"}


@ticking(0)
def try_text(name, backend):
    """Follow a valid text, with a mask now and then, and take half of it back."""
    spec, text = TEXTS[name]()
    tokens = list(text.encode())
    with StructuredOutputManager(awkward(), backend=backend, compile_timeout=None, limits=LITTLE_WORK) as manager:
        future = manager.grammar_init(spec)
        if error := future.exception():
            return verdict(error)
        matcher = future.result()
        for at, token in enumerate(tokens):
            in_mask = at % (len(tokens) // 4) or allows(matcher.bitmask(), token)
            if not (in_mask and matcher.accept(token)):
                assert matcher.error, f"token {at} is forbidden"
                break
        assert_serves_others(manager)
        if matcher.error:
            return verdict(matcher.error)
        assert matcher.fork().accept(min(awkward().stop_tokens))
        matcher.rollback(len(tokens) // 2)
        assert allows(matcher.bitmask(), tokens[len(matcher.tokens)])
        return "works"


FAILURES = {
    "parentheses nested 5,000 deep": {"outlines": "refused"},
    "unique items nested 1,000 deep": dict.fromkeys(BACKENDS, "depth"),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", TEXTS)
def test_a_costly_text_is_followed_or_fails_visibly(sandbox, name, backend):
    expected = FAILURES.get(name, {}).get(backend, "works")
    assert sandbox.call(try_text, name, backend) == expected


def cpu_seconds():
    return sum(os.times()[:4])


def stop_a_compile(spec, backend, how):
    """The error of a compile that is stopped, and the CPU time and the processes that are left after that."""
    timeout = 0.3 if how == "time-out" else None
    with StructuredOutputManager(smollm(), None, backend, timeout, limits=UNLIMITED) as manager:
        slow = manager.grammar_init(spec)
        if how != "time-out":
            assert manager.grammar_init(Regex("a")).result()
            assert not slow.done()
            manager.close() if how == "close" else slow.cancel()
        error = None if slow.cancelled() else slow.exception()
        deadline = time.monotonic() + 60
        while manager.stats()["compiles_waiting"] and time.monotonic() < deadline:
            time.sleep(0.01)
        before = cpu_seconds()
        time.sleep(0.3)
        return str(error), cpu_seconds() - before > 0.02, len(psutil.Process().children())


ENDLESS = SPECS["a regex that is empty after 2**31 states"]()
# Each of its states allows nearly every token, and outlines tries each token in each state.
SLOW_IN_OUTLINES = Regex(r"[\x01-\x7f]{0,990}")


@pytest.mark.parametrize(
    ("spec", "backend"),
    [*((ENDLESS, name) for name in BACKENDS), (SLOW_IN_OUTLINES, "outlines")],
    ids=[*BACKENDS, "child"],
)
def test_a_time_out_leaves_no_work_and_no_process(sandbox, spec, backend):
    error = "the spec did not compile within 0.3 s (limit: compile_timeout)"
    assert sandbox.call(stop_a_compile, spec, backend, "time-out") == (error, False, 0)


@pytest.mark.parametrize(("how", "error"), [("cancel", "None"), ("close", "the manager is closed")])
@pytest.mark.parametrize("spec", [ENDLESS, SLOW_IN_OUTLINES], ids=["thread", "child"])
def test_others_compile_beside_a_slow_spec_which_cancel_and_close_stop(sandbox, spec, how, error):
    assert sandbox.call(stop_a_compile, spec, "outlines", how) == (error, False, 0)


KILLED_CORE = """
import multiprocessing, sys, time
import psutil, structout

def serve(path, ready):
    manager = structout.StructuredOutputManager(path, compile_timeout=None)
    for backend in "llguidance", "xgrammar", "outlines":
        matcher = manager.grammar_init(structout.Regex("Hello [a-z]+"), backend=backend).result()
        assert matcher.accept(structout.load_tokenizer(path).encode("Hello world"))
    slow = manager.grammar_init(structout.Regex(sys.argv[2]), backend="outlines")
    while not (slow.done() or psutil.Process().children()):
        time.sleep(0.01)
    ready.send(None)
    time.sleep(600)

def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    core = context.Process(target=serve, args=(sys.argv[1], theirs), daemon=True)
    core.start()
    theirs.close()
    ours.recv()
    [compiler] = psutil.Process(core.pid).children()
    core.kill()
    core.join()
    for _ in range(600):
        if not is_running(compiler):
            break
        time.sleep(0.1)
        spent = sum(compiler.cpu_times()[:2]) if is_running(compiler) else 0
        assert spent < 2, "the orphan went on compiling"
    print(is_running(compiler))
"""


def test_a_core_that_is_killed_in_mid_compile_leaves_no_semaphore_and_no_child(tmp_path):
    """Its tokenizer is from a GGUF file without merges, and it has used every engine."""
    (tmp_path / "server.py").write_text(KILLED_CORE)
    command = [sys.executable, tmp_path / "server.py", vocabulary_gguf("mistral"), SLOW_IN_OUTLINES.pattern]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.stdout, result.stderr) == ("False\n", "")


class Log(logging.Handler):
    def __enter__(self):
        self.lines = []
        logging.getLogger("structout").addHandler(self)
        logging.getLogger("structout").setLevel(logging.DEBUG)
        return self.lines

    def emit(self, record):
        self.lines.append(self.format(record))

    def __exit__(self, *exception):
        logging.getLogger("structout").removeHandler(self)


def trip_a_limit(backend, limits):
    """Each new mask takes twice the time allowed. The grammar has few of them, unless the text starts with `!`."""
    spec = Ebnf('root ::= "!" X | [a-z]*\nX ::= X X X | X X | [a-z]'.replace("X", SECRET))
    with Log() as log, ticking(0.02), StructuredOutputManager(awkward(), None, backend, None, limits=limits) as manager:
        victim, sibling, other = (manager.grammar_init(each).result() for each in (spec, spec, Regex("[a-z]*")))
        matchers = [sibling, None, victim, other]
        healthy = manager.grammar_bitmask(matchers).numpy()
        assert victim.accept(b"!")
        for letter in SECRET.encode() * 1000:
            manager.grammar_bitmask(matchers)
            if (accepted := manager.accept_tokens(matchers, [letter] * 4)) != [True] * 4:
                break
        assert accepted == [True, True, False, True]

        mask, stop = manager.grammar_bitmask(matchers), min(awkward().stop_tokens)
        assert mask.failed == (2,)
        assert allowed(mask.numpy()[2]) == sorted(awkward().stop_tokens)
        assert (mask.numpy()[[1, 3]] == healthy[[1, 3]]).all()
        assert manager.accept_tokens(matchers, [stop] * 4) == [True, True, False, True]
        assert [sibling.finished, victim.finished, other.finished] == [True, False, True]

        newcomer = manager.grammar_init(spec).result()
        assert newcomer.grammar is victim.grammar
        assert (newcomer.bitmask() == healthy[2]).all()
        assert newcomer.accept([*b"abc", stop])
        return verdict(victim.error), log


def trip_llguidance():
    """Its limit is lowered. Past that the core computes the masks alone, until they are too slow."""
    from llguidance import LLParserLimits

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("structout.backends.llguidance._LIMITS", LLParserLimits(max_items_in_row=6))
        limit, log = trip_a_limit("llguidance", LITTLE_TIME)
    without_engine = [line for line in log if "computed without the engine" in line]
    assert without_engine
    assert not any(SECRET in line for line in without_engine)
    return limit, [line for line in log if line not in without_engine]


@pytest.mark.parametrize(
    "call",
    [(trip_llguidance,), *((trip_a_limit, backend, LITTLE_TIME) for backend in BACKENDS[:3])],
    ids=["llguidance's own", *(f"time in {backend}" for backend in BACKENDS[:3])],
)
def test_a_limit_in_mid_generation_fails_one_matcher_and_quotes_nothing(sandbox, call):
    limit, log = sandbox.call(*call)
    assert limit == "mask_milliseconds"
    assert len(log) == 1
    assert SECRET not in log[0]


def log_of_bad_requests(backend):
    specs = [
        {"type": SECRET},
        {"properties": {SECRET: {"requried": [SECRET], "type": "object"}}},
        {SECRET: SECRET},
        {"$ref": f"#/{SECRET}"},
        Regex(f"({SECRET}"),
        Regex(f"{SECRET}|" + "[a-z]?[a-y]?" * 2500),
        Ebnf(f"root ::= {SECRET}"),
        Regex(SECRET),
    ]
    limits = replace(LITTLE_WORK, mask_milliseconds=0)  # Every matcher that needs new masks fails.
    with Log() as log, StructuredOutputManager(awkward(), backend=backend, limits=limits) as manager:
        for future in map(manager.grammar_init, specs):
            if not future.exception():
                for token in [*SECRET.encode(), -1, 10**9]:
                    manager.grammar_bitmask([future.result()])
                    manager.accept_tokens([future.result()], [token])
    return log


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_log_quotes_no_spec_and_no_output(sandbox, backend):
    log = "\n".join(sandbox.call(log_of_bad_requests, backend))
    assert "a matcher failed" in log
    assert "warning" in log
    assert SECRET not in log
    assert "requried" not in log


def test_every_limit_is_documented():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    assert [name for name in vars(Limits()) if f"| `{name}` |" not in page] == []


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar"])
def test_a_grammar_that_outgrows_the_cache_through_use_is_evicted(backend):
    classes = [f"[0{first}{second}]" for first, second in combinations(ascii_letters, 2)]  # Each has its own mask.
    spec = Regex("".join(classes))
    with StructuredOutputManager(awkward(), backend=backend) as manager:
        manager.grammar_init(spec).result()
        limits = Limits(grammar_cache_bytes=(manager.stats()["grammar_cache_bytes"] + 10_000) * 4 // 3)
    with StructuredOutputManager(awkward(), backend=backend, limits=limits) as manager:
        matcher = manager.grammar_init(spec).result()
        for _ in classes:
            assert allows(matcher.bitmask(), ord("0"))
            assert matcher.accept(b"0")
        assert manager.stats()["grammar_cache_evictions"] == 0
        assert manager.grammar_init(spec).result().grammar is not matcher.grammar
        assert manager.stats()["grammar_cache_evictions"] == 1
