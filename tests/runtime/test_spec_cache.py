"""What has been read of a caller's spec is kept within a bound, and for no longer than it stays true."""

import json
import time
from datetime import date

import pydantic
import pytest

from structout import JsonSchema, Regex, StructuralTag, StructuredOutputManager, Tools
from structout.python_types import temporal
from structout.specs import recent
from structout.tokenizer import byte_tokenizer

SOON = date.fromordinal(date.today().toordinal() + 2).isoformat()


class Booking(pydantic.BaseModel):
    day: pydantic.FutureDate


def book(day: pydantic.FutureDate):
    pass


@pytest.fixture
def manager():
    with StructuredOutputManager(byte_tokenizer()) as manager:
        yield manager


def let_a_month_pass(monkeypatch):
    class Later(date):
        @classmethod
        def today(cls):
            return date.fromordinal(date.today().toordinal() + 30)

    now = time.time() + 30 * 86400
    monkeypatch.setattr(temporal, "date", Later)
    monkeypatch.setattr(time, "time", lambda: now)


BOOKING = json.dumps({"day": SOON})
CALL = '<tool_call>\n{"name": "%s", "arguments": %s}\n</tool_call>'
SPECS = {
    "a type": (lambda: pydantic.FutureDate, f'"{SOON}"'),
    "a list of it": (lambda: list[pydantic.FutureDate], f'["{SOON}"]'),
    "a model": (lambda: Booking, BOOKING),
    "a model with options": (lambda: JsonSchema(Booking, max_whitespace=1), BOOKING),
    "a function as a tool": (lambda: Tools([book], choice="required"), CALL % ("book", BOOKING)),
    "a model as a tool": (lambda: Tools([Booking], choice="required"), CALL % ("Booking", BOOKING)),
    "a response": (lambda: Tools([book], response=Booking), BOOKING),
}


@pytest.mark.parametrize("is_kept", [False, True], ids=["made again", "kept"])
@pytest.mark.parametrize("name", SPECS)
def test_a_future_date_is_refused_once_it_is_past(manager, monkeypatch, name, is_kept):
    make, text = SPECS[name]
    first = make()
    assert manager.grammar_init(first).result().accept(text.encode())
    let_a_month_pass(monkeypatch)
    matcher = manager.grammar_init(first if is_kept else make()).result()
    assert not matcher.accept(text.encode())
    assert matcher.accept(text.replace(SOON, "2999-01-01").encode())


def test_a_spec_in_use_outlasts_a_stream_of_others_within_the_bound(manager, monkeypatch):
    monkeypatch.setattr(recent, "_CAPACITY", 100_000)
    monkeypatch.setattr(time, "time", lambda: 0.0)
    text = JsonSchema({"const": "in use"}).text
    for serial in range(300):
        JsonSchema({"const": f"{serial:1000}"})
        StructuralTag({"type": "const_string", "value": f"{serial:1000}"})
        assert JsonSchema({"const": "in use"}).text is text
    manager.grammar_init(Regex("a")).result()
    assert 50_000 < manager.stats()["spec_cache_bytes"] <= 100_000
    manager.close()
    assert manager.stats()["spec_cache_bytes"] == 0
