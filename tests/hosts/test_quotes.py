import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import structout
from structout import GrammarError
from structout.hosts import Quote, generate, generate_batch, stream
from tests.support.pretrained import auto_tokenizer, recite, resuming, smollm_model, tiny_llama

SOURCE = 'Zoë said "go\\on"\nin New Jersey, at the Café.'


class Visit(BaseModel):
    who: Quote
    where: Quote | None = None
    when: Quote = "unknown"
    words: list[Annotated[Quote, Field(max_length=20)]] = []
    note: str | None = Field(None, max_length=3)


def wanting(text, output_type, **options):
    options = {"logits_processor": [resuming(text)], "details": True, "max_tokens": 90} | options
    return generate(tiny_llama(), auto_tokenizer(), "Hi", output_type, **options)


def test_a_quote_may_be_any_passage():
    visit = {"who": "Zoë", "where": "Jersey", "words": ['"go\\on"\nin', "é."]}
    text = json.dumps(visit, ensure_ascii=False)
    assert wanting("", Visit, source=SOURCE, logits_processor=[recite(text)]).value == Visit(**visit)


@pytest.mark.parametrize(
    ("member", "left"),
    [
        ('"where": "New York"', {"where": None}),
        ('"where": ""', {"where": None}),
        ('"when": "today"', {}),
        ('"words": ["Paris", "said", "Rome"]', {"words": ["said"]}),
    ],
)
def test_an_optional_quote_that_the_source_lacks_is_left_out(member, left):
    answer = wanting(f'{{"who": "said", {member}, "note": "ab"}}', Visit, source=SOURCE)
    assert json.loads(answer.text) == {"who": "said", **left, "note": "ab"}
    assert answer.value == Visit(who="said", **left, note="ab") and answer.confidence["/note"] > 0.99


@pytest.mark.parametrize("options", [{}, {"max_time": 600}], ids=["loop", "generate"])
def test_a_stream_never_shows_such_a_quote(options):
    script = resuming('{"who": "said", "where": "New York", "note": "ab", "words": ["at", "Rome", "the"]}')
    *parts, last = stream(
        tiny_llama(), auto_tokenizer(), "Hi", Visit, source=SOURCE, logits_processor=[script], **options
    )
    assert parts[-1] == {"who": "said", "note": "ab", "words": ["at"]} and not any("where" in part for part in parts)
    assert last == Visit(who="said", note="ab", words=["at", "the"])


def test_the_model_goes_on_from_the_text_that_it_wanted_and_not_from_the_masks():
    script = recite('{"who": "said", "where": "New York", "when": "at \\"noon\\"", "note": "ab"}')
    answer = wanting("", Visit, source=SOURCE, logits_processor=[script])
    assert (answer.text, answer.cut) == ('{"who": "said", "where": null, "note": "ab"}', None)


@pytest.mark.parametrize("max_tokens", [16, 20, 24, 28])
def test_a_dropped_quote_counts_against_the_budget(max_tokens):
    script = recite('{"who": "said", "where": "far away in New York", "words": ["at", "the", "in"]}')
    answer = wanting("", Visit, source=SOURCE, logits_processor=[script], max_tokens=max_tokens)
    assert answer.cut.has_value and answer.value.where is None


def test_a_quote_beside_a_literal():
    kind = Quote | Literal["unknown"] | None
    assert [wanting(f'"{text}"', kind, source=SOURCE).value for text in ("Rome", "unknown")] == [None, "unknown"]


def test_a_required_quote_and_a_plain_string_stay():
    answer = wanting('{"who": "Ada", "note": "elephants"}', Visit, source=SOURCE)
    assert answer.value.who in SOURCE and answer.confidence["/who"] < 0.01 and answer.value.note is not None


def test_the_real_model_quotes_each_prompts_own_source():
    class Trip(BaseModel):
        city: Quote

    sources = ["We flew to Oslo.", "Last week I was in Lima." + " Then nothing happened." * 5000]
    prompts = [f"Extract the city: {source[:30]}" for source in sources]
    assert generate_batch(smollm_model(), auto_tokenizer(), prompts, Trip, source=sources) == [
        Trip(city="Oslo"),
        Trip(city="Lima"),
    ]


def test_a_source_that_is_missing_or_of_no_use():
    with pytest.raises(GrammarError, match="source="):
        structout.compile(Visit)
    with pytest.raises(GrammarError, match="surrogate"):
        wanting('"Zoë"', Quote, source=SOURCE + "\ud800")
    assert wanting('["Rome"]', list[str], source=SOURCE).value == ["Rome"]
    assert wanting('"Rome"', Quote | None, source="").value is None
    with pytest.raises(ValueError, match="2 prompts and 1 sources"):
        generate_batch(tiny_llama(), auto_tokenizer(), ["a", "b"], Visit, source=[SOURCE])
