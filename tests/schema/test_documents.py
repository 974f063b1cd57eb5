"""References and drafts."""

import pytest

from structout.errors import GrammarError
from structout.schema.compile import normalize
from tests.support.forms import allows

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema"}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
LIST = {"$id": "list", "items": {"$dynamicRef": "#item"}, "$defs": {"item": {"$dynamicAnchor": "item"}}}


def list_of(name, item):
    return {"$id": name, "$ref": "list", "$defs": {"item": {"$dynamicAnchor": "item", **item}}}


CASES = {
    "escapes in a pointer": ({"$ref": "#/$defs/a~1b~0%25", "$defs": {"a/b~%": INTEGER}}, 1, "x"),
    "an index in a pointer": ({"prefixItems": [INTEGER, {"$ref": "#/prefixItems/0"}]}, [1, 2], [1, "x"]),
    "an anchor": ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", **INTEGER}}}, 1, "x"),
    "an anchor of draft 4": (
        DRAFT_4 | {"allOf": [{"$ref": "#n"}], "definitions": {"a": {"id": "#n", **INTEGER}}},
        1,
        "x",
    ),
    "an anchor in data is none": (
        {"$ref": "#n", "default": {"$anchor": "n", **STRING}, "$defs": {"default": {"$anchor": "n", **INTEGER}}},
        1,
        "x",
    ),
    "a relative $id": (
        {
            "$id": "https://example.com/a/root",
            "$ref": "b/inner",
            "$defs": {"n": STRING, "i": {"$id": "b/inner", "$ref": "#/$defs/n", "$defs": {"n": INTEGER}}},
        },
        1,
        "x",
    ),
    "a URN": (
        {"$id": "urn:example:1", "items": {"$ref": "urn:example:1#/$defs/n"}, "$defs": {"n": INTEGER}},
        [1],
        ["x"],
    ),
    "an id on every subschema": (
        DRAFT_4 | {"items": {"id": "item", "items": {"$ref": "#/definitions/n"}}, "definitions": {"n": INTEGER}},
        [[1]],
        [["x"]],
    ),
    "a broken definition that is not used": (
        {"$ref": "#n", "$defs": {"a": {"$anchor": "n", **INTEGER}, "b": {"type": 7, "$id": 3, "allOf": {}}, "c": None}},
        1,
        "x",
    ),
    "one generic list with two kinds of item": (
        {"properties": {"a": list_of("a", INTEGER), "b": list_of("b", STRING)}, "$defs": {"list": LIST}},
        {"a": [1], "b": ["x"]},
        {"a": [1], "b": [1]},
    ),
    "$recursiveRef": (
        DRAFT_2019
        | {
            "$recursiveAnchor": True,
            "$ref": "tree",
            "maxItems": 1,
            "$defs": {"tree": {"$id": "tree", "$recursiveAnchor": True, "items": {"$recursiveRef": "#"}}},
        },
        [[[]]],
        [[1, 2]],
    ),
    "siblings of $ref count": ({"$ref": "#/$defs/n", "minimum": 2, "$defs": {"n": INTEGER}}, 2, 1),
    "siblings of $ref do not count in draft 7": (
        DRAFT_7 | {"$ref": "#/$defs/n", "minimum": 2, "$defs": {"n": INTEGER}},
        1,
        "x",
    ),
    "draft 4 has no const": (DRAFT_4 | INTEGER | {"const": 2}, 1, "x"),
    "a boolean exclusiveMinimum": ({"minimum": 1, "exclusiveMinimum": True}, 1.5, 1),
    "a list of items": ({"items": [INTEGER], "additionalItems": STRING}, [1, "x"], [1, 1]),
    "dependencies": ({"dependencies": {"a": ["b"], "b": {"maxProperties": 2}}}, {"a": 1, "b": 1}, {"a": 1}),
    "required as in draft 3": ({"properties": {"a": {"required": True}, "b": {"required": False}}}, {"a": 1}, {"b": 1}),
    "contains evaluates nothing in 2019-09": (
        DRAFT_2019 | {"contains": INTEGER, "unevaluatedItems": {"minimum": 2}},
        [2],
        [1],
    ),
    "nullable": (STRING | {"nullable": True, "minLength": 1}, None, ""),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), CASES.values(), ids=CASES)
def test_meaning(schema, valid, invalid):
    root = normalize(schema, key_order="any").root
    assert allows(root, valid)
    assert not allows(root, invalid)


@pytest.mark.parametrize("reference", ["https://example.com/a.json#/$defs/x", "a.json#/$defs/x", "inner", "other"])
def test_registry(reference):
    registry = {
        "https://example.com/a.json#": {"$defs": {"x": {"$ref": "b.json"}, "y": {"$id": "inner", **INTEGER}}},
        "https://example.com/b.json": INTEGER,
        "other": INTEGER,
    }
    root = normalize({"$id": "https://example.com/root", "$ref": reference}, registry=registry).root
    assert allows(root, 1) and not allows(root, "x")
    assert len(registry) == 3


def test_a_fault_in_a_registered_document_names_it():
    with pytest.raises(GrammarError) as caught:
        normalize({"$ref": "a.json"}, registry={"a.json": {"items": {"type": "integr"}}})
    assert caught.value.pointer == "a.json#/items/type"


def test_a_schema_that_holds_itself():
    schema = {"type": "array"}
    schema["items"] = schema
    root = normalize(schema).root
    assert allows(root, [[[]]]) and not allows(root, [[1]])
