"""What `details=True` gives."""

import json
import pickle
from typing import Literal

import pytest
import torch
from pydantic import BaseModel, Field, ValidationError, field_validator

from structout import Choice
from structout.hosts import Answer, generate, generate_batch
from structout.hosts.fields import fields_of
from tests.support.pretrained import auto_tokenizer, counting_passes, resuming, tiny_llama
from tests.support.tokenizers import smollm


class Place(BaseModel):
    city: str = Field(max_length=8)
    kind: Literal["town", "port"]
    sizes: list[int]


def wanting(text, output_type, **options):
    options = {"logits_processor": [resuming(text)], "details": True, "max_tokens": 90} | options
    return generate(tiny_llama(), auto_tokenizer(), "Hi", output_type, **options)


def test_the_fields_of_a_text():
    text = '{"é/": [1, {"b": "x,]"}, []], "c": null}'
    found = [(field.pointer, text.encode()[field.start : field.end], field.is_leaf) for field in fields_of(text)]
    assert found[:-1] == [
        ("/é~1/0", b"1", True),
        ("/é~1/1/b", b'"x,]"', True),
        ("/é~1/1", b'{"b": "x,]"}', False),
        ("/é~1/2", b"[]", True),
        ("/é~1", b'[1, {"b": "x,]"}, []]', False),
        ("/c", b"null", True),
    ]


@pytest.mark.parametrize("options", [{}, {"max_time": 600}], ids=["loop", "generate"])
def test_a_value_that_the_mask_forced_or_cut_scores_low(options):
    meant = wanting('{"city": "Rome", "kind": "town", "sizes": [1, 25]}', Place, **options)
    assert meant.confidence == pytest.approx(dict.fromkeys(["/city", "/kind", "/sizes/0", "/sizes/1", "/sizes"], 1))
    forced = wanting('{"city": "San Francisco", "kind": "city", "sizes": [1]}', Place, **options).confidence
    assert forced["/city"] < 0.01 and forced["/kind"] < 0.01 and forced["/sizes"] > 0.99


def test_a_value_that_ends_otherwise_than_the_model_would_have_is_still_its_own():
    schema = {"properties": {"a": {"type": "string"}}, "additionalProperties": False}
    assert wanting('{"a": "Rome", "b": 1}', schema).confidence == pytest.approx({"/a": 1})


def test_the_confidence_is_the_models_probability():
    def undecided(ids, scores):
        scores = torch.full_like(scores, -50.0)
        wanted = (
            {2: 1.0}
            if smollm().decode(ids[0, -1:]).isdigit()
            else dict(zip(smollm().encode("78x"), (0.3, 0.2, 0.5), strict=True))
        )
        scores[0, list(wanted)] = torch.tensor(list(wanted.values())).log()
        return scores

    for spec in int, Choice(["7", "8"]):
        assert wanting("", spec, logits_processor=[undecided]).confidence == pytest.approx({"": 0.3})


def test_the_spellings_of_a_value_count_together():
    def undecided(ids, scores):
        odds = {'"': 1.0}
        if smollm().decode(ids[0, -1:]) == '"':
            odds = {"city": 0.4, "City": 0.2, " city": 0.1, "c": 0.05, "town": 0.25}
        scores = torch.full_like(scores, -50.0)
        scores[0, [smollm().encode_fragment(text)[0] for text in odds]] = torch.tensor(list(odds.values())).log()
        return scores

    answer = wanting("", Literal["city", "town"], logits_processor=[undecided])
    assert (answer.value, answer.confidence) == ("city", pytest.approx({"": 0.7}))


def test_details_cost_no_pass_and_change_no_value():
    def ask(**options):
        with counting_passes(tiny_llama()) as passes:
            return generate_batch(
                tiny_llama(), auto_tokenizer(), ["Hi", "No"], tuple[bool, bool], drafts=False, **options
            ), passes

    (answers, passes), (values, plain) = ask(details=True), ask()
    assert [answer.value for answer in answers] == values and passes == plain
    assert all(json.loads(answer.text) == list(answer.value) and answer.cut is None for answer in answers)


def test_a_cut_answer_is_marked():
    answer = pickle.loads(pickle.dumps(wanting("[1250000]", list[int], max_tokens=6)))
    assert (answer.value, answer.cut.pointer) == ([125], "/0") and answer.confidence["/0"] < 0.01
    assert wanting('{"city": "Rome"', Place, stop_strings=["Rome"]).value is None


def test_a_notebook_shows_text_as_text():
    html = Answer(None, '{"<b>": ["<script>"]}', "<i>", {"/<b>/0": 0.25, "/<b>": 0.25})._repr_html_()
    assert "&lt;script&gt;" in html and "25%" in html and not any(tag in html for tag in ("<b>", "<i>", "<script"))


def test_a_validators_error_carries_the_text():
    class Even(BaseModel):
        number: int

        @field_validator("number")
        @classmethod
        def never(cls, value):
            raise ValueError("it is odd")

    with pytest.raises(ValidationError, match="it is odd") as raised:
        wanting('{"number": 7}', Even)
    assert raised.value.text == '{"number": 7}'
