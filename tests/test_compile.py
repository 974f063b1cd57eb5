import json
import multiprocessing
import pickle
import re
import subprocess
import sys
from enum import Enum

import numpy as np
import pydantic
import pytest

import structout
from tests.support.tokenizers import smollm

BACKENDS = ["llguidance", "xgrammar", "outlines"]


class Colour(Enum):
    RED = "red"


class Pet(pydantic.BaseModel):
    name: str
    colours: list[Colour]


def test_importing_and_constructing_load_nothing_heavy():
    program = """
import sys, threading, structout
with structout.StructuredOutputManager("no/such-model") as manager:
    manager.accept_tokens([None], [1])
    assert len(manager.grammar_bitmask([None, None])) == 2
    assert threading.active_count() == 1
print(*sys.modules)
grammar = structout.compile({"type": "integer"})
assert grammar.matches("1") and grammar.matcher(max_tokens=5).allowed_tokens()
print(*sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    before, after = (set(line.split()) for line in output.splitlines())
    heavy = {"torch", "transformers", "numba", "triton", "xgrammar", "outlines_core", "pydantic", "huggingface_hub"}
    assert not (before | after) & {*heavy, "llguidance"}


def test_stand_ins_for_specs():
    assert structout.compile(Pet).matches('{"name": "Rex", "colours": ["red"]}')
    assert not structout.compile(Pet).matches('{"name": "Rex", "colours": [], "age": 3}')
    assert structout.compile(re.compile("a+", re.IGNORECASE)).matches("aA")
    assert structout.compile('{"enum": [1, 12]}').matches("12")


@pytest.mark.parametrize("backend", BACKENDS)
def test_whitespace_is_bounded_and_ordinary_layouts_pass(backend):
    value = {"name": "é", "colours": ["red", "red"]}
    grammar = structout.compile(Pet, backend=backend)
    assert grammar.backend == backend
    for layout in [{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 8}, {"indent": "\t"}]:
        assert grammar.matcher().accept(json.dumps(value, **layout).encode())
    assert grammar.matcher().validate(b"{" + b" " * 1000) == 65


def test_auto_takes_what_every_engine_refuses():
    spec = structout.Lark('start: <[97-99]> | "(" start* ")"')  # No engine is given a range of tokens.
    for backend in BACKENDS:
        with pytest.raises(structout.GrammarError):
            structout.compile(spec, backend=backend)
    grammar = structout.compile(spec)
    assert grammar.backend == "auto"
    matcher = grammar.matcher()
    assert matcher.accept(b"(a(")
    assert matcher.allowed_tokens() == list(b"()abc")


def test_an_unknown_backend_is_named():
    with pytest.raises(structout.GrammarError, match="not 'lmfe'"):
        structout.compile(True, backend="lmfe")


def test_a_lenient_schema_lists_what_it_drops():
    schema = {"type": "string", "pattern": r"(a)\1", "maxLength": 3}
    with pytest.raises(structout.GrammarError) as refusal:
        structout.compile(schema)
    assert refusal.value.pointer == "/pattern"
    grammar = structout.compile(structout.JsonSchema(schema, strict=False))
    assert [(dropped.keyword, dropped.pointer) for dropped in grammar.unenforced] == [("pattern", "/pattern")]
    assert (grammar.matches('"xyz"'), grammar.matches('"wxyz"')) == (True, False)


def test_a_likely_typo_is_warned_of():
    with pytest.warns(UserWarning, match="requried"):
        grammar = structout.compile({"type": "object", "requried": ["a"]})
    assert "required" in grammar.warnings[0]


@pytest.mark.parametrize("backend", ["auto", "llguidance", "xgrammar"])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "object", "additionalProperties": {"const": 1}}, '{"a":1,"b":1}', '{"a":1,"a":1}'),
        ({"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True}, "[1,2]", "[1,1]"),
        ({"enum": [1, 2]}, "2", "3"),
    ],
)
def test_repeats_are_forbidden_inside_a_recursive_grammar(schema, good, bad, backend):
    spec = structout.Lark('start: "(" start ")" | item\nitem: %json ' + json.dumps(schema))
    grammar = structout.compile(spec, backend=backend)
    for text, verdict in (f"(({good}))", True), (f"(({bad}))", False):
        matcher = grammar.matcher()
        assert all(byte in matcher.allowed_tokens() and matcher.accept(byte) for byte in text.encode()) == verdict
        assert grammar.matches(text) == verdict


@pytest.mark.parametrize("error", [structout.GrammarError("no", "/a"), structout.LimitError("no", "work", 3)])
def test_errors_keep_their_data_in_a_pickle(error):
    twin = pickle.loads(pickle.dumps(error))
    assert (vars(twin), str(twin)) == (vars(error), str(error))


def first_masks(pickled, results):
    grammar, batch = pickle.loads(pickled)
    results.send((grammar.backend, grammar.matcher().bitmask(), batch.numpy()))


@pytest.mark.parametrize(("method", "backend"), [("spawn", "llguidance"), ("spawn", "outlines"), ("fork", "xgrammar")])
def test_grammars_and_batches_work_in_daemon_children(method, backend):
    grammar = structout.compile(structout.Regex("yes|no"), smollm(), backend=backend)
    with structout.StructuredOutputManager(smollm()) as manager:
        batch = manager.grammar_bitmask([manager.grammar_init(grammar).result()])
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    child = context.Process(target=first_masks, args=(pickle.dumps((grammar, batch)), theirs), daemon=True)
    child.start()
    assert ours.poll(120)
    name, mask, rows = ours.recv()
    child.join()
    assert name == backend
    assert np.array_equal(mask, grammar.matcher().bitmask())
    assert np.array_equal(rows, [mask])


def test_without_a_tokenizer_no_marker_is_taken_for_a_stop_token():
    tag = structout.StructuralTag({"type": "structural_tag", "format": {"type": "const_string", "value": "a<|end|>b"}})
    assert structout.compile(tag).matcher().accept([*b"a<|end|>b", 256])
