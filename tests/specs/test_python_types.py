import enum
import socket
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NewType, NotRequired, TypedDict

import jsonschema
import pydantic
import pytest

from structout.errors import GrammarError
from structout.specs import JsonSchema, as_spec


class Colour(enum.Enum):
    RED = "red"


class Tree(TypedDict):
    label: str
    children: NotRequired[list["Tree"]]


@dataclass
class Garden:
    tree: Tree
    notes: dict[str, Any]


class Person(pydantic.BaseModel):
    name: str
    age: int = 0


class Open(pydantic.BaseModel, extra="allow"):
    person: Person


@pytest.mark.parametrize(
    ("annotation", "valid", "invalid"),
    [
        (int, 1, "1"),
        (int | None, None, 1.5),
        (Colour, "red", "RED"),
        (Literal["a", 1], 1, "b"),
        (NewType("Name", str), "a", 1),
        (Annotated[int, pydantic.Field(gt=0), []], 1, 0),
        (pydantic.TypeAdapter(list[int]), [1], ["1"]),
        (pydantic.RootModel[dict[str, int]], {"any": 1}, {"any": "1"}),
        (list[Person], [{"name": "a"}], [{"name": "a", "x": 1}]),
        (Open, {"person": {"name": "a"}, "x": 1}, {"person": {"name": "a", "x": 1}}),
        (Tree, {"label": "a", "children": [{"label": "b"}]}, {"label": "a", "children": [{"label": "b", "x": 1}]}),
        (Garden, {"tree": {"label": "a"}, "notes": {"x": 1}}, {"tree": {"label": "a"}, "notes": {}, "x": 1}),
    ],
)
def test_a_type_is_closed_unless_it_allows_extras(annotation, valid, invalid):
    validator = jsonschema.Draft202012Validator(as_spec(annotation).schema)
    assert validator.is_valid(valid)
    assert not validator.is_valid(invalid)


def test_fields_keep_their_order():
    assert list(JsonSchema(Person).schema["properties"]) == ["name", "age"]


def test_a_type_is_converted_once():
    assert as_spec(Person).text is as_spec(Person).text


def test_types_that_python_nearly_takes_for_equal_differ():
    assert as_spec(Literal[1]) != as_spec(Literal[True])


def test_a_type_without_a_schema_is_named():
    with pytest.raises(GrammarError, match="socket has no JSON Schema"):
        as_spec(socket.socket)


def test_an_instance_is_not_its_class():
    with pytest.raises(GrammarError, match="instance of Person; pass the class"):
        as_spec(Person(name="a"))
