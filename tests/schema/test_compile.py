"""What each keyword allows, judged by an independent validator."""

import json
from random import Random

import pytest

from structout.errors import GrammarError
from structout.pattern.terms import words
from structout.schema.compile import normalize
from structout.schema.form import ContainsBounds, Object, String
from tests.support.forms import allows, check_form, random_member
from tests.support.schemas import near_misses, random_schema, validator

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def having(*names, **properties):
    return {"type": "object", "properties": properties, "required": list(names)}


CASES = {
    "bounds of both kinds": ({"minimum": 1, "exclusiveMinimum": 1, "maximum": 3}, [2, 3, "a"], [1, 3.5]),
    "two steps": ({"allOf": [{"multipleOf": 4}, {"multipleOf": 6}]}, [0, 12], [4, 6]),
    "oneOf of numbers": ({"oneOf": [INTEGER, {"type": "number", "minimum": 2}]}, [1, 2.5], [2, 1.5]),
    "an enum under other keywords": (
        {"enum": ["a", "abc", "bcd", 1], "minLength": 2, "pattern": "^a"},
        ["abc", 1],
        ["a", "bcd"],
    ),
    "true is not 1": ({"enum": [1, [False]]}, [1, 1.0, [False]], [True, [0]]),
    "a constant object": ({"const": {"a": [1, {"b": None}]}}, [{"a": [1, {"b": None}]}], [{"a": [1, {}]}, {}]),
    "not an enum": ({"not": {"enum": ["a", 1, None, [1]]}}, ["b", 2, True, [], [1, 1]], ["a", 1, None, [1]]),
    "a format or another": (
        {"type": "string", "oneOf": [{"format": "ipv4"}, {"format": "date"}]},
        ["10.0.0.1", "2024-02-29"],
        ["2023-02-29", "x"],
    ),
    "an address that only validators take": (
        {"oneOf": [{"const": '"a b"@example.com'}, {"type": "string", "format": "email"}]},
        ["a@example.com"],
        ['"a b"@example.com'],
    ),
    "overlapping patterns": (
        {
            "patternProperties": {"^a": INTEGER, "b$": {"minimum": 3}},
            "additionalProperties": False,
            "properties": {"ab": {"maximum": 4}},
        },
        [{"ab": 3}, {"axb": 9, "a": 0, "b": "x"}],
        [{"ab": 5}, {"ab": 2}, {"axb": 2}, {"c": 1}],
    ),
    "additionalProperties does not see allOf": (
        {"allOf": [having(a=INTEGER)], "additionalProperties": STRING},
        [{"b": "x"}],
        [{"a": 1}, {"a": "x"}],
    ),
    "propertyNames": ({"propertyNames": {"maxLength": 2, "not": {"const": "a"}}}, [{"ab": 1}], [{"a": 1}, {"abc": 1}]),
    "not propertyNames with a format": (
        {"type": "object", "not": {"propertyNames": {"format": "email"}}},
        [{"x": 1}],
        [{}, {"a@example.com": 1}, {'"a b"@example.com': 1}],
    ),
    "not additionalProperties": (
        {"type": "object", "not": {"properties": {"a": True}, "additionalProperties": INTEGER}},
        [{"b": "x"}, {"a": 1, "c": 1, "d": None}],
        [{}, {"a": "x"}, {"b": 1}],
    ),
    "exactly one key of two": (
        {"oneOf": [having("a"), having("b")]},
        [{"a": 1}, {"b": 1, "c": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    "oneOf of open objects": (
        {"oneOf": [having("a", a=INTEGER), having("b", b=INTEGER)]},
        [{"a": 1}, {"a": 1, "b": "x"}],
        [{"a": 1, "b": 1}],
    ),
    "if": (
        {"if": having("a", a={"const": 1}), "then": having("b"), "else": {"maxProperties": 1}},
        [{"a": 1, "b": 1}, {"a": 2}],
        [{"a": 1}, {"a": 2, "b": 1}],
    ),
    "dependencies": (
        {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"b": having(c=INTEGER)}},
        [{"c": "x"}, {"a": 1, "b": 1}, 3],
        [{"a": 1}, {"b": 1, "c": "x"}],
    ),
    "contains with counts": (
        {"contains": INTEGER, "minContains": 2, "maxContains": 3},
        [[1, "a", 2]],
        [[1, "a"], [1, 2, 3, 4]],
    ),
    "not items": (
        {"type": "array", "not": {"prefixItems": [True], "items": INTEGER}},
        [[1, 1, "a"]],
        [["a"], ["a", 1], []],
    ),
    "unique": (
        {"uniqueItems": True, "minItems": 2, "items": having("a", a={"type": "boolean"})},
        [[{"a": True}, {"a": False}]],
        [[{"a": True}] * 2],
    ),
    "unevaluatedProperties through anyOf": (
        {"anyOf": [having("a", a=INTEGER), having("b", b=INTEGER)], "unevaluatedProperties": False},
        [{"a": 1}, {"a": 1, "b": 1}],
        [{"a": 1, "b": "x"}, {"a": 1, "c": 1}],
    ),
    "unevaluatedProperties through a lone if": (
        {"if": having(a=INTEGER), "unevaluatedProperties": STRING},
        [{"a": 1}, {"a": "x"}],
        [{"a": None}, {"b": 1}],
    ),
    "unevaluatedProperties does not see a cousin": (
        {"allOf": [having(a=True), {"unevaluatedProperties": False}]},
        [{}],
        [{"a": 1}],
    ),
    "not unevaluatedProperties": ({"not": having(a=True) | {"unevaluatedProperties": False}}, [{"b": 1}], [{"a": 1}]),
    "unevaluatedItems through contains": (
        {"prefixItems": [STRING], "contains": INTEGER, "unevaluatedItems": {"type": "null"}},
        [["a", 1, None, 2]],
        [["a", 1, "b"]],
    ),
    "recursion under negation": (
        {"oneOf": [INTEGER, {"type": "array", "items": {"not": {"$ref": "#"}}}]},
        [1, ["a"], [[1]]],
        [[1], [["a"]], "a"],
    ),
    "an optional property that cannot be": (
        having(a={"allOf": [STRING, INTEGER]}),
        [{}, {"b": 1}],
        [{"a": 1}, {"a": "x"}],
    ),
    "keywords as names": (having("type", type=STRING, **{"$ref": INTEGER}), [{"type": "x", "$ref": 1}], [{"type": 1}]),
    "options of engines": (having(a=INTEGER) | {"x-guidance": {"lenient": True}}, [{"a": 1}], [{"a": "x"}]),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), CASES.values(), ids=CASES)
def test_keywords(schema, valid, invalid):
    root, unenforced, warnings = normalize(schema, key_order="any")
    check_form(root)
    expected = [True] * len(valid) + [False] * len(invalid)
    assert [validator(schema).is_valid(value) for value in valid + invalid] == expected
    assert [allows(root, value) for value in valid + invalid] == expected
    assert unenforced == ()
    assert all("the optional key 'a' can never be written" in warning for warning in warnings)


@pytest.mark.parametrize("batch", range(8))
def test_random_schemas_agree_with_a_validator(batch):
    compared = 0
    for seed in range(batch * 100, batch * 100 + 100):
        rng = Random(seed)
        schema = random_schema(rng, rng.choice([1, 2, 2]))
        judged = list(near_misses(rng, schema))
        try:
            root, unenforced, warnings = normalize(schema, key_order="any", strict=False)
        except GrammarError:
            assert not any(is_valid for _, is_valid in judged), schema
            continue
        check_form(root)
        is_valid = validator(schema).is_valid
        members = [value for value in (random_member(rng, root) for _ in range(15)) if allows(root, value)]
        assert unenforced or all(map(is_valid, members)), schema
        for value, verdict in judged:
            is_excused = warnings if verdict else unenforced
            assert allows(root, value) == verdict or is_excused, (schema, value)
            compared += not is_excused
    assert compared > 4000


def test_ordering_and_closing_only_narrow():
    kept = 0
    for seed in range(300):
        rng = Random(seed)
        schema = having(a=random_schema(rng, 1)) | {"allOf": [random_schema(rng, 2)]}
        if "$ref" in json.dumps(schema):
            continue
        try:
            root = normalize(schema, closed=True).root
        except GrammarError:
            continue
        check_form(root)
        members = [value for value in (random_member(rng, root) for _ in range(15)) if allows(root, value)]
        assert all(map(validator(schema).is_valid, members)), schema
        kept += len(members)
    assert kept > 1000


def key_orders(schema):
    return [[member.name for member in shape.properties] for shape in normalize(schema).root.shapes]


def test_keys_keep_the_order_of_the_document():
    base = {"allOf": [having(c=True), having("z", b=True)]}
    assert key_orders(base | having(a=True, c=True)) == [["c", "b", "a", "z"]]
    assert key_orders(having(a=True, c=True) | base) == [["a", "c", "b", "z"]]


def test_a_condition_or_a_negation_leaves_the_order_alone():
    schema = {"if": having("b", b=INTEGER), "then": having("a"), "not": having("x", x=INTEGER)} | having(a=True, b=True)
    assert {tuple(order) for order in key_orders(schema)} == {("a", "b")}
    assert allows(normalize(schema).root, {"a": 1, "y": 1, "x": "s"})


def test_any_order():
    schema = having("a", a=True, b=True)
    assert not allows(normalize(schema).root, {"b": 1, "a": 1})
    assert allows(normalize(schema, key_order="any").root, {"b": 1, "c": 1, "a": 1})


def test_closed_knows_the_keys_of_every_merged_subschema():
    schema = {
        "allOf": [
            {"$ref": "#/$defs/base"},
            having("r", free={"type": "object"}, open=having() | {"additionalProperties": True}),
        ],
        "patternProperties": {"^x-": INTEGER},
        "$defs": {"base": having(a=having(b=INTEGER))},
    }
    root = normalize(schema, closed=True).root
    assert allows(root, {"a": {"b": 1}, "free": {"k": 1}, "open": {"k": 1}, "r": 1, "x-1": 1})
    assert not allows(root, {"r": 1, "other": 1})
    assert not allows(root, {"a": {"other": 1}, "r": 1})


def test_a_tagged_union_keeps_one_shape_for_each_branch():
    branches = [having("kind", kind={"const": f"k{i}"}, **{f"p{i}": STRING}) for i in range(500)]
    shapes = normalize({"oneOf": branches}).root.shapes
    assert [[member.name for member in shape.properties] for shape in shapes] == [["kind", f"p{i}"] for i in range(500)]


def test_a_chain_of_conditions_grows_by_one_shape_each():
    conditions = [{"if": having(kind={"const": f"k{i}"}), "then": having(size={"const": i})} for i in range(60)]
    root = normalize(having("kind", kind=STRING) | {"allOf": conditions}).root
    assert len(root.shapes) == 61
    assert allows(root, {"kind": "k41", "size": 41}) and allows(root, {"kind": "other", "size": 3})
    assert not allows(root, {"kind": "k41", "size": 3})


def test_crowded_alternatives_keep_their_ordinary_objects_and_say_so():
    branches = [having(f"a{i}", **{f"a{i}": STRING, f"b{i}": STRING}) for i in range(20)]
    root, unenforced, [warning] = normalize({"oneOf": branches})
    assert len(root.shapes) == 20 and not unenforced and "left out" in warning
    assert allows(root, {"a7": "x", "b7": "x", "b3": 1, "note": 1})
    assert not allows(root, {"a7": "x", "a8": "x"})


def test_what_crowding_left_out_is_not_let_in_by_a_negation():
    branches = [having(f"a{i}", **{f"a{i}": STRING, f"b{i}": STRING}) for i in range(6)]
    value = {"a0": "x", "a1": 1}
    assert not allows(normalize({"oneOf": branches}, key_order="any").root, value)
    assert not allows(normalize({"not": {"oneOf": branches}}, key_order="any").root, value)


def test_constants_merge_into_one_list():
    schema = {"oneOf": [{"const": "a", "title": "A"}, {"enum": ["b", "c", "\ud800"]}]}
    assert normalize(schema).root.shapes == (String(words("abc")),)


def test_a_definition_is_one_node():
    schema = having(a={"$ref": "#/$defs/x"}, b={"$ref": "#/$defs/x"}, c={"$ref": "#"}) | {"$defs": {"x": having("k")}}
    root = normalize(schema).root
    a, b, c = root.shapes[0].properties
    assert a.node is b.node and c.node is root


def test_few_keys_that_meet_a_demand_become_properties():
    schema = {"type": "object", "not": {"patternProperties": {"^[ab]$": INTEGER}}}
    shapes = normalize(schema).root.shapes
    assert all(isinstance(shape, Object) and not shape.required_extras for shape in shapes)
    assert key_orders(schema) == [["a"], ["b"]]


def test_unique_items_of_a_list_bound_the_array():
    [few] = normalize({"type": "array", "items": {"enum": ["a", 1, 1.0, None]}, "uniqueItems": True}).root.shapes
    [one] = normalize({"type": "array", "items": {"const": "a"}, "uniqueItems": True}).root.shapes
    assert (few.max_items, few.unique, one.max_items, one.unique) == (3, True, 1, False)


def test_huge_counts_are_only_numbers():
    schema = {"type": "array", "minItems": 10**9, "uniqueItems": True, "contains": INTEGER, "minContains": 10**8}
    [shape] = normalize(schema).root.shapes
    assert (shape.min_items, shape.contains) == (10**9, (ContainsBounds(10**8, None),))
    [shape] = normalize({"type": "object", "minProperties": 1e9, "propertyNames": {"pattern": "^a+$"}}).root.shapes
    assert shape.min_properties == 10**9
    schema = {"type": "object", "patternProperties": {"^a": INTEGER}, "propertyNames": {"maxLength": 10**9}}
    [shape] = normalize(schema).root.shapes
    assert [extra.keys.max_length for extra in shape.extras] == [10**9, 10**9]
