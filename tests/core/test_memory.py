"""What a request makes us keep is counted against a limit, and goes with its grammar or its manager."""

import gc
import random
import sys
import tracemalloc
import weakref

import pytest

from structout import Ebnf, JsonSchema, Lark, Limits, Reasoning, Regex, StructuredOutputManager
from structout.tokenizer import byte_tokenizer
from tests.support.models import RandomModel

TEXT = {"type": "string"}


@pytest.fixture
def traced():
    """A function that gives the bytes that are held."""

    def held():
        sys._clear_type_cache()  # It keeps the names of attributes that were looked up.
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


def leaves_less_than(most, traced, work):
    """A leak shows in each round. A process-wide dict that is resized shows in one, with all that it held before."""
    for turn in range(3):
        before = traced()
        work(turn)
        if traced() - before < most:
            return True
    return False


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

    assert leaves_less_than(500_000, traced, serve)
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

    def serve(numbers):
        with StructuredOutputManager(byte_tokenizer(), synchronous=True) as manager:
            for number in numbers:
                matcher = manager.grammar_init(SPECS[name](number), **OPTIONS[number % 4]).result()
                assert model.write(matcher, random.Random(number % 8), limit=15).error is None
            return weakref.ref(matcher.grammar)

    grammar = serve(range(100, 108))
    traced()
    assert grammar() is None
    assert leaves_less_than(16 * 200, traced, lambda _: serve([*range(100, 108)] * 2))


def test_close_frees_the_states_of_patterns(traced):
    def serve(numbers):
        with StructuredOutputManager(byte_tokenizer(), synchronous=True) as manager:
            for number in numbers:
                matcher = manager.grammar_init(SPECS["regex"](number)).result()
                RandomModel(byte_tokenizer()).write(matcher, random.Random(0), limit=15)

    serve([200])
    assert leaves_less_than(40 * 500, traced, lambda turn: serve(range(201 + 40 * turn, 241 + 40 * turn)))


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
