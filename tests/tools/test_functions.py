"""Python functions as tools: what the model is shown, and how they are run."""

import asyncio
import copy
import enum
import functools
import json
import pickle
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict, Unpack

import numpy as np
import pydantic
import pytest

import structout
from structout import GrammarError, StructoutError, Tools
from structout.tools.inlining import inline_refs
from tests.support.tool_calls import TOOLS, written


class Unit(enum.StrEnum):
    """A scale."""

    C = "celsius"
    F = "fahrenheit"


class Place(pydantic.BaseModel):
    town: str
    since: date | None = None


class Options(TypedDict):
    copies: int
    duplex: NotRequired[bool]


def shown(tool):
    (definition,) = Tools([tool]).definitions
    return definition["function"]


def keys(tool):
    schema = shown(tool)["parameters"]
    return list(schema["properties"]), schema.get("required", [])


def reply_of(tools, *calls):
    return tools.parse(written("hermes", calls))


def result_of(tool, **arguments):
    tools, call = Tools([tool]), (shown(tool)["name"], arguments)
    assert structout.compile(tools).matches(written("hermes", [call]))
    (message,) = tools.run(reply_of(tools, call))
    return json.loads(message["content"])


@pytest.mark.parametrize(
    "parameters",
    [
        "Args:\n    unit: The scale\n        to use.\n    days (int): How many.\n\nReturns:\n    Degrees.",
        "Parameters\n----------\nunit : Unit\n    The scale\n    to use.\ndays : int\n    How many.",
        ":param unit: The scale\n    to use.\n:param int days: How many.\n:returns: Degrees.",
    ],
)
def test_a_definition_has_the_docstring_and_no_references(parameters):
    def weather(unit: Unit, days: int = 1, place: Place | None = None): ...

    weather.__doc__ = f"The forecast.\n\n{parameters}"
    since = {"type": "string", "format": "date", "default": None, "nullable": True}
    place = {"type": "object", "required": ["town"], "additionalProperties": False}
    place |= {"properties": {"town": {"type": "string"}, "since": since}, "default": None, "nullable": True}
    unit = {"type": "string", "enum": ["celsius", "fahrenheit"], "description": "The scale to use."}
    fields = {"unit": unit, "days": {"type": "integer", "default": 1, "description": "How many."}, "place": place}
    schema = {"type": "object", "properties": fields, "required": ["unit"], "additionalProperties": False}
    assert shown(weather) == {"name": "weather", "description": "The forecast.", "parameters": schema}


def test_a_docstring_may_start_with_its_arguments():
    def add(a: int, b: int):
        """Args:
        a: The first,
            and more.
        b: The second.
        """

    fields = Tools([add]).definitions[0]["function"]["parameters"]["properties"]
    assert [field["description"] for field in fields.values()] == ["The first, and more.", "The second."]


def test_each_caller_gets_its_own_definitions():
    tools = Tools([{"name": "ping"}])
    tools.definitions[0]["function"]["name"] = "changed"
    assert tools.definitions[0]["function"]["name"] == "ping"


def test_no_advice_in_a_docstring_is_lost():
    def erase(path: Annotated[str, pydantic.Field(description="Absolute.")]):
        """Erase a file.

        Args:
            path: Where it is.

        Warning:
            Ask first.
        """

    assert shown(erase)["description"] == "Erase a file.\n\nWarning:\n    Ask first."
    assert shown(erase)["parameters"]["properties"]["path"]["description"] == "Absolute."
    assert shown(lambda: 0)["description"] == shown(TOOLS[1])["description"] == ""


def test_keyword_args_are_described_and_a_wrapped_partial_has_its_functions_docstring():
    def find(text: str, *, key: str):
        """Search.

        Keyword Args:
            text: What to find.
            key: The secret.
        """

    definition = shown(functools.cache(functools.partial(find, key="k")))
    assert definition["description"] == "Search."
    assert definition["parameters"]["properties"] == {"text": {"type": "string", "description": "What to find."}}


def test_a_malformed_tool_that_may_not_be_called_is_shown_without_arguments():
    tools = Tools([{"name": "odd", "parameters": "{"}, {"name": "ping"}], choice="ping", strict=False)
    assert tools.definitions[0]["function"]["parameters"] == {"type": "object", "properties": {}}


def test_a_recursive_model_is_shown_with_its_fields():
    class Task(pydantic.BaseModel):
        """Plan work.

        Attributes:
            title: What to do.
        """

        title: str
        steps: list["Task"] = []

    schema = shown(Task)["parameters"]
    assert schema["properties"]["title"] == {"type": "string", "description": "What to do."}
    assert schema["properties"]["steps"]["items"] == {"$ref": "#/$defs/Task", "type": "object"}
    assert "Task" in schema["$defs"] and "$ref" not in schema


def test_a_union_of_objects_is_shown_with_the_fields_of_all():
    branches = [{"properties": {"kind": {"const": tag}, tag: {"type": "integer"}}} for tag in "ab"]
    fields = shown({"name": "f", "parameters": {"oneOf": branches}})["parameters"]["properties"]
    assert fields == {
        "kind": {"type": "string", "enum": ["a", "b"]},
        "a": {"type": "integer"},
        "b": {"type": "integer"},
    }


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ({"type": ["string", "null"], "enum": ["a", None]}, {"type": "string", "enum": ["a"], "nullable": True}),
        ({"anyOf": [{"type": "string"}, {"type": "array", "items": {}}]}, {"type": ["string", "array"], "items": {}}),
        ({"enum": [1, 2], "default": 1}, {"enum": [1, 2], "description": "Default: 1."}),
        ({"type": "null"}, {"const": None}),
        ({"properties": ["malformed"]}, {"properties": ["malformed"]}),
    ],
)
def test_a_field_is_shown_in_the_keywords_that_templates_know(given, plain):
    assert shown({"name": "f", "parameters": {"properties": {"x": given}}})["parameters"]["properties"]["x"] == plain


def test_references_of_every_kind_are_written_out():
    fields = {
        "anchor": {"$ref": "#low", "maximum": 5},
        "wrapped": {"allOf": [{"$ref": "#/definitions/low"}], "description": "Mine."},
        "clash": {"$ref": "#/definitions/low", "minimum": 0},
        "$ref": {"$ref": "urn:word"},
        "data": {"const": {"$ref": "#"}},
    }
    low = {"minimum": 1, "description": "Low."}
    schema = {"properties": fields, "definitions": {"low": low | {"$anchor": "low"}}}
    assert inline_refs(schema, {"urn:word": {"type": "string"}})["properties"] == {
        "anchor": low | {"maximum": 5},
        "wrapped": low | {"description": "Mine."},
        "clash": {"minimum": 0, "description": "Low.", "allOf": [{"minimum": 1}]},
        "$ref": {"type": "string"},
        "data": fields["data"],
    }
    old = schema | {"$schema": "http://json-schema.org/draft-07/schema#"}  # It ignores the keywords beside a $ref.
    assert inline_refs(old)["properties"]["clash"] == low


@pytest.mark.parametrize("width", [1, 2])
def test_definitions_that_multiply_stay_small(width):
    chain = {f"d{at}": {"prefixItems": [{"$ref": f"#/$defs/d{at + 1}"}] * width} for at in range(900)}
    schema = {"$ref": "#/$defs/d0", "$defs": chain | {"d900": {}}}
    assert len(json.dumps(inline_refs(schema))) < 12 * len(json.dumps(schema))


def test_arguments_arrive_in_the_functions_own_types():
    seen = []

    def plan(day: date, /, unit: Unit, places: list[Place], log: list = seen, *, n: int = pydantic.Field(2, gt=0)):
        log.append((day, unit, places, n))
        return {"on": day, "first": places[0], "mean": np.float32(1.5), "é": float("nan")}

    result = result_of(plan, day="2024-02-29", unit="celsius", places=[{"town": "Bath"}])
    assert seen == [(date(2024, 2, 29), Unit.C, [Place(town="Bath")], 2)] and seen[0][1] is Unit.C
    assert result == {"on": "2024-02-29", "first": {"town": "Bath", "since": None}, "mean": 1.5, "é": "NaN"}


def test_unpacked_keywords_are_arguments():
    def print_page(page: int, **options: Unpack[Options]):
        return options

    assert keys(print_page) == (["page", "copies", "duplex"], ["page", "copies"])
    assert keys(functools.partial(print_page, copies=1)) == (["page", "duplex"], ["page"])
    assert result_of(print_page, page=1, copies=2) == {"copies": 2}


def forecast(account: "Missing", city: str, *, key: str = "", **more: date) -> "Missing":  # noqa: F821
    """The forecast."""
    return [account, city, key, {name: day.year for name, day in more.items()}]


@pytest.mark.parametrize("is_named", [False, True])
def test_what_a_partial_binds_is_neither_shown_nor_replaced(is_named):
    tool = functools.partial(forecast, "acct-1", key="s3cret")
    tools = Tools([functools.update_wrapper(tool, forecast) if is_named else tool])
    assert keys(tool) == (["city"], ["city"]) and shown(tool)["description"] == "The forecast."
    assert not any(word in json.dumps(tools.definitions) for word in ("acct", "account", "key", "s3cret"))
    assert result_of(tool, city="Oslo", on="2020-01-01") == ["acct-1", "Oslo", "s3cret", {"on": 2020}]
    call = ("forecast", {"city": "Oslo", "key": "2020-01-01"})
    assert not structout.compile(tools).matches(written("hermes", [call]))
    with pytest.raises(ValueError, match='"key" is bound'):
        tools.run(reply_of(tools, call))


class Bank:
    """Look up a rate."""

    def __call__(self, unit: "Unit"):
        return unit.name

    @functools.cache  # noqa: B019
    def cached(self, unit: "Unit"):
        return unit.name

    def both(self, bank: str, unit: Unit):
        return unit.name

    fixed = functools.partialmethod(both, "ECB")


class Service(pydantic.BaseModel):
    url: str = ""

    def __call__(self, unit: Unit):
        return unit.name


@functools.cache
def rate(unit: "Unit") -> "Missing":  # noqa: F821
    return unit.name


def logged(function):
    return functools.wraps(function)(lambda *arguments, **keywords: function(*arguments, **keywords))


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        (rate, "rate"),
        (logged(rate), "rate"),
        (Bank(), "Bank"),
        (Bank().cached, "cached"),
        (Bank().fixed, "both"),
        (functools.partial(Bank().both, bank="ECB"), "both"),
        (functools.partial(Bank()), "Bank"),
        (functools.cache(functools.partial(Bank().both, bank="ECB")), "both"),
        (Service(), "Service"),
    ],
)
def test_any_callable_is_a_tool(tool, name):
    assert (shown(tool)["name"], keys(tool)) == (name, (["unit"], ["unit"]))
    assert result_of(tool, unit="celsius") == "C"
    assert Tools([tool, TOOLS[0]], choice=tool).tools[0].name == name


@pytest.mark.parametrize(("tool", "message"), [(forecast, '"account" cannot be resolved'), (lambda *n: 0, r"fill \*n")])
def test_a_parameter_that_no_call_can_fill_is_named(tool, message):
    with pytest.raises(GrammarError, match=message):
        Tools([tool])


def test_a_class_gives_its_instance():
    @dataclass
    class Payment:
        amount: Decimal
        way: Literal["card", "cash"] = "cash"

    assert result_of(Payment, amount=2) == {"amount": "2", "way": "cash"}


def test_nothing_is_run_unless_all_calls_can_be():
    made = []

    def add(n: int):
        made.append(n)

    async def wait(): ...

    tools, first = Tools([add, wait, *TOOLS]), ("add", {"n": 1})
    with pytest.raises(pydantic.ValidationError):
        tools.run(reply_of(tools, first, ("add", {"n": "x"})))
    with pytest.raises(StructoutError, match='cannot run "ping"'):
        tools.run(reply_of(tools, first, ("ping", {})))
    with pytest.raises(TypeError, match="arun"):
        tools.run(reply_of(tools, first, ("wait", {})))
    with pytest.raises(StructoutError, match='cannot run "add"'):
        Tools([add, wait], choice="wait").run(reply_of(tools, first))
    with pytest.raises(TypeError, match="pass the reply"):
        tools.run(reply_of(tools, first).message)
    assert not made and tools.run(tools.parse("No call.")) == []


def test_a_tools_exception_reaches_the_caller():
    def divide(n: int):
        return 1 / n if n < 5 else object()

    with pytest.raises(ZeroDivisionError):
        result_of(divide, n=0)
    with pytest.raises(Exception, match='result of "divide" is not JSON'):
        result_of(divide, n=5)


def test_async_functions_are_awaited():
    @logged
    async def fetch(day: date):
        await asyncio.sleep(0)
        return day.year

    tools = Tools([fetch, rate])
    reply = reply_of(tools, ("fetch", {"day": "2020-01-01"}), ("rate", {"unit": "celsius"}))
    assert [message["content"] for message in asyncio.run(tools.arun(reply))] == ["2020", '"C"']
    with pytest.raises(TypeError, match="arun"):
        tools.run(reply)


def test_functions_stay_with_their_own_spec():
    mine, yours = (Tools([functools.partial(forecast, account)]) for account in ("mine", "yours"))
    reply = reply_of(mine, ("forecast", {"city": "Oslo"}))
    assert structout.compile(mine) is structout.compile(yours)
    assert "yours" in copy.deepcopy(yours).run(reply)[0]["content"]
    for other in structout.compile(yours).spec, pickle.loads(pickle.dumps(yours)):
        assert other == yours and other.definitions == yours.definitions
        with pytest.raises(StructoutError, match="cannot run"):
            other.run(reply)
