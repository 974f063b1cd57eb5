"""What a notebook has at hand in place of JSON text, and how it is told of a mistake."""

import dataclasses
import datetime
import traceback
from decimal import Decimal
from typing import Annotated, Literal

import numpy as np
import pydantic
import pytest

import structout
from structout import GrammarError, JsonSchema


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(pattern=r"^\w+$", alias="Name")
    age: int = pydantic.Field(le=np.int64(150))
    born: datetime.date | None = None


def test_a_value_is_judged_whatever_the_order_of_its_keys():
    grammar = structout.compile(JsonSchema(Person, max_whitespace=0))
    record = dataclasses.make_dataclass("Record", ["age", "Name"])
    assert grammar.matches({"age": np.int64(36), "Name": "Zoë"}) and grammar.matches(record(36, "Ada"))
    assert grammar.explain(Person(Name="Ada", age=36, born=datetime.date(1815, 12, 10)))
    assert not grammar.matches('{"age":36,"Name":"Ada"}') and not grammar.matches(None)
    explanation = grammar.explain({"age": 360, "Name": "Ada"})
    assert (explanation.pointer, explanation.expected) == ("/age", "an integer of at most 150")
    with pytest.raises(TypeError, match="type object is not JSON"):
        grammar.matches({"Name": object()})


class Payment(pydantic.BaseModel):
    amount: Decimal = pydantic.Field(le=5)
    pin: pydantic.SecretStr = pydantic.Field(max_length=4)
    count: int = pydantic.Field(validation_alias="n", serialization_alias="total")
    receipt: pydantic.Base64Str


def test_an_instance_is_judged_as_the_input_that_makes_it():
    grammar = structout.compile(dict[str, list[Payment]])
    payment = Payment(amount="1.50", pin="1234", n=2, receipt="aGk=")
    assert grammar.explain({"a": [payment]}).text == '{"a":[{"amount":1.5,"pin":"1234","n":2,"receipt":"aGk="}]}'
    assert grammar.matches({"a": [payment]})
    assert grammar.explain({"a": [payment.model_copy(update={"amount": Decimal(6)})]}).pointer == "/a/0/amount"


def test_a_whole_float_is_an_integer():
    grammar = structout.compile(list[int])  # A column of integers that has a gap is one of floats.
    assert grammar.matches(np.array([1.0, 2.0])) and not grammar.matches([1.5])


def test_a_literal_may_list_numpys_numbers():
    assert JsonSchema(Literal[tuple(np.arange(2))]).schema["enum"] == [0, 1]


def test_a_pattern_is_shown_as_its_author_wrote_it():
    assert structout.compile(Person).explain({"Name": "A b"}).expected == r"a string that matches ^\w+$"
    keyed = structout.compile(dict[Annotated[str, pydantic.Field(pattern=r"^\w+$")], int])
    assert keyed.explain({"a b": 1}).expected.endswith(r"matches ^\w+$")


def test_numpys_numbers_are_numbers():
    given = {"minimum": np.int64(1), "multipleOf": np.float32(0.1), "enum": np.arange(3), "uniqueItems": np.True_}
    assert JsonSchema(given) == JsonSchema({"minimum": 1, "multipleOf": 0.1, "enum": [0, 1, 2], "uniqueItems": True})
    bounded = JsonSchema(Annotated[float, pydantic.Field(ge=np.float32(0.1))], max_whitespace=np.int64(2))
    assert (bounded.schema["minimum"], bounded.max_whitespace) == (0.1, 2)
    with pytest.raises(GrammarError, match=r"nan is not JSON \(at /enum/0\)"):
        JsonSchema({"enum": np.array([np.nan], np.float32)})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("field", ["name", "age", "text", "title", "type"])
def test_fields_without_properties_get_that_advice(field):
    with pytest.raises((GrammarError, UserWarning), match='fields go under "properties"'):
        structout.compile({field: {"type": "string"}})


def test_an_error_is_a_few_lines():
    with pytest.raises(GrammarError) as caught:
        structout.compile(dataclasses.make_dataclass("Record", [("lock", np.random.Generator)]))
    assert len("".join(traceback.format_exception(caught.value)).splitlines()) < 10
    with pytest.raises(GrammarError) as caught:
        JsonSchema({"items": {"items": {"enum": {1}}}})
    frame, message = caught.value._render_traceback_()  # IPython's hook
    assert "JsonSchema(" in frame and message.endswith("(at /items/items/enum)")
