import copy
import enum
import pickle
import socket
import warnings
from collections import Counter, OrderedDict
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, NewType, NotRequired, TypedDict

import annotated_types
import jsonschema
import pydantic
import pytest

import structout
from structout.errors import GrammarError
from structout.intake.stand_ins import as_spec
from structout.specs import Choice, JsonSchema
from structout.specs.schemas import for_a_prompt
from structout.tools.spec import Tools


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


class Rank(enum.IntEnum):
    LOW = 1
    HIGH = 12


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


V4 = '"0f8fad5b-d9cb-469f-a165-70867728950e"'


@pytest.mark.parametrize(
    ("annotation", "valid", "invalid"),
    [
        (Annotated[Cat | Dog, pydantic.Field(discriminator="kind")], ['{"kind":"cat","lives":9}'], ['{"lives":9}']),
        (dict[int, bool], ['{"0":true,"-12":false}'], ['{"a":true}', '{"":true}']),
        (OrderedDict[int, int], ['{"1":2}'], ['{"a":2}']),
        (Counter[int], ['{"1":2}'], ['{"a":2}']),
        (dict[float, bool], ['{"1.5":true}'], ['{"a":true}']),
        (dict[bool, int], ['{"true":1}'], ['{"a":1}']),
        (dict[Rank, Rank], ['{"12":1}'], ['{"2":1}']),
        (dict[Colour, int], ['{"red":1}'], ['{"a":1}']),
        (dict[pydantic.constr(pattern="^a+$"), int], ['{"aa":1}'], ['{"b":1}']),
        (pydantic.UUID4, [V4], ['"a"', V4.replace("-4", "-1")]),
        (pydantic.NaiveDatetime, ['"2024-02-29T23:00:00.5"'], ['"2023-02-29T23:00:00"', '"2024-01-01T00:00:00Z"']),
        (Decimal, ["1.5", '"-1.50"', '"3"'], ['"a"', '""']),
        (pydantic.condecimal(gt=0), ["1.5"], ['"-1"', "0"]),
        (pydantic.condecimal(decimal_places=0), ["15", '"15"'], ["1.5", '"1.5"']),
        (pydantic.condecimal(max_digits=3), ["999", "0.125", '"12.5"'], ["1000", "12.25", '"1.125"']),
        (pydantic.condecimal(max_digits=5, decimal_places=2), ["999.99", '"0.10"'], ["1000", "0.125", '"1000"']),
        (pydantic.condecimal(ge=0, decimal_places=2), ["19.99"], ["19.999", "-1"]),
    ],
)
def test_the_grammar_agrees_with_pydantics_validator_where_its_schema_does_not(annotation, valid, invalid):
    grammar, adapter = structout.compile(annotation), pydantic.TypeAdapter(annotation)
    for text in [*valid, *map(grammar.sample, range(10))]:
        assert grammar.matches(text)
        adapter.validate_json(text)
    for text in invalid:
        assert not grammar.matches(text)
        with pytest.raises(pydantic.ValidationError):
            adapter.validate_json(text)


def test_an_enum_or_a_literal_gives_a_choice_its_options():
    assert Choice(Colour) == Choice(Literal["red"]) == Choice(["red"])


def test_a_spec_remembers_its_type_but_pickles_without_it():
    class Local(pydantic.BaseModel):
        name: str

    spec = JsonSchema(Local, key_order="any")
    assert spec.python_type is copy.deepcopy(spec).python_type is Local
    assert JsonSchema(spec.text).python_type is None
    assert pickle.loads(pickle.dumps(spec)) == spec == JsonSchema(spec.text, key_order="any")


class Booking(pydantic.BaseModel):
    nights: int
    guest: Annotated[str, annotated_types.Predicate(str.istitle)] | None = pydantic.Field(alias="name")
    earlier: list["Booking"] = []
    _cost: int = 0

    @pydantic.field_validator("nights")
    @classmethod
    def is_even(cls, nights):
        return nights

    @pydantic.model_validator(mode="after")
    def fits(self):
        return self


@dataclass
class Trip:
    booking: Booking
    code: Annotated[int, pydantic.PlainValidator(int)]
    pet: Annotated[
        Annotated[Person, pydantic.Tag("a")] | Annotated[Open, pydantic.Tag("b")], pydantic.Discriminator(repr)
    ]

    def __post_init__(self):
        pass


def test_a_users_own_validators_are_listed_with_their_fields_and_raise_no_warning():
    with warnings.catch_warnings(action="error", category=UserWarning):
        grammar = structout.compile(Trip)
        assert structout.compile(Annotated[int, pydantic.PlainValidator(int)]).unenforced
    assert {(left.pointer, left.reason.removesuffix(" runs only in Python")) for left in grammar.unenforced} == {
        ("", "__post_init__"),
        ("/properties/code", "code: the validator int"),
        ("/properties/pet", "pet: the discriminator"),
        ("/$defs/Booking", "Booking: the validator fits"),
        ("/$defs/Booking/properties/nights", "nights: the validator is_even"),
        ("/$defs/Booking/properties/name", "name: a predicate"),
    }
    assert pickle.loads(pickle.dumps(grammar)).unenforced == grammar.unenforced


def test_a_tool_lists_what_its_arguments_leave_to_python():
    def book(booking: Booking):
        pass

    reasons = [left.reason for left in structout.compile(Tools([book])).unenforced]
    assert any("book" in reason and "nights: the validator is_even" in reason for reason in reasons)


@pytest.mark.parametrize(
    ("annotation", "keyword"),
    [
        (pydantic.Json[int], "type"),
        (type[int], "type"),
        (set[Person], "type"),
        (Literal[Colour.RED], "type"),
        (Annotated[str, pydantic.Field(ge="m")], "ge"),
        (pydantic.create_model("Hidden", a=(pydantic.json_schema.SkipJsonSchema[int], ...)), "required"),
    ],
)
def test_a_check_of_pydantics_that_most_answers_would_fail_is_listed_with_a_warning(annotation, keyword):
    with pytest.warns(UserWarning, match="at the root"):
        assert [left.keyword for left in structout.compile(annotation).unenforced] == [keyword]


@pytest.mark.parametrize("junk", [1, [1], [{}], [{"keyword": 1, "reason": "", "warns": True, "pointer": ""}]])
def test_a_schema_that_only_looks_like_a_types_lists_nothing(junk):
    assert structout.compile({"type": "null", "$leftToPython": junk}).unenforced == ()


def test_a_prompt_gets_the_pattern_as_it_was_written():
    word = Annotated[str, pydantic.Field(pattern=r"^\w+$"), pydantic.AfterValidator(str.title)]
    assert for_a_prompt(JsonSchema(tuple[word, pydantic.Base64Str]).schema)["prefixItems"] == [
        {"type": "string", "pattern": r"^\w+$"},
        {"type": "string", "format": "base64"},
    ]


def model(config=None, **fields):
    return pydantic.create_model("Model", __config__=config, **fields)


@pytest.mark.parametrize("alias", [{"alias": "x"}, {"validation_alias": pydantic.AliasChoices("x", "y")}])
def test_a_fields_other_keys_are_not_extras(alias):
    kept = model({"extra": "allow", "populate_by_name": True}, a=(int, pydantic.Field(0, **alias)))
    grammar = structout.compile(kept)
    assert [grammar.matches(text) for text in ('{"x":1,"z":"q"}', '{"a":"q"}')] == [True, False]
    assert grammar.matches('{"y":"q"}') == ("alias" in alias)


@pytest.mark.parametrize(
    ("kind", "field", "keywords"),
    [
        (set[pydantic.constr(to_lower=True)], pydantic.Field(min_length=2), ["minItems"]),
        (set[bool | int], pydantic.Field(min_length=2), ["minItems"]),
        (dict[float, int], pydantic.Field(min_length=2), ["minProperties"]),
        (set[str], pydantic.Field(min_length=2), []),
        (dict[str, int], pydantic.Field(min_length=2), []),
        (int, pydantic.Field(-1, gt=0, validate_default=True), ["default"]),
        (int, pydantic.Field(le=5, json_schema_extra={"maximum": 100}), ["type"]),
        (int, pydantic.Field(le=5, json_schema_extra={"unit": "kg"}), []),
    ],
)
def test_what_pydantic_may_still_reject_is_listed(kind, field, keywords):
    listed = structout.compile(model(a=(kind, field))).unenforced
    assert [(one.keyword, one.pointer.split("/")[2]) for one in listed] == [(keyword, "a") for keyword in keywords]
