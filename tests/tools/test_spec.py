import json
from typing import Literal

import jsonschema
import pydantic
import pytest
from xgrammar.openai_tool_call_schema import FunctionToolParam

from structout.errors import GrammarError, StructoutError
from structout.specs import JsonSchema, Regex
from structout.tools.reply import ToolCall
from structout.tools.spec import Tools
from tests.support.tool_calls import JSON_FORMATS, TOOLS, WEATHER, written


@pytest.mark.parametrize(
    "tools",
    [
        TOOLS[:1],
        TOOLS[0],
        json.dumps(TOOLS[:1]),
        [FunctionToolParam.model_validate(TOOLS[0])],
        [{"type": "function", "name": "weather", "strict": False, "parameters": WEATHER}],
        [{"name": "weather", "input_schema": WEATHER, "cache_control": {"type": "ephemeral"}}],
        {"tools": [{"name": "weather", "inputSchema": WEATHER, "outputSchema": {}}], "nextCursor": None},
    ],
)
def test_every_apis_definition_gives_the_same_tool(tools):
    assert Tools(tools).tools == (("weather", JsonSchema(WEATHER)),)


def test_a_function_a_method_and_a_class_are_tools():
    class Stop(pydantic.BaseModel):
        town: str

    class Agent:
        def book(self, stops: list[Stop], *, seat: Literal["aisle", "window"] = "aisle") -> object: ...

    def ping(): ...

    tools = {name: jsonschema.Draft202012Validator(a.schema) for name, a in Tools([Agent().book, ping, Stop]).tools}
    assert tools["book"].is_valid({"stops": [{"town": "Bath"}]})
    for arguments in {}, {"stops": [], "seat": "roof"}, {"stops": [], "x": 1}, {"stops": [{"town": "", "x": 1}]}:
        assert not tools["book"].is_valid(arguments)
    assert tools["ping"].is_valid({}) and not tools["ping"].is_valid({"x": 1})
    assert tools["Stop"].is_valid({"town": "Bath"})


@pytest.mark.parametrize(
    ("choice", "mode", "parallel"),
    [
        ("ping", "required", False),
        ({"type": "function", "name": "ping"}, "required", False),
        ({"type": "function", "function": {"name": "ping"}}, "required", False),
        ({"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "ping"}]}, "auto", True),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[1:]}}, "required", True),
    ],
)
def test_a_choice_narrows_the_tools(choice, mode, parallel):
    tools = Tools(TOOLS, choice=choice)
    assert ([tool.name for tool in tools.tools], tools.mode, tools.parallel) == (["ping"], mode, parallel)


@pytest.mark.parametrize(
    ("tools", "options", "message"),
    [
        (TOOLS * 2, {}, 'two tools are named "weather"'),
        ([TOOLS[0], {"parameters": {}}], {}, "tool 1: a tool needs a name"),
        ([{"name": "f", "paramaters": WEATHER}], {}, '"paramaters"'),
        ([{"name": "f", "paramaters": json.dumps(WEATHER)}], {}, '"paramaters"'),
        ([{"name": "f", "args_schema": pydantic.RootModel[dict]}], {}, '"args_schema"'),
        ([{"name": "f", "arguments": [{"name": "city"}]}], {}, '"arguments"'),
        ([{"function": {"name": "f"}, "parameters": WEATHER}], {}, 'belongs inside "function"'),
        (TOOLS, {"choice": "none", "key_order": "sorted"}, "key_order"),
        (TOOLS, {"response": Regex("a")}, "not a Regex"),
        ([{"name": "f", "parameters": {"const": {1}}}], {}, 'tool "f": .*at /const'),
        ([{"name": "f</tool_call>"}], {}, "markers"),
        ([{"type": "custom", "name": "f"}], {}, "only function tools"),
        ([3], {}, "definition or a function"),
        (None, {}, "definition or a function"),
        (TOOLS, {"choice": "pong"}, '"pong", but no tool'),
        (TOOLS, {"choice": None}, "the choice must be"),
        (TOOLS, {"choice": {"type": "allowed_tools"}}, "needs a list"),
        (TOOLS, {"format": "qwen_9"}, "choose from hermes"),
        (TOOLS, {"response": "text"}, "the response: "),
        (TOOLS, {"response": int, "choice": "ping"}, "never apply"),
        ([], {"choice": "required"}, "no tools"),
    ],
)
def test_a_mistake_is_named(tools, options, message):
    with pytest.raises(GrammarError, match=message):
        Tools(tools, **options)


@pytest.mark.parametrize("format", JSON_FORMATS)
def test_markers_inside_a_string_do_not_fool_the_parser(format):
    calls = [("weather", {"city": written(format, [("ping", {})]) + '"}'}), ("ping", {})]
    reply = Tools(TOOLS, format=format).parse(written(format, calls))
    assert ([call[:2] for call in reply.calls], reply.content) == (calls, "")


@pytest.mark.parametrize("format", sorted({*JSON_FORMATS} - {"harmony"}))
def test_text_around_calls_is_the_content(format):
    tools, call = Tools(TOOLS, format=format), written(format, [("ping", {})])
    reply = tools.parse(f"First.\n{call} Second. {call}\n")
    assert ([call.name for call in reply.calls], reply.content) == (["ping", "ping"], "First.\nSecond.")
    assert tools.parse(" No call.\n") == ([], " No call.\n")


def test_the_models_own_id_is_kept():
    assert Tools(TOOLS, format="mistral").parse(written("mistral", [("ping", {})])).calls == [
        ToolCall("ping", {}, "abcDEF123")
    ]


def test_a_call_inside_a_response_is_only_text():
    answer = json.dumps({"text": "[TOOL_CALLS]ping[ARGS]{}"})
    assert Tools(TOOLS, format="mistral_v11", response=dict).parse(answer) == ([], answer)


@pytest.mark.parametrize("format", JSON_FORMATS)
@pytest.mark.parametrize("response", [None, dict])
def test_an_unfinished_output_is_an_error(format, response):
    tools, text = Tools(TOOLS, format=format, response=response), written(format, [("weather", {"city": "Paris"})])
    for cut in text.index("Paris"), text.index("weather") + 3, len(text) - 1:
        with pytest.raises(StructoutError, match="not a finished output"):
            tools.parse(text[:cut])


def test_a_function_may_be_its_own_choice():
    def ping(): ...

    assert Tools([ping, TOOLS[0]], choice=ping) == Tools([ping], choice="ping")


def test_a_json_schema_keeps_its_own_options():
    schema = JsonSchema({"$ref": "urn:weather"}, registry={"urn:weather": WEATHER})
    tools = Tools([{"name": "f", "parameters": schema}], response=schema, max_whitespace=0)
    assert (tools.tools, tools.response) == ((("f", schema),), schema)
