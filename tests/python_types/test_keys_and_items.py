"""Enums as keys, flags, and the items of sets, all judged by pydantic."""

import collections
import dataclasses
import enum
import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
import pytest
from typing_extensions import TypeAliasType

import structout

Floor = enum.Enum("Floor", {"FIRST": 1})
Rank = enum.IntEnum("Rank", {"FIRST": 1})
Access = enum.IntFlag("Access", "READ WRITE")
Tree = TypeAliasType("Tree", "int | list[int] | tuple[Tree, ...]")


def validates(kind, text):
    try:
        pydantic.TypeAdapter(kind).validate_json(text)
    except pydantic.ValidationError:
        return False
    return True


@pytest.mark.parametrize(
    ("key", "allowed"),
    [
        (Floor, []),
        (Rank, ["1"]),
        (Floor | Literal["b"], ["b"]),
        (Rank | None, ["1"]),
        (Annotated[Floor, pydantic.AfterValidator(lambda floor: floor)], []),
        (enum.Enum("Mixed", {"A": 1, "B": "b"}), ["b"]),
        (enum.Enum("Half", {"A": 1.5}), []),
        (enum.Enum("Half", {"A": 1.5}, type=float), ["1.5"]),
        (Literal[True], ["true"]),
        (Access, ["1", "2"]),
        (enum.Flag("Plain", "A B"), []),
    ],
)
def test_a_key_is_one_that_pydantic_reads(key, allowed):
    kind = tuple[dict[key, int], list[key]]
    grammar = structout.compile(kind)
    texts = {text: json.dumps([{text: 0}, []]) for text in ("0", "1", "2", "3", "1.5", "true", "b")}
    assert [name for name, text in texts.items() if grammar.matches(text)] == allowed
    assert all(validates(kind, texts[name]) for name in allowed)


@pytest.mark.parametrize(
    ("flag", "values"),
    [
        (Access, [0, 1, 2, 3]),
        (Annotated[Access, pydantic.Field(gt=0, le=2)], [1, 2]),
        (enum.Flag("Gap", {"A": 1, "C": 4}), [0, 1, 4, 5]),
        (enum.Flag("Wide", {"A": 1, "ALL": 7, "D": 8}), [0, 1, 7, 8, 9, 15]),
        (enum.Flag("Many", [f"F{bit}" for bit in range(40)]), list(range(20))),
    ],
)
def test_a_flag_is_any_combination_of_its_members(flag, values):
    grammar = structout.compile(flag)
    assert [value for value in range(-2, 20) if grammar.matches(str(value))] == values
    assert all(validates(flag, str(value)) for value in values) and not grammar.unenforced


class Tagged(pydantic.BaseModel, frozen=True):
    tags: list[int]


class Point(pydantic.BaseModel, frozen=True):
    x: int
    next: "Point | None" = None


class ByIdentity(Tagged):
    def __hash__(self):
        return id(self)


@dataclasses.dataclass(frozen=True)
class Box:
    value: Any


@dataclasses.dataclass(frozen=True)
class Noted:
    name: Any
    notes: list[int] = dataclasses.field(compare=False)


class Chain(pydantic.BaseModel, frozen=True):
    value: Any = None
    link: "Link | None" = None
    branches: "frozenset[Chain]" = frozenset()


class Link(pydantic.BaseModel, frozen=True):
    to: Chain


class Row(NamedTuple):
    cells: list[int]


@pytest.mark.parametrize(
    ("item", "good", "bad"),
    [
        (int | list[int], 1, [1]),
        (list[int] | None, None, [1]),
        (Any, "a", {}),
        (pydantic.JsonValue, 1.5, [1]),
        (tuple, [1, "a"], [[1]]),
        (tuple[int, Any], [1, 2], [1, [2]]),
        (Tree, 1, {}),
        (Chain, {"link": {"to": {"value": 1}}}, {"link": {"to": {"value": [1]}}}),
        (Chain, {"branches": [{"branches": [{"value": 1}]}]}, {"branches": [{"branches": [{"value": {}}]}]}),
        (Point | dict[str, str], {"x": 1, "next": {"x": 2}}, {"a": "b"}),
        (ByIdentity, {"tags": []}, 1),
        (frozenset[int], [1], [[1]]),
        (Box, {"value": 1}, {"value": [1]}),
        (Noted, {"name": "a", "notes": [1]}, {"name": [], "notes": []}),
        (Annotated[list[int], pydantic.AfterValidator(tuple)], [1], 1),
    ],
)
def test_a_set_has_only_items_with_a_hash(item, good, bad):
    grammar = structout.compile(set[item])
    for value, verdict in (good, True), (bad, False):
        assert grammar.matches(text := json.dumps([value])) == validates(set[item], text) == verdict
    assert {entry.keyword for entry in grammar.unenforced} <= {"validator"}


@pytest.mark.parametrize(
    ("item", "value"),
    [
        (Tagged, {"tags": []}),
        (pydantic.create_model("Mutable", a=int), {"a": 1}),
        (Row, [[1]]),
        (tuple[list[int], int], [[], 1]),
        (collections.deque[int], [1]),
        (Sequence[int], [1]),
    ],
)
def test_a_set_of_items_that_never_have_a_hash_is_empty(item, value):
    with pytest.warns(UserWarning, match="no hash"):
        grammar = structout.compile(set[item])
    for text, verdict in ("[]", True), (json.dumps([value]), False):
        assert grammar.matches(text) == validates(set[item], text) == verdict
