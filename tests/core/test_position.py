import json
import random
from itertools import permutations

import pytest

from structout import GrammarError, LimitError
from structout.core.positions.position import Stack
from structout.core.positions.recognizer import Recognizer
from structout.core.positions.search import forced
from structout.limits import Limits
from structout.meter import Meter
from structout.schema.compile import normalize
from structout.syntax.expr import Json
from tests.support.schemas import near_misses, random_schema
from tests.support.validation import why_invalid


def at(schema, text="", *, key_order="schema", whitespace=8):
    position = Recognizer(Json(normalize(schema, key_order=key_order).root, whitespace)).start
    return feed(position, text)


def feed(position, text, size=7):
    data = text.encode() if isinstance(text, str) else text
    for offset in range(0, len(data), size):
        position = position and position.feed(data[offset : offset + size])
    return position


def matches(schema, text, **options):
    position = at(schema, text, **options)
    return bool(position and position.can_end)


def random_positions(count, key_order):
    for seed in range(count):
        rng = random.Random(seed)
        schema = random_schema(rng)
        try:
            with Meter(Limits(work=50_000)):
                position = at(schema, key_order=key_order)
        except (GrammarError, LimitError):
            continue
        yield rng, schema, position


def test_verdicts_equal_the_validator_however_the_text_is_cut():
    judged = 0
    for rng, schema, position in random_positions(400, key_order="any"):
        for value, valid in near_misses(rng, schema, 20):
            text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
            after = feed(position, text, size=rng.randint(1, 9))
            assert bool(after and after.can_end) == valid, (schema, text)
            judged += valid
    assert judged > 1000


@pytest.mark.parametrize("key_order", ["auto", "schema", "any"])
def test_no_position_is_a_dead_end_and_each_closing_is_valid(key_order):
    alphabet = [bytes([byte]) for byte in b'{}[],:"\\ abcu0129.-etrfalsn\xc3\xa9'] + [b'"'] * 3
    for rng, schema, position in random_positions(250, key_order):
        text = b""
        for _ in range(40):
            closing = position.closing()
            assert closing is not None, (schema, text)
            assert feed(position, closing).can_end, (schema, text, closing)
            assert why_invalid(schema, text + closing) is None, (schema, text, closing)
            steps = [(byte, after) for byte in {*alphabet, closing[:1]} if byte and (after := position.feed(byte))]
            if not steps:
                break
            byte, position = rng.choice(sorted(steps, key=lambda step: step[0]))
            text += byte


@pytest.mark.parametrize(
    "text", ['{"a":1,"a":2}', '{"é":1,"\\u00e9":2}', '{"\\u00E9":1,"\\u00e9":2}', '{"x":{"":1,"b":2,"":3}}']
)
def test_no_key_is_repeated_under_any_spelling(text):
    assert not matches(True, text)


def test_the_same_key_may_come_in_different_objects():
    assert matches(True, '{"a":{"a":1},"b":[{"a":1},{"a":1}]}')


@pytest.mark.parametrize(
    ("text", "unique"),
    [
        ("[1, 1.0]", False),
        ("[0, -0.0]", False),
        ("[100, 1e2]", False),
        ('["a", "\\u0061"]', False),
        ('[{"a":1,"b":2}, {"b":2, "a":1}]', False),
        ("[[1], [ 1 ]]", False),
        ('[1, true, "1", [1], {"1":1}, 12, null, false, 0]', True),
    ],
)
def test_items_are_compared_as_values(text, unique):
    assert matches({"uniqueItems": True}, text) == unique


def test_a_repeat_is_forbidden_as_soon_as_nothing_else_is_left():
    colours = {"items": {"enum": ["red", "rose", "blue"]}, "uniqueItems": True}
    assert at(colours, '["red","r')
    assert not at(colours, '["red","re')
    assert not at(colours, '["red","rose","blue",')
    letters = {"propertyNames": {"pattern": "^[ab]{1,2}$"}}
    assert at(letters, '{"a":0,"aa":0,"a')
    assert not at(letters, '{"a":0,"aa":0,"ab":0,"a')


def test_a_repeat_rules_out_only_the_reading_that_forbids_it():
    schema = {"anyOf": [{"uniqueItems": True}, {"maxItems": 2}]}
    assert matches(schema, "[1,1]")
    assert matches(schema, "[1,2,3]")
    assert not at(schema, "[1,1,")


def test_finished_values_and_free_text_are_forgotten():
    schema = {"properties": {"name": {"type": "string"}, "tags": {"items": {"type": "string"}}}}
    root = at(schema)
    assert feed(root, '{"name":"Ada","tags":["x').equals(feed(root, '{ "name": "Alan Turing", "tags": ["a", "b", "c'))
    assert not feed(root, '{"name":"').equals(feed(root, '{"tags":["'))


def test_depth_costs_neither_recursion_nor_a_doubling_of_readings():
    lists = [{"items": {"$ref": "#"}, "type": "array", "maxItems": size} for size in (2, 3)]
    position = at({"anyOf": lists}, "[" * 3000)
    assert isinstance(position, Stack)
    assert position.closing() == b"]" * 3000


def test_a_closing_that_would_be_huge_is_not_built():
    huge = {"type": "array", "minItems": 10**9}
    assert at(huge).closing() is None
    assert at({"type": "object", "properties": {"a": huge}}).closing() == b"{}"


def test_forced_bytes_stop_at_the_first_choice():
    schema = {"properties": {"kind": {"enum": ["cat", "car"]}}, "required": ["kind"], "type": "object"}
    assert forced(at(schema, whitespace=0)) == b'{"kind":"ca'
    assert forced(at(schema, '{"')) == b'kind"'
    assert forced(at({"const": "aé"})) == b'"a'  # é has two spellings


def test_a_recursive_array_of_unique_items_can_be_closed():
    schema = {"items": {"$ref": "#"}, "minItems": 2, "uniqueItems": True}
    assert why_invalid(schema, b"[[" + at(schema, "[[").closing()) is None


@pytest.mark.parametrize("bounds", [{}, {"minProperties": 4}, {"maxProperties": 3}])
def test_by_default_only_required_keys_keep_their_order_and_undeclared_ones_wait_for_them(bounds):
    schema = {"properties": dict.fromkeys("aBcD", True), "required": ["B", "D"]} | bounds
    start = at(schema, key_order="auto")
    for keys in (keys for count in range(6) for keys in permutations("aBcDx", count)):
        in_order = "".join(key for key in keys if key in "BDx") in ("BD", "BDx")
        fits = bounds.get("minProperties", 0) <= len(keys) <= bounds.get("maxProperties", 5)
        after = feed(start, json.dumps(dict.fromkeys(keys, 0)))
        assert bool(after and after.can_end) == (in_order and fits), keys
