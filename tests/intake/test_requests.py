import json
from dataclasses import dataclass, field, make_dataclass

import pydantic
import pytest

import structout
from structout.errors import GrammarError
from structout.intake.requests import from_openai, from_vllm
from structout.specs import Choice, Ebnf, JsonSchema, Lark, Regex, StructuralTag
from structout.tools.spec import Tools

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "n", "description": "d", "strict": False, "schema": SCHEMA}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in "fg"]
TAG = {"type": "structural_tag", "format": {"type": "any_text"}}


@pytest.mark.parametrize(
    ("body", "spec"),
    [
        ({"model": "m", "messages": []}, None),
        ({"response_format": None, "tools": [], "tool_choice": "none", "parallel_tool_calls": True}, None),
        ({"response_format": {"type": "text"}}, None),
        ({"response_format": {"type": "json_object"}}, JsonSchema({"type": "object"})),
        ({"response_format": FORMAT}, JsonSchema(SCHEMA)),
        (FORMAT, JsonSchema(SCHEMA)),
        ({"text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}}, JsonSchema(SCHEMA)),
        ({"response_format": TAG}, StructuralTag(TAG)),
        ({"tools": TOOLS}, Tools(TOOLS)),
        ({"tools": TOOLS, "tool_choice": "none"}, Tools(TOOLS, choice="none")),
        ({"tools": TOOLS, "parallel_tool_calls": False}, Tools(TOOLS, parallel=False)),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "g"}}}, Tools(TOOLS, choice="g")),
        ({"tools": TOOLS, "response_format": FORMAT}, Tools(TOOLS, response=SCHEMA)),
        ({"functions": [TOOLS[0]["function"]], "function_call": {"name": "f"}}, Tools(TOOLS, choice="f")),
    ],
)
def test_openai(body, spec):
    assert from_openai(body) == from_openai(json.dumps(body).encode()) == spec


def test_openai_with_the_servers_options():
    spec = from_openai({"tools": TOOLS, "response_format": FORMAT}, format="llama", strict=False)
    assert spec == Tools(TOOLS, format="llama", response=SCHEMA, strict=False)


def test_openai_as_a_servers_own_objects():
    class Named(pydantic.BaseModel):
        name: str
        strict: bool | None = None
        json_schema: dict = pydantic.Field(alias="schema")

    class Format(pydantic.BaseModel):
        type: str
        json_schema: Named

    class Request(pydantic.BaseModel):
        response_format: Format
        tools: list | None = None

    schema = {"const": None}
    request = Request(response_format={"type": "json_schema", "json_schema": {"name": "n", "schema": schema}})
    assert from_openai(request) == JsonSchema(schema)
    assert from_openai({"response_format": Request}) == JsonSchema(Request)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"response_format": {"type": "xml"}}, "at /response_format/type"),
        ({"response_format": {"type": "text", "json_schema": {}}}, "ignored .at /response_format/json_schema"),
        ({"response_format": {"type": "json_object", "json_schema": {}}}, "ignored"),
        ({"response_format": {"type": "json_schema", "json_schema": SCHEMA}}, 'under "schema"'),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {}, "required": []}}}, "required"),
        ({"response_format": FORMAT, "text": {"format": {"type": "text"}}}, "only one can apply"),
        ({"guided_json": SCHEMA}, "from_vllm"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": TOOLS, "tool_choice": "any"}, "no tool has that name"),
        ({"tools": TOOLS, "tool_choice": "required", "response_format": FORMAT}, "never apply"),
        ({"tools": TOOLS, "response_format": TAG}, "tools would be ignored"),
        ({"tools": TOOLS, "parallel_tool_calls": "false"}, "parallel_tool_calls"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ([], "is an object"),
    ],
)
def test_openai_fields_that_cannot_apply_are_errors(body, message):
    with pytest.raises(GrammarError, match=message):
        from_openai(body)


@pytest.mark.parametrize(
    ("fields", "spec"),
    [
        (None, None),
        ({"json": None, "json_object": False, "disable_any_whitespace": False}, None),
        ({"json": SCHEMA}, JsonSchema(SCHEMA)),
        ({"json": json.dumps(SCHEMA)}, JsonSchema(SCHEMA)),
        ({"json": {}}, JsonSchema({})),
        ({"json_object": True}, JsonSchema({"type": "object"})),
        ({"regex": "a+"}, Regex("a+")),
        ({"choice": ["a", "b"]}, Choice(["a", "b"])),
        ({"structural_tag": json.dumps(TAG), "disable_any_whitespace": True}, StructuralTag(TAG, max_whitespace=0)),
        ({"json": SCHEMA, "disable_additional_properties": True}, JsonSchema(SCHEMA, closed=True)),
        ({"json": SCHEMA, "whitespace_pattern": ""}, JsonSchema(SCHEMA, max_whitespace=0)),
        ({"json": SCHEMA, "whitespace_pattern": r"\s*"}, JsonSchema(SCHEMA)),
        ({"json": SCHEMA, "whitespace_pattern": r"[ \t\r\n]?"}, JsonSchema(SCHEMA, max_whitespace=1)),
        ({"json": SCHEMA, "whitespace_pattern": r"[\x20\x0A\x0D\x09]{0,4}"}, JsonSchema(SCHEMA, max_whitespace=4)),
    ],
)
def test_vllm(fields, spec):
    assert from_vllm(fields) == spec


def test_vllm_as_its_own_object():
    @dataclass
    class Params:
        json: dict | None = None
        regex: str | None = None
        disable_fallback: bool = False
        _backend: str = "xgrammar"

    assert from_vllm(Params(regex="a")) == Regex("a")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('root ::= "a"', Ebnf),
        ('\n  # start: x\n  my-rule::="start:"\n  root ::= my-rule', Ebnf),
        ('root\n  ::= "a"', Ebnf),
        ('start: "::="', Lark),
        ('// root ::= "a"\n?start: /a ::= b/', Lark),
        ("%import common.INT\nstart: INT", Lark),
    ],
)
def test_vllm_tells_gbnf_from_lark(text, kind):
    assert from_vllm({"grammar": text}) == kind(text)


@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        ({"json": SCHEMA, "regex": "a"}, "/regex"),
        ({"jsno": SCHEMA}, "/jsno"),
        ({"whitespace_pattern": ""}, "/whitespace_pattern"),
        ({"json": SCHEMA, "whitespace_pattern": r"[^\s]*"}, "/whitespace_pattern"),
        ({"json": SCHEMA, "disable_fallback": True}, "/disable_fallback"),
    ],
)
def test_vllm_fields_that_cannot_apply_are_errors(fields, pointer):
    with pytest.raises(GrammarError) as raised:
        from_vllm(fields)
    assert raised.value.pointer == pointer


def test_openai_as_its_client_takes_it():
    assert from_openai(None) is None
    assert from_openai(list[int]) == from_openai({"response_format": list[int]}) == JsonSchema(list[int])
    assert from_openai({"extra_body": {"response_format": FORMAT, "top_k": 5}}) == JsonSchema(SCHEMA)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"properties": {"a": {}}}, "part of a schema"),
        ({"respones_format": FORMAT}, 'did you mean "response_format"'),
        ({"tools": TOOLS, "toolChoice": "required"}, 'did you mean "tool_choice"'),
        ({"extra_body": {"guided_json": SCHEMA}}, "not an OpenAI field"),
        ({"model": "m", "format": SCHEMA}, "not an OpenAI field"),
        ({"toolConfig": {"toolChoice": {"any": {}}}}, "looks like a constraint"),
        ({"tool_config": {"function_calling_config": {"mode": "ANY"}}}, "looks like a constraint"),
        (JsonSchema(SCHEMA), "a request is an object"),
        (json.dumps, "a request is an object"),
    ],
)
def test_what_was_meant_to_constrain_is_never_read_as_no_constraint(body, message):
    with pytest.raises(GrammarError, match=message):
        from_openai(body)


def test_a_wrong_format_is_an_error_before_any_request_has_tools():
    with pytest.raises(GrammarError, match="no tool format"):
        from_openai({}, format="hermez")


def test_a_whitespace_pattern_with_other_characters_is_refused():
    with pytest.raises(GrammarError, match="only the amount of whitespace"):
        from_vllm({"json": True, "whitespace_pattern": r"[\sa-z]*"})


class Omit:
    """As in the SDKs of OpenAI and Anthropic."""


@pytest.mark.parametrize(
    ("body", "spec"),
    [
        ({"text_format": list[int]}, JsonSchema(list[int])),
        ({"output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}}}, JsonSchema(SCHEMA)),
        ({"response_format": Omit(), "tools": Omit(), "tool_choice": Omit()}, None),
        ({"tools": [{"type": "function", "function": {"name": "f", "parameters": None}}]}, Tools([{"name": "f"}])),
        ({"tools": [{"type": "function", "name": "f", "output_schema": SCHEMA}]}, Tools([{"name": "f"}])),
        (
            {
                "tools": [{"type": None, "name": "f", "input_schema": SCHEMA}],
                "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
            },
            Tools([{"name": "f", "parameters": SCHEMA}], choice="required", parallel=False),
        ),
        (
            {"tools": [{"name": "f"}, {"name": "g"}], "tool_choice": {"type": "tool", "name": "g"}},
            Tools([{"name": "g"}], choice="g"),
        ),
    ],
)
def test_the_shapes_that_sdks_send(body, spec):
    assert from_openai(body) == spec


@pytest.mark.parametrize(
    "body",
    [
        {"generation_config": {"response_schema": SCHEMA}},
        {"output_config": {"schema": SCHEMA}},
        {"answer_shape": {"type": "json_schema", "schema": SCHEMA}},
    ],
)
def test_an_unknown_field_that_looks_like_a_constraint_is_an_error(body):
    with pytest.raises(GrammarError, match="would be ignored"):
        from_openai(body)


def test_a_new_field_of_vllm_is_an_error_only_if_it_is_set():
    fields = [("regex", str), ("depth", int, 3), ("tags", list, field(default_factory=list))]
    params = make_dataclass("Params", fields)
    assert from_vllm(params("a")) == Regex("a")
    with pytest.raises(GrammarError, match='"depth" has no meaning'):
        from_vllm(params("a", 4))


def test_vllms_options_reach_the_json_in_a_lark_grammar():
    fields = {"grammar": 'start: "x" %json {"type": "object", "properties": {"a": {}}}'}
    texts = ['x{"a":1}', 'x{"b":1}', 'x{"a": 1}']
    for options, taken in [
        ({}, [True, True, True]),
        ({"disable_additional_properties": True}, [True, False, True]),
        ({"disable_any_whitespace": True}, [True, True, False]),
    ]:
        assert list(map(structout.compile(from_vllm(fields | options)).matches, texts)) == taken


@pytest.mark.parametrize("kind", ["additional_tools", "tool_search_output"])
def test_items_of_the_input_may_bring_tools(kind):
    items = [{"role": "user", "content": "Hi"}, {"type": kind, "tools": TOOLS[1:]}]
    assert from_openai({"input": items}) == Tools(TOOLS[1:])
    assert from_openai({"input": items, "tools": [TOOLS[0], {"name": "g"}]}) == Tools(TOOLS)
    assert from_openai({"input": items, "tool_choice": {"type": "function", "name": "g"}}) == Tools(TOOLS, choice="g")
    assert from_openai({"input": "additional_tools"}) is None
