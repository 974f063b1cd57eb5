import json
import os
import pickle
import re
import subprocess
import sys
from contextlib import suppress
from random import Random

import pytest

import structout
from structout import Choice, Ebnf, JsonSchema, Lark, LimitError, Regex, StructoutError, Tools
from structout.inspection import phrasebook
from tests.support.schemas import random_schema
from tests.support.validation import why_invalid

ORDER = {
    "type": "object",
    "properties": {
        "customerName": {"type": "string"},
        "contact": {"type": "string", "format": "email"},
        "placed": {"type": "string", "format": "date"},
        "count": {"type": "integer"},
        "price": {"type": "number", "exclusiveMinimum": 0, "multipleOf": 0.01},
        "gift": {"type": "boolean"},
    },
    "required": ["customerName", "contact", "placed", "count", "price"],
}
TREE = {
    "type": "object",
    "properties": {
        "left": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        "right": {"anyOf": [{"$ref": "#"}, {"type": "array", "items": {"$ref": "#"}}]},
    },
    "required": ["left", "right"],
}
PATTERNS = [
    r"\d{3}-[a-z]+@(foo|bar)\.com",
    r"(?=.*\d)(?=.*[A-Z])\w{8,12}",
    r"(\w+ ?|\d+,|[A-F]x){3,9}",
    r"\p{Greek}{2,4}",
]
GRAMMARS = [
    Ebnf('root ::= "(" root root root ")" | [a-z]'),
    Ebnf('root ::= root "+" root | "[" root "]" | [0-9]+'),
    Lark('start: "[" (start ("," start)*)? "]" | WORD | v\nv: %json {"type": "integer"}\n%import common.WORD'),
]


def weather(city: str, days: int = 1): ...


def samples(spec, count=12):
    return list(map(structout.compile(spec).sample, range(count)))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Random schemas are full of slips.
def test_samples_of_random_schemas_are_valid():
    checked = 0
    for seed in range(250):
        schema = random_schema(Random(seed))
        try:
            grammar = structout.compile(JsonSchema(schema, key_order=("schema", "any")[seed % 2]))
        except StructoutError:
            continue
        for text in map(grammar.sample, range(2)):
            checked += 1
            assert why_invalid(schema, text) is None, (schema, text)
            assert grammar.matches(text), (schema, text)
    assert checked > 300


@pytest.mark.parametrize(
    "schema",
    [
        TREE,
        *({"type": "string", "format": name} for name in phrasebook.FORMATS),
        {"type": "string", "format": "email", "maxLength": 8},
        {"type": "string", "minLength": 300, "pattern": "^x"},
        {"type": "array", "items": {"enum": list(range(40))}, "uniqueItems": True, "minItems": 40},
        {"type": "array", "items": {"$ref": "#/$defs/a"}, "minItems": 3000, "$defs": {"a": {"type": "integer"}}},
        {"items": {"$ref": "#"}, "minItems": 2, "uniqueItems": True},
        {"type": "array", "contains": {"const": 1}, "minContains": 3, "maxItems": 4},
        {"type": "object", "properties": {"a": {}, "b": {}, "c": {}}, "required": ["c"], "minProperties": 5},
        {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "minProperties": 2},
        {"type": "object", "not": {"additionalProperties": {"type": "string"}}},
        {"type": "number", "exclusiveMinimum": 1e-30, "exclusiveMaximum": 2e-30},
        {"type": "integer", "maximum": -1e18, "multipleOf": 7},
    ],
)
def test_samples_of_demanding_schemas_are_valid(schema):
    for text in samples(schema, 3):
        assert why_invalid(schema, text) is None, text
        assert structout.compile(schema).matches(text)


def test_samples_read_well():
    texts = samples(ORDER)
    orders = list(map(json.loads, texts))
    assert texts == list(map(json.dumps, orders))
    assert len(set(texts)) == len(texts)
    assert {tuple(order)[5:] for order in orders} == {(), ("gift",)}
    for order in orders:
        assert re.fullmatch("[A-Z][a-z]+ [A-Z][a-z]+", order["customerName"])
        assert re.fullmatch(r"[a-z]+\.[a-z]+@example\.com", order["contact"])
        assert order["placed"].startswith("20") and 0 < order["count"] <= 100 and 0 < order["price"] <= 100


def test_no_spaces_where_none_are_allowed():
    for text in samples(JsonSchema(TREE, max_whitespace=0)):
        assert text == json.dumps(json.loads(text), separators=(",", ":"))


def test_a_schema_without_a_type_gives_what_it_speaks_of():
    assert all("a" in json.loads(text) for text in samples({"properties": {"a": {}}, "required": ["a"]}))


@pytest.mark.parametrize("pattern", PATTERNS[:3])
def test_regexes(pattern):
    texts = samples(Regex(pattern))
    assert all(re.fullmatch(pattern, text) and text.isascii() for text in texts)
    assert len(set(texts)) > 8


def test_choices():
    assert set(samples(Choice(["yes", "no", ""]), 30)) == {"yes", "no", ""}


@pytest.mark.parametrize("spec", [*GRAMMARS, TREE, Regex(PATTERNS[3])])
def test_recursion_ends_soon_and_varies(spec):
    texts = samples(spec)
    assert all(map(structout.compile(spec).matches, texts))
    assert len(set(texts)) > 5 and max(map(len, texts)) < 3000


@pytest.mark.parametrize("format", ["hermes", "llama", "mistral", "mistral_v11", "deepseek_r1", "kimi", "harmony"])
def test_tool_calls(format):
    tools = Tools([weather], format=format)
    for text in samples(tools, 4):
        assert structout.compile(tools).matches(text)
        assert {call.name for call in tools.parse(text).calls} <= {"weather"}
    assert any(tools.parse(text).calls for text in samples(tools, 4))


@pytest.mark.parametrize("spec", [{"type": "array", "minItems": 10**9}, {"type": "string", "minLength": 10**9}])
def test_an_endless_sample_is_a_limit(spec):
    grammar = structout.compile(spec)
    with pytest.raises(LimitError, match="a sample would be longer"):
        grammar.sample()
    assert "a sample would be longer" in grammar._repr_html_()


@pytest.mark.filterwarnings("ignore::UserWarning")  # Random schemas are full of slips.
def test_another_process_agrees_whatever_it_compiled_first():
    specs = [ORDER, TREE, *map(Regex, PATTERNS), *GRAMMARS, Tools([{"name": "f"}, {"name": "g"}], format="llama")]
    for schema in (random_schema(Random(seed)) for seed in range(60)):
        with suppress(StructoutError):
            specs.append(structout.compile(schema).spec)
    script = (
        "import json, pickle, sys, structout\n"
        "first = structout.compile(structout.Regex('[A-F]x|[0-9]+,|(bar|foo)[A-Z]'))\n"
        "specs = pickle.load(sys.stdin.buffer)[::-1]\n"
        "print(json.dumps([list(map(structout.compile(spec).sample, range(3))) for spec in specs][::-1]))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(specs), env=environment)
    assert json.loads(output) == [samples(spec, 3) for spec in specs]
