"""What a request makes us keep is counted against a limit, and goes with its grammar or its manager."""

import gc
import random
import sys
import tracemalloc
import weakref

import pytest

from structout import Ebnf, JsonSchema, Lark, Limits, Reasoning, Regex, StructuredOutputManager
from structout.tokenizer import byte_tokenizer
from tests.support.engines import tokens_of
from tests.support.memory import clear_type_cache
from tests.support.models import RandomModel

TEXT = {"type": "string"}


@pytest.fixture
def traced():
    """A function that gives the bytes that are held."""

    def held():
        clear_type_cache()
        while gc.collect():  # What a finalizer lets go of is found by the next collection.
            pass
        return tracemalloc.get_traced_memory()[0]

    # The tokenizer's trie and the tables of letters are built at their first use, and belong to no request.
    with StructuredOutputManager(byte_tokenizer(), synchronous=True) as manager:
        manager.grammar_init(TEXT, bad_words=["cd"], max_tokens=9).result().bitmask()
    gc.freeze()  # Collections need not visit what other tests have left.
    tracemalloc.start()
    yield held
    tracemalloc.stop()
    gc.unfreeze()


def left_by(work, traced):
    """The bytes that a round of work leaves, after one that has built what is built only once."""
    work(0)
    before = traced()
    work(1)
    return traced() - before


@pytest.mark.parametrize("options", [{}, {"bad_words": ["ab"]}], ids=["budget", "bad words too"])
@pytest.mark.parametrize("spare", [5, 100_000], ids=["tight", "ample"])
def test_a_long_minimum_keeps_little_and_nothing_after_close(traced, spare, options):
    limits, peaks = Limits(mask_cache_bytes=4 << 20, mask_milliseconds=10**6), []

    def serve(turn):
        before, length = traced(), 100_000 + turn
        with StructuredOutputManager(byte_tokenizer(), synchronous=True, limits=limits) as manager:
            future = manager.grammar_init({**TEXT, "minLength": length}, max_tokens=length + 3 + spare, **options)
            matcher = future.result()
            for token in b'"' + b"x" * 60:
                assert not manager.grammar_bitmask([matcher]).failed, matcher.error
                assert matcher.accept(token)
            assert manager.stats()["mask_cache_bytes"] <= limits.mask_cache_bytes
            peaks.append(traced() - before)

    assert left_by(serve, traced) < 100_000
    assert max(peaks) < 2 * limits.mask_cache_bytes


def named(number):
    return {f"{name}{number}": TEXT for name in "abc"}


SPECS = {
    "record": lambda number: {"type": "object", "properties": named(number), "required": list(named(number))},
    "any order": lambda number: JsonSchema({"type": "object", "properties": named(number)}, key_order="any"),
    "tree": lambda number: {
        "type": "object",
        "properties": {f"k{number}": {"type": "array", "items": {"$ref": "#"}, "minItems": 1}},
        "additionalProperties": False,
    },
    "unique": lambda number: {
        "type": "array",
        "items": {"anyOf": [{"enum": list(named(number))}, {"$ref": "#"}]},
        "uniqueItems": True,
    },
    "regex": lambda number: Regex(f"([a-z]{{1,3}}-{number})+"),
    "grammar": lambda number: Ebnf(f'root ::= root "+" root | "(" root ")" | "n{number}"'),
    "json in a grammar": lambda number: Lark(
        f'start: "(" start ")" | item\nitem: %json {{"type": "object", "required": ["k{number}"]}}'
    ),
}
OPTIONS = [{}, {"max_tokens": 40}, {"bad_words": ["zz"], "max_tokens": 60}, {"reasoning": Reasoning(budget=2)}]


@pytest.mark.parametrize("name", SPECS)
def test_dropped_grammars_leave_nothing(traced, name):
    """The collector does not see the core's frames, so a cycle among them would stay for ever."""
    model = RandomModel(byte_tokenizer())

    def serve(turn):
        """Each grammar is new, and the requests of a batch share steps, drafts and a manager that evicts."""
        limits = Limits(grammar_cache_bytes=100_000)
        with StructuredOutputManager(byte_tokenizer(), synchronous=True, limits=limits) as manager:
            specs = [SPECS[name](100 * (turn + 1) + number) for number in range(24)]
            batch = [manager.grammar_init(spec, **OPTIONS[at % 4]).result() for at, spec in enumerate(specs)]
            rngs = [random.Random(at % 8) for at in range(len(batch))]
            for _ in range(12):
                manager.grammar_bitmask(batch, manager.draft(batch, 2)).endings()
                tokens = [
                    model.choose(row, rng)
                    for row, rng in zip(manager.grammar_bitmask(batch).numpy(), rngs, strict=True)
                ]
                manager.accept_tokens(batch, tokens)
            assert not any(matcher.error for matcher in batch)
            grammars.append(weakref.ref(batch[0].grammar))

    grammars = []
    assert left_by(serve, traced) < 24 * 200
    assert [grammar() for grammar in grammars] == [None, None]


def test_live_requests_are_charged_for_the_grammars_that_they_pin(traced):
    def new_batch():
        enums = [{"enum": [f"value {number} of {rng.random()}" for number in range(500)]} for _ in range(8)]
        batch = [manager.grammar_init(enum).result() for enum in enums]
        for token in b'"value 12 of 0.':
            manager.grammar_bitmask(batch)
            assert all(manager.accept_tokens(batch, [token] * len(batch)))
        return batch

    rng, limits = random.Random(0), Limits(grammar_cache_bytes=400_000, mask_cache_bytes=200_000)
    with StructuredOutputManager(byte_tokenizer(), synchronous=True, limits=limits) as manager:
        new_batch()
        before, batches = traced(), [new_batch() for _ in range(4)]
        stats, held = manager.stats(), traced() - before
        assert stats["grammar_cache_evictions"] > len(batches)
        assert held < sum(stats[f"{name}_bytes"] for name in ("grammar_cache", "grammar_evicted", "spec_cache"))


def test_an_evicted_grammar_frees_its_parsers_states_without_the_collector():
    def serve(manager, number):
        matcher = manager.grammar_init(SPECS["grammar"](number)).result()
        for token in b"(" * 300:
            assert not manager.grammar_bitmask([matcher]).failed and matcher.accept(token)

    with StructuredOutputManager(byte_tokenizer(), synchronous=True) as manager:
        serve(manager, 0)
        gc.disable()
        try:
            before = sys.getallocatedblocks()
            serve(manager, 1)
            grown = sys.getallocatedblocks() - before
            manager.close()
            assert sys.getallocatedblocks() - before < grown / 10
        finally:
            gc.enable()


def test_an_open_manager_levels_off(traced):
    limits = Limits(grammar_cache_bytes=50_000, mask_cache_bytes=400_000)
    model, sizes = RandomModel(byte_tokenizer()), []
    with StructuredOutputManager(byte_tokenizer(), synchronous=True, limits=limits) as manager:
        for number in range(180):
            matcher = manager.grammar_init(SPECS["record"](number), max_tokens=50).result()
            model.write(matcher, random.Random(0), limit=20)
            if number % 60 == 59:
                sizes.append(traced())
        assert manager.stats()["grammar_cache_evictions"] > 100
    assert sizes[-1] - sizes[0] < limits.mask_cache_bytes


def test_a_full_table_of_masks_keeps_those_that_are_in_use():
    limits = Limits(mask_cache_bytes=100_000)
    with StructuredOutputManager(byte_tokenizer(), synchronous=True, limits=limits) as manager:
        rng, popular = random.Random(0), manager.grammar_init(Regex("yes|no")).result()
        manager.grammar_bitmask([popular])
        while manager.stats()["mask_cache_evictions"] < 3:
            letters = "".join(rng.sample("abcdefghijklmnopqrstuvwxyz", 5))
            manager.grammar_bitmask([manager.grammar_init(Regex(f"[{letters}]")).result()])
            misses = manager.stats()["mask_cache_misses"]
            assert sorted(tokens_of(manager.grammar_bitmask([popular]).numpy()[0])) == list(b"ny")
            assert manager.stats()["mask_cache_misses"] == misses
