import json
import pickle
from random import Random

import pytest

import structout
from structout import Ebnf, JsonSchema, LimitError, Regex, StructoutError, StructuralTag, Tokenizer, Tools
from tests.support.schemas import near_misses, random_schema
from tests.support.tokenizers import mistral

BRACKETS = Ebnf('root ::= "(" root* ")" | "é"')
DEPTH = 3000


def weather(city: str): ...


def with_specials(*names, stops=()):
    pieces = [*(bytes([byte]) for byte in range(256)), *(name.encode() for name in (*names, *stops, "</s>"))]
    return Tokenizer(pieces, special_tokens=range(256, len(pieces)), stop_tokens=range(256 + len(names), len(pieces)))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Random schemas are full of slips.
def test_the_verdict_is_a_matchers():
    verdicts = []
    for seed in range(80):
        rng = Random(seed)
        schema = random_schema(rng)
        try:
            grammar = structout.compile(schema)
        except StructoutError:
            continue
        for text in map(json.dumps, near_misses(rng, schema, count=12)):
            matcher = grammar.matcher()
            verdicts.append(matcher.accept(text.encode()) and matcher.can_stop)
            assert grammar.matches(text) == bool(grammar.explain(text)) == verdicts[-1], (schema, text)
    assert min(verdicts.count(True), verdicts.count(False)) > 100


@pytest.mark.parametrize(
    ("spec", "opening", "closing"),
    [
        (True, "[", "]"),
        (True, '[{"a":', "}]"),
        ({"anyOf": [{"items": {"$ref": "#"}, "maxItems": 3}, {"items": {"$ref": "#"}, "minItems": 1}]}, "[", "]"),
    ],
)
def test_deep_json(spec, opening, closing):
    grammar, text = structout.compile(spec), opening * DEPTH + "1" + closing * DEPTH
    assert grammar.matches(text)
    assert not grammar.matches(text[:-1])
    assert grammar.explain(opening * DEPTH + "?").pointer.count("/0") == DEPTH


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar"])
def test_deep_recursion(backend):
    grammar = structout.compile(BRACKETS, backend=backend)
    assert grammar.matches("(" * DEPTH + "é" + ")" * DEPTH)
    assert grammar.explain("(" * DEPTH + "éè").offset == DEPTH + 1


def test_items_too_deep_to_compare_are_a_limit():
    with pytest.raises(LimitError, match="nested too deeply"):
        structout.compile({"uniqueItems": True, "items": {"$ref": "#"}}).matches("[" * DEPTH + "]" * DEPTH)


def test_readings_do_not_multiply():
    overlapping = {"items": {"anyOf": [{"minimum": 0, "multipleOf": 3}, {"maximum": 99, "multipleOf": 7}]}}
    assert structout.compile(overlapping).matches(json.dumps([21] * 500))


def test_a_long_text_is_not_held_to_the_work_of_one_compile():
    grammar = structout.compile(Regex("[ab]{20000}"), limits=structout.Limits(work=30_000))
    assert grammar.matches("ab" * 10_000)


@pytest.mark.parametrize(
    ("spec", "text"), [(True, '"é\ud800"'), (Regex("(?s).*"), "aé\udc00"), (BRACKETS, "(é\ud800)")]
)
def test_a_lone_surrogate_is_no_text(spec, text):
    grammar = structout.compile(spec)
    assert not grammar.matches(text)
    explanation = grammar.explain(text)
    assert explanation.offset == 2
    assert b"\\ud" in str(explanation).encode() and b"\\ud" in explanation._repr_html_().encode()


@pytest.mark.parametrize(("spec", "text"), [({"type": "integer"}, "7"), (Regex("a+"), "aa"), (BRACKETS, "()")])
def test_the_opening_space_is_no_part_of_a_text(spec, text):
    grammar = structout.compile(spec, mistral())
    assert grammar.matches(text)
    assert not grammar.matches(" " + text)


@pytest.mark.parametrize(
    ("format", "tokenizer"),
    [
        ("hermes", with_specials("<tool_call>", "</tool_call>")),
        ("harmony", with_specials("<|channel|>", "<|message|>", "<|start|>", "<|end|>", stops=["<|call|>"])),
    ],
)
def test_special_tokens_are_written_by_name(format, tokenizer):
    spec = Tools([weather], choice="required", format=format)
    plain, special = structout.compile(spec), structout.compile(spec, tokenizer)
    text = plain.sample()
    assert special.sample() == text
    assert special.matches(text)
    for end in range(len(text)):
        assert special.explain(text[:end]) == plain.explain(text[:end])


def test_a_token_that_is_named_by_its_id():
    elements = [{"type": "token", "token": 256}, {"type": "regex", "pattern": "[0-9]"}]
    grammar = structout.compile(StructuralTag({"type": "sequence", "elements": elements}), with_specials("<go>"))
    assert grammar.matches("<go>1")
    assert not grammar.matches("1")
    assert grammar.sample().startswith("<go>")


def test_masks_are_not_computed_and_the_grammar_still_pickles():
    grammar = structout.compile(JsonSchema({"type": "array"}, max_whitespace=3))
    misses, nbytes = grammar._cache.misses(), grammar._cache.nbytes()
    assert grammar.matches("[1, 2]")
    assert (grammar._cache.misses(), grammar._cache.nbytes()) == (misses, nbytes)
    assert pickle.loads(pickle.dumps(grammar)).matches("[]")


def test_bytes_are_refused():
    with pytest.raises(TypeError, match="must be a str, not bytes"):
        structout.compile(True).matches(b"1")
