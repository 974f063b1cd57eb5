import json

import pytest

from structout.errors import GrammarError
from structout.intake.stand_ins import as_spec
from structout.specs import JsonSchema, StructuralTag

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
NAMED = {"name": "n", "strict": True, "schema": SCHEMA}
TOOL = {"type": "function", "function": {"name": "n", "description": "d", "parameters": SCHEMA}}


@pytest.mark.parametrize(
    "wrapper",
    [
        NAMED,
        {"schema": SCHEMA},
        {"json_schema": NAMED},
        {"type": "json_schema", "json_schema": NAMED},
        {"type": "json_schema", "json_schema": SCHEMA},
        {"type": "json_schema", **NAMED},
        {"type": "json_object", "schema": SCHEMA},
        {"model": "m", "messages": [], "response_format": {"type": "json_schema", "json_schema": NAMED}},
        {"text": {"format": {"type": "json_schema", **NAMED}}},
        {"format": SCHEMA},
        {"structured_outputs": {"json": json.dumps(SCHEMA)}},
        {"guided_json": json.dumps(SCHEMA)},
        TOOL,
        TOOL["function"],
        [TOOL],
        {"tools": [TOOL]},
        {"type": "function", "name": "n", "parameters": SCHEMA},
        {"name": "n", "inputSchema": SCHEMA, "outputSchema": {"type": "string"}},
        {"name": "n", "input_schema": SCHEMA},
        {"type": "custom", "name": "n", "input_schema": SCHEMA},
        json.dumps(SCHEMA),
    ],
)
def test_a_wrapper_gives_the_schema_inside(wrapper):
    assert as_spec(wrapper) == as_spec(json.dumps(wrapper)) == JsonSchema(wrapper) == JsonSchema(SCHEMA)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": {"schema": SCHEMA, "parameters": SCHEMA, "function": SCHEMA}},
        {"properties": {"name": {}, "schema": SCHEMA}},
        {"$ref": "#/parameters", "name": "n", "parameters": SCHEMA},
        {"type": ["object", "null"], "schema": SCHEMA},
        {"format": "date"},
        {"title": "anything"},
        {},
    ],
)
def test_a_schema_is_left_alone(schema):
    assert as_spec(schema).schema == schema


def test_a_wrapper_that_needs_no_schema_means_what_its_api_says():
    assert as_spec({"type": "json_object"}).schema == {"type": "object"}
    for tool in {"type": "function", "function": {"name": "ping"}}, {"type": "function", "name": "ping"}:
        assert as_spec(tool).schema == {"type": "object", "additionalProperties": False}


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ({"type": "json_schema"}, 'no "schema"'),
        ({"type": "json_schema", "json_schema": {"name": "n"}}, 'no "schema"'),
        ({"type": "json_schema", "json_schema": {"name": "n", "shema": SCHEMA}}, '"shema"'),
        ({"name": "n", "paramaters": SCHEMA}, '"paramaters"'),
        ({"type": "function", "function": {"name": "n", "paramaters": SCHEMA}}, '"paramaters"'),
        ({"response_format": {"type": "text"}}, "holds no schema"),
        ({"structured_outputs": {"regex": "a"}}, "from_vllm"),
        ({"tools": [TOOL, TOOL]}, r"Tools\("),
        ({"tools": [{"name": "ping"}]}, r"Tools\("),
        ({"tools": [TOOL], "response_format": NAMED}, "from_openai"),
    ],
)
def test_a_wrapper_without_one_schema_is_never_taken_to_allow_everything(wrapper, message):
    with pytest.raises(GrammarError, match=message):
        as_spec(wrapper)


@pytest.mark.parametrize(
    "tag", [{"type": "structural_tag", "format": {"type": "any_text"}}, {"structures": [], "triggers": []}]
)
def test_a_structural_tag_is_not_a_schema(tag):
    assert as_spec(tag) == as_spec(json.dumps(tag)) == StructuralTag(tag)
    with pytest.raises(GrammarError, match="StructuralTag"):
        JsonSchema(tag)
