import gc
import multiprocessing
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import structout
from structout import (
    Choice,
    Ebnf,
    GrammarError,
    LimitError,
    Limits,
    Regex,
    StructoutError,
    StructuredOutputManager,
    TokenizerError,
)
from structout.backends.protocol import EngineError
from structout.core import is_compiled
from structout.tokenizer import byte_tokenizer
from tests.support.awkward import awkward
from tests.support.clock import ticking
from tests.support.models import allowed

STOP = 256
PATIENCE = 60
# Its automaton has billions of states, all of which must be seen to know that no text matches.
ENDLESS = Regex("(?=(?:a|b)*a(?:a|b){30}$)(?:a|b)*b(?:a|b){30}")
UNLIMITED = Limits(work=10**12)


class Source:
    """A tokenizer that loads when the test lets it."""

    def __init__(self, failures=0):
        self.gate = threading.Event()
        self.threads = []
        self.failures = failures

    def __call__(self):
        self.threads.append(threading.current_thread())
        assert self.gate.wait(PATIENCE)
        if len(self.threads) <= self.failures:
            raise OSError("the disk is asleep")
        return byte_tokenizer()


@pytest.fixture
def manager():
    with StructuredOutputManager(byte_tokenizer()) as manager:
        yield manager


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("structout")}


def test_racing_requests_share_one_load_and_one_compile_off_their_threads():
    source, barrier = Source(), threading.Barrier(16)

    def request(_):
        barrier.wait()
        return threading.current_thread(), manager.grammar_init({"type": "integer"})

    with StructuredOutputManager(source) as manager, ThreadPoolExecutor(16) as callers:
        threads, futures = zip(*callers.map(request, range(16)), strict=True)
        assert not any(future.done() for future in futures)
        source.gate.set()
        matchers = [future.result(PATIENCE) for future in futures]
    assert len(source.threads) == 1
    assert source.threads[0] not in threads
    assert len(set(matchers)) == 16
    assert len({matcher.grammar for matcher in matchers}) == manager.stats()["compiles"] == 1


def test_a_failed_load_reaches_all_who_wait_and_the_next_request_tries_again():
    source = Source(failures=1)
    with StructuredOutputManager(source) as manager:
        futures = [manager.grammar_init(Regex(pattern)) for pattern in "aabc"]
        source.gate.set()
        for future in futures:
            with pytest.raises(TokenizerError, match="the disk is asleep"):
                future.result(PATIENCE)
        assert manager.grammar_init(Regex("a")).result(PATIENCE).accept(b"a")
    assert len(source.threads) == 2


def test_cancelling_one_request_leaves_the_others_and_spares_unwanted_work():
    source = Source()
    with StructuredOutputManager(source) as manager:
        first, second, alone = (manager.grammar_init(Regex(pattern)) for pattern in "aab")
        assert first.cancel()
        assert alone.cancel()
        assert wait([first, alone], timeout=0).done == {first, alone}
        source.gate.set()
        assert second.result(PATIENCE).accept(b"a")
    assert manager.stats()["compiles"] == 1


def test_key_order_and_backend_are_part_of_a_grammars_identity(manager):
    ab, ba = ({"properties": dict.fromkeys(keys, True), "required": ["a", "b"]} for keys in ("ab", "ba"))
    first, again, other = (manager.grammar_init(schema).result() for schema in (ab, dict(ab), ba))
    assert first.grammar is again.grammar
    assert (first.validate(b'{"a'), other.validate(b'{"a')) == (3, 2)
    assert manager.grammar_init(ab, backend="xgrammar").result().grammar.backend == "xgrammar"
    with ticking(0):
        assert manager.grammar_init(ab).done()


def test_a_request_keeps_the_schema_as_it_was_when_it_asked():
    source, schema = Source(), {"enum": [1]}
    with StructuredOutputManager(source) as manager:
        future = manager.grammar_init(schema)
        schema["enum"][0] = 2
        source.gate.set()
        assert allowed(future.result(PATIENCE).bitmask()) == [ord("1")]


def test_the_grammar_cache_keeps_to_its_bound_and_evicted_grammars_go_on_working():
    with StructuredOutputManager(byte_tokenizer(), limits=Limits(grammar_cache_bytes=2000)) as manager:
        matchers = [manager.grammar_init(Regex(f"a{{{count}}}")).result() for count in range(1, 60)]
        stats = manager.stats()
    assert 0 < stats["grammar_cache_bytes"] <= 2000
    assert stats["grammar_cache_evictions"] == 59 - stats["grammar_cache_entries"] > 0
    assert matchers[0].accept([*b"a", STOP])


def large_choice(serial):
    return Choice([f"{serial}-{option}" for option in range(300)])


def test_grammars_that_requests_hold_count_against_the_bound_and_idle_ones_make_room():
    size = structout.compile(large_choice(99)).nbytes
    limits = Limits(grammar_cache_bytes=10 * size * 4 // 3)  # Grammars have three quarters of it.
    with StructuredOutputManager(byte_tokenizer(), limits=limits) as manager:

        def held_bytes():
            return manager.stats()["grammar_cache_bytes"] + manager.stats()["grammar_evicted_bytes"]

        live = [manager.grammar_init(large_choice(serial)).result() for serial in range(10, 16)]
        for serial in range(16, 50):
            manager.grammar_init(large_choice(serial)).result()
        assert 8 * size < held_bytes() <= 10 * size
        assert all(manager.grammar_init(matcher.grammar.spec).result().grammar is matcher.grammar for matcher in live)

        live += [manager.grammar_init(large_choice(serial)).result() for serial in range(50, 60)]
        assert held_bytes() >= sum(matcher.grammar.nbytes for matcher in live) * 0.95
        assert manager.stats()["grammar_cache_bytes"] <= 10 * size
        live.clear()
        for serial in range(60, 64):
            manager.grammar_init(large_choice(serial)).result()
        assert manager.stats()["grammar_evicted_bytes"] == 0


def test_steps_alone_keep_the_bound_while_a_grammar_grows():
    rng, limits = np.random.default_rng(0), Limits(grammar_cache_bytes=400_000)
    with StructuredOutputManager(byte_tokenizer(), limits=limits, synchronous=True) as manager:
        for serial in range(10, 50):
            manager.grammar_init(large_choice(serial))
        matcher = manager.grammar_init(Regex("(a|b)*a(a|b){40}")).result()
        before, evictions = matcher.grammar.nbytes, manager.stats()["grammar_cache_evictions"]
        for token in rng.choice(list(b"ab"), 200):
            manager.grammar_bitmask([matcher])
            assert matcher.accept(token)
        assert matcher.grammar.nbytes > before + 50_000
        assert manager.stats()["grammar_cache_evictions"] > evictions


def test_live_requests_cannot_make_their_grammars_outgrow_the_bound():
    """Each token nests deeper, so each mask adds states to a grammar that no eviction can free."""
    limits, held = Limits(grammar_cache_bytes=1 << 20), []
    with StructuredOutputManager(byte_tokenizer(), limits=limits, synchronous=True) as manager:
        specs = [structout.Ebnf(f'root ::= "(" root ")" | "[" root "]" | "n{serial}"') for serial in range(8)]
        batch = [manager.grammar_init(spec).result() for spec in specs]
        for token in b"([" * 200 + b"n":
            assert not manager.grammar_bitmask(batch).failed
            assert all(manager.accept_tokens(batch, [token] * len(batch)))
            held.append(sum(matcher.grammar.nbytes for matcher in batch))
        assert manager.stats()["grammar_evicted_bytes"] > 0
    assert max(held) < 1.5 * limits.grammar_cache_bytes
    for serial, matcher in enumerate(batch):
        assert not matcher.accept(f"{serial})".encode())
        assert matcher.accept([*f"{serial}{'])' * 200}".encode(), STOP])


def test_the_caches_of_the_process_keep_to_their_share_of_the_bound():
    limits, peaks = Limits(grammar_cache_bytes=32 << 20), {"shared_cache_bytes": 0, "spec_cache_bytes": 0}
    with StructuredOutputManager(byte_tokenizer(), limits=limits, synchronous=True) as manager:
        for serial in range(60):
            parameters = {"type": "object", "description": f"{serial:50000}"}
            manager.grammar_init(structout.Tools([{"name": "f", "parameters": parameters}])).result()
            manager.grammar_init(parameters).result()
            peaks = {name: max(peak, manager.stats()[name]) for name, peak in peaks.items()}
    assert 0 < peaks["shared_cache_bytes"] <= limits.grammar_cache_bytes // 8
    assert 0 < peaks["spec_cache_bytes"] <= limits.grammar_cache_bytes // 16


def test_an_evicted_grammar_is_freed_a_slice_in_each_step(monkeypatch):
    slices, free_slice = [], structout.Grammar._free_slice
    monkeypatch.setattr(structout.Grammar, "_free_slice", lambda self: slices.append(free_slice(self)) or slices[-1])
    large = {"properties": {f"key{at}": {"pattern": f"^a{{{at}}}b+{at}$"} for at in range(1, 1000)}}
    with StructuredOutputManager(byte_tokenizer(), limits=Limits(grammar_cache_bytes=100_000)) as manager:
        factory = weakref.ref(manager.grammar_init(large).result().grammar._factory)
        manager.grammar_init(Regex("a")).result()
        assert factory() is not None
        while factory() is not None:
            count = len(slices)
            manager.grammar_bitmask([None])
            assert len(slices) == count + 1
        assert slices == [False] * (len(slices) - 1) + [True]


def test_dropping_a_matcher_frees_it_at_once(manager):
    gc.disable()
    try:
        manager.grammar_init(True).result()
        matcher = manager.grammar_init(True).result()
        manager.accept_tokens([matcher], b"[")
        manager.grammar_bitmask([matcher])
        reference = weakref.ref(matcher)
        del matcher
        assert reference() is None
    finally:
        gc.enable()


def test_synchronous_mode_starts_no_thread():
    before = our_threads()
    with StructuredOutputManager(byte_tokenizer, synchronous=True) as manager:
        future = manager.grammar_init(Regex("a"))
        assert future.done()
        assert manager.start_bitmask([future.result()]).done()
        assert isinstance(manager.grammar_init(False).exception(0), GrammarError)
        assert our_threads() == before


@pytest.mark.parametrize("spec", [{"type": "strnig"}, False, "not json", object(), Regex("(")])
def test_a_bad_spec_fails_its_own_future(manager, spec):
    assert isinstance(manager.grammar_init(spec).exception(PATIENCE), GrammarError)
    assert manager.grammar_init(True).result(PATIENCE).accept(b"1")


def test_a_refusal_is_remembered_briefly(manager, monkeypatch):
    first, second = (manager.grammar_init({"type": "strnig"}).exception(PATIENCE) for _ in range(2))
    assert (first.pointer, second.pointer, manager.stats()["refusals"]) == ("/type", "/type", 1)
    assert first is not second
    monkeypatch.setattr("structout.compiler._FAILURE_SECONDS", -1)
    for _ in range(2):
        manager.grammar_init({"type": "nubmer"}).exception(PATIENCE)
    assert manager.stats()["refusals"] == 3


def test_a_time_out_ends_one_compile_while_others_go_on():
    with StructuredOutputManager(byte_tokenizer(), compile_timeout=1.0, limits=UNLIMITED) as manager:
        slow = manager.grammar_init(ENDLESS)
        assert manager.grammar_init(Regex("a")).result(PATIENCE)
        assert slow.exception(PATIENCE).limit == "compile_timeout"
        assert manager.stats()["timeouts"] == 1


def test_the_queue_has_a_bound():
    source = Source()
    with StructuredOutputManager(source, limits=Limits(waiting_compiles=2)) as manager:
        futures = [manager.grammar_init(Regex(pattern)) for pattern in "abac"]
        assert manager.stats()["compiles_waiting"] == 2
        source.gate.set()
        errors = [future.exception(PATIENCE) for future in futures]
    assert errors[:3] == [None] * 3
    assert isinstance(errors[3], LimitError)
    assert errors[3].limit == "waiting_compiles"


def test_close_stops_the_work_resolves_every_future_and_leaves_no_thread():
    before = our_threads()
    manager = StructuredOutputManager(byte_tokenizer(), compile_timeout=None, limits=UNLIMITED)
    matcher = manager.grammar_init(Regex("a")).result()
    manager.start_bitmask([matcher]).result()
    futures = [manager.grammar_init(Regex(ENDLESS.pattern + "c" * count)) for count in range(40)]
    manager.close()
    manager.close()
    assert all("closed" in str(future.exception(0)) for future in futures)
    assert our_threads() == before
    assert manager.accept_tokens([matcher], b"a") == [True]
    with pytest.raises(StructoutError, match="closed"):
        manager.grammar_init(True)


def test_a_manager_that_is_dropped_unclosed_leaves_no_thread():
    before, manager = our_threads(), StructuredOutputManager(byte_tokenizer())
    manager.start_bitmask([manager.grammar_init(Regex("a")).result()]).result()
    threads = our_threads() - before
    del manager
    for thread in threads:
        thread.join(PATIENCE)
    assert threads
    assert our_threads() <= before


def test_close_from_a_futures_callback():
    source, closed = Source(), threading.Event()
    manager = StructuredOutputManager(source)
    manager.grammar_init(True).add_done_callback(lambda _: (manager.close(), closed.set()))
    source.gate.set()
    assert closed.wait(PATIENCE)


def test_matchers_of_other_managers_keep_their_own_masks_through_evictions(manager):
    """Each of the others numbers its first mask alike, and starts again at each eviction."""
    others = [StructuredOutputManager(byte_tokenizer(), limits=Limits(mask_cache_bytes=2000)) for _ in range(2)]
    texts = [b"abcdefghijklmnopqrstuvwxyz", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    batch = [other.grammar_init(Choice([text.decode()])).result() for other, text in zip(others, texts, strict=True)]
    manager.warm_up()
    for tokens in zip(*texts, strict=True):
        assert [allowed(row) for row in manager.grammar_bitmask(batch).numpy()] == [[token] for token in tokens]
        assert all(manager.accept_tokens(batch, tokens))
    for other in others:
        assert other.stats()["mask_cache_evictions"]
        other.close()


def test_a_mixed_batch(manager):
    specs = [(Choice(["a"]), "outlines"), (Ebnf('root ::= "b" root?  "c"'), "xgrammar"), ({"const": 1}, "llguidance")]
    matchers = [manager.grammar_init(spec, backend=backend).result() for spec, backend in specs]
    matchers += [None, structout.compile(Regex("d")).matcher(), matchers[1].fork()]
    rows = [allowed(row) for row in manager.start_bitmask(matchers).result(PATIENCE).numpy()]
    assert rows == [[97], [98], [49], list(range(257)), [100], [98]]
    assert manager.accept_tokens(matchers, np.array([97, 98, -1, 7, 100, 999])) == [
        True,
        True,
        False,
        True,
        True,
        False,
    ]
    with pytest.raises(ValueError, match="6 matchers and 1 tokens"):
        manager.accept_tokens(matchers, [1])
    with pytest.raises(ValueError, match="another tokenizer"):
        manager.grammar_bitmask([structout.compile(True, awkward()).matcher()])


def test_a_failing_matcher_is_reported_and_harms_neither_its_batch_nor_its_grammar(manager):
    """A stop token is no text, so no token can follow the parenthesis."""
    nested, stop = Ebnf('root ::= "(!" | "[" root? "]"'), ord("!")
    matchers = [manager.grammar_init(spec, stop_tokens=[stop]).result() for spec in (Regex("a"), nested, nested)]
    mask = manager.grammar_bitmask(matchers, drafts=[[], [40], []])
    assert mask.failed == (1,)
    assert [allowed(row) for row in mask.numpy()] == [[97], [stop], [stop], [40, 91]]
    assert manager.accept_tokens(matchers, [97, stop, 91]) == [True, False, True]
    assert not matchers[1].finished
    assert "no token of the vocabulary" in str(matchers[1].error)
    assert manager.grammar_bitmask(matchers).failed == (1,)
    assert allowed(manager.grammar_init(nested, stop_tokens=[stop]).result().bitmask()) == [40, 91]


def test_a_recursive_grammar_outlives_its_engines_limit(manager, monkeypatch, logged_faults):
    def fail(self, row):
        raise EngineError("the engine reached a limit")

    matcher = manager.grammar_init(Ebnf('root ::= "(" root? ")"'), backend="llguidance").result()
    monkeypatch.setattr("structout.backends.llguidance._Cursor.fill", fail)
    assert [allowed(row) for row in manager.grammar_bitmask([matcher], [[40]]).numpy()] == [[40], [40, 41]]
    assert len(logged_faults.take()) == 2


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar", "outlines"])
@pytest.mark.parametrize("width", [300, 1000, 4000])
def test_logits_may_be_wider_or_narrower_than_the_tokenizer(width, backend):
    tokenizer = awkward()
    with StructuredOutputManager(tokenizer, vocab_size=width, backend=backend) as manager:
        matcher = manager.grammar_init(Regex("(?s).+"), stop_tokens=[0]).result()
        logits = np.zeros((2, width), np.float32)
        structout.apply_bitmask(logits, manager.grammar_bitmask([matcher, None]))
    assert np.flatnonzero(logits[0] == 0).tolist() == [token for token in range(5000) if matcher.validate(token)]
    assert (logits[0, tokenizer.vocab_size :] == -np.inf).all()
    assert (logits[1] == 0).all()


def test_a_batch_of_plain_requests_needs_no_tokenizer():
    with StructuredOutputManager(Source()) as manager:
        logits = np.ones((3, 100), np.float32)
        structout.apply_bitmask(logits, manager.start_bitmask([None, None], drafts=[[5], None]).result(0))
    assert (logits == 1).all()


def test_stats_count_what_happened(manager):
    assert {name for name, value in manager.stats().items() if value} == ({"core_compiled"} if is_compiled() else set())
    names = set(manager.stats())
    manager.warm_up()
    before = manager.stats()
    matchers = [manager.grammar_init(Regex("z")).result() for _ in range(3)]
    manager.grammar_bitmask(matchers)
    stats = manager.stats()
    assert set(stats) == names
    grown = {name: stats[name] - before[name] for name in names}
    expected = {"requests": 3, "compiles": 1, "grammar_cache_hits": 2, "mask_cache_hits": 2, "mask_cache_misses": 1}
    assert {name: grown[name] for name in expected} == expected
    assert min(grown["compile_seconds"], grown["mask_seconds"], grown["mask_cache_bytes"]) > 0


@pytest.mark.parametrize("backend", ["auto", "llguidance", "xgrammar", "outlines"])
def test_stats_say_who_computed_the_masks(manager, backend):
    matcher = manager.grammar_init(Regex("ab"), backend=backend).result()
    for token in b"ab":
        manager.grammar_bitmask([matcher])
        assert matcher.accept(token)
    stats = manager.stats()
    assert (stats["masks_from_core"], stats["masks_from_engine"]) == ((2, 0) if backend == "auto" else (0, 2))


def test_stats_count_the_tokens_that_only_the_engine_refuses(manager, monkeypatch):
    matcher = manager.grammar_init(Regex("[a-e]"), backend="llguidance").result()
    only_a = structout.compile(Regex("a")).matcher().bitmask()
    monkeypatch.setattr("structout.backends.llguidance._Cursor.fill", lambda self, row: np.copyto(row, only_a))
    assert matcher.allowed_tokens() == [ord("a")]
    assert not matcher.accept(b"b")
    assert manager.stats()["tokens_refused_by_engine"] == 4


def in_a_fork(function):
    ours, theirs = multiprocessing.Pipe()

    def run():
        try:
            theirs.send(function())
        except StructoutError as error:
            theirs.send(str(error))

    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    try:
        assert ours.poll(PATIENCE)
        return ours.recv()
    finally:
        child.kill()


@pytest.mark.parametrize("used", [False, True])
def test_an_idle_manager_works_in_a_forked_child(manager, used):
    if used:
        manager.warm_up()
    assert in_a_fork(lambda: allowed(manager.grammar_init(Regex("z")).result(PATIENCE).bitmask())) == [ord("z")]


def test_a_busy_manager_raises_in_a_forked_child_and_goes_on_in_the_parent():
    source = Source()
    with StructuredOutputManager(source) as manager:
        future = manager.grammar_init(True)
        assert "forked" in in_a_fork(future.result)
        assert "forked" in in_a_fork(lambda: manager.grammar_init(True))
        source.gate.set()
        assert future.result(PATIENCE).accept(b"1")


def test_warming_up_needs_no_stop_token():
    tokenizer = structout.Tokenizer([*(bytes([byte]) for byte in range(256)), b""])
    with StructuredOutputManager(tokenizer) as manager:
        manager.warm_up()
        assert manager.grammar_init(Choice(["a"]), stop_tokens=[256]).result().accept([97, 256])


def test_a_grammar_keeps_its_backend_unless_another_is_named(manager):
    grammar = structout.compile(Choice(["a"]), backend="xgrammar")
    assert structout.compile(grammar).backend == manager.grammar_init(grammar).result().grammar.backend == "xgrammar"
    assert manager.grammar_init(grammar, backend="llguidance").result().grammar.backend == "llguidance"


def test_a_grammar_that_was_compiled_under_auto_stays_so(manager):
    grammar = structout.compile(Choice(["stays"]))
    assert grammar.backend == "auto"
    for spec in grammar, pickle.loads(pickle.dumps(grammar)), structout.compile(grammar):
        assert manager.grammar_init(spec).result().allowed_tokens() == [ord("s")]
    assert (manager.stats()["compiles"], manager.stats()["masks_from_engine"]) == (1, 0)


def test_an_engines_crash_does_not_reach_the_step(manager, monkeypatch, logged_faults):
    nested = Ebnf('root ::= "(" root? ")"')
    matchers = [manager.grammar_init(nested, backend=backend).result() for backend in ("llguidance", "xgrammar")]
    monkeypatch.setattr("structout.backends.llguidance._Cursor.fill", lambda self, row: 1 / 0)
    mask = manager.grammar_bitmask(matchers)
    assert (mask.failed, [allowed(row) for row in mask.numpy()]) == ((0,), [[STOP], [40]])
    assert "ZeroDivisionError" in logged_faults.take()[0]


def test_a_future_in_the_place_of_a_matcher(manager):
    with pytest.raises(TypeError, match="not their futures"):
        manager.grammar_bitmask([manager.grammar_init(Choice(["a"]))])
