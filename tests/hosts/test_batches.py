import re
from typing import Literal

import pydantic
import pytest
import torch

from structout import Choice, GrammarError, LimitError, StructoutError, Tools
from structout.hosts import generate, generate_batch
from tests.support.pretrained import (
    auto_tokenizer,
    counting_passes,
    smollm_model,
    tiny_bart,
    tiny_gpt2,
    tiny_llama,
    tiny_t5,
)
from tests.support.tokenizers import GPT2, T5

pytestmark = pytest.mark.filterwarnings("ignore::structout.hosts.BudgetWarning")

LETTERS = re.compile("[a-z]{12}")
PROMPTS = ["Hi", "A rather longer prompt than the others", "No, not that"]


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome", "Tokyo"]


class Refused(pydantic.BaseModel):
    on: bool

    @pydantic.field_validator("on")
    @classmethod
    def never(cls, value):
        raise ValueError("never")


def batch(prompts, types, **options):
    return generate_batch(
        tiny_llama(), auto_tokenizer(), prompts, types, **{"max_tokens": 16, "allow_cut": True} | options
    )


def test_the_real_model_answers_each_chat():
    chats = [[{"role": "user", "content": f"What is the capital of {land}?"}] for land in ("Japan", "modern France")]
    results = generate_batch(smollm_model(), auto_tokenizer(), chats, [Choice(["Paris", "Tokyo"]), Capital])
    assert results == ["Tokyo", Capital(city="Paris")]


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize(("model", "repo"), [(tiny_llama, None), (tiny_gpt2, GPT2), (tiny_t5, T5), (tiny_bart, None)])
def test_each_row_is_what_it_would_be_alone(model, repo, beams):
    model, tokenizer = model(), auto_tokenizer(repo) if repo else auto_tokenizer()
    types = [LETTERS, re.compile(r"\d{5}"), LETTERS]
    options = {"max_tokens": 16, "allow_cut": True, "num_beams": beams}
    alone = [generate(model, tokenizer, *pair, **options) for pair in zip(PROMPTS, types, strict=True)]
    assert generate_batch(model, tokenizer, PROMPTS, types, **options) == alone


def test_prompts_are_batched_by_length_and_come_back_in_order():
    with counting_passes(tiny_llama()) as passes:
        results = batch(iter(PROMPTS * 2), LETTERS, batch_size=4, drafts=False)
    assert results[:3] == results[3:] and len(set(results)) == 3
    assert [auto_tokenizer().decode(row)[:2] for row in passes[1]] == ["A ", "A ", "No", "No"]
    assert sum("SmolLM" in auto_tokenizer().decode(row) for rows in passes for row in rows) == 1


def test_the_prompts_of_one_type_share_a_batch_and_the_reading_of_its_schema():
    with counting_passes(tiny_llama()) as passes:
        batch(["a", "b", "a " * 30, "b " * 30], [Capital, list[Capital]] * 2, batch_size=2, drafts=False)
    assert sum("Tokyo" in auto_tokenizer().decode(row) for rows in passes for row in rows if len(row) > 9) == 2


def test_a_batch_of_replies_with_tools():
    tools = Tools([{"name": "go"}], format="hermes")
    assert [type(result) for result in batch(["Hi", "No"], tools, batch_size=2)] == [type(tools.parse(""))] * 2


def test_a_long_prompt_does_not_take_the_context_of_a_short_one():
    results = generate_batch(tiny_gpt2(), auto_tokenizer(GPT2), ["a " * 26, "Hi"], [bool, re.compile("(1 ){10}")])
    assert isinstance(results[0], bool) and results[1] == "1 " * 10


def test_a_failed_row_does_not_lose_the_others(caplog):
    kinds = [bool, Refused, bool, {"type": "integr"}, bool, bool]
    results = batch(["Hi", "Hi", "a " * 1100, "Hi", None, "Hi"], kinds, max_whitespace=0)
    assert [*map(type, results)] == [bool, pydantic.ValidationError, LimitError, GrammarError, TypeError, bool]
    assert "4 of 6 prompts failed" in caplog.text


def test_a_row_whose_logits_are_nan_is_stopped_alone():
    def damage(_, scores):
        return scores.index_fill(0, torch.tensor([0]), torch.nan)

    results = batch(PROMPTS, LETTERS, logits_processor=[damage])
    assert isinstance(failure := results.pop(1), StructoutError) and "NaN" in str(failure)
    assert results == batch(PROMPTS[::2], LETTERS)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_batch_that_does_not_fit_in_memory_is_split(beams):
    expected, (large,) = batch(PROMPTS, LETTERS, num_beams=beams), auto_tokenizer().encode(" rather")

    def cramped(_, ids):
        if len(ids[0]) > beams or (ids[0] == large).any():
            raise torch.OutOfMemoryError("out of memory")

    with tiny_llama().get_input_embeddings().register_forward_pre_hook(cramped):
        first, failed, last = batch(PROMPTS, LETTERS, num_beams=beams)
    assert [first, last] == expected[::2] and isinstance(failed, torch.OutOfMemoryError)


def test_progress(capsys):
    batch(PROMPTS, bool, progress=False)
    assert capsys.readouterr().err == ""
    batch(PROMPTS, bool)
    assert "3/3" in capsys.readouterr().err


def test_no_prompts():
    assert batch([], bool) == batch([], []) == []


@pytest.mark.parametrize(
    ("prompts", "types", "options", "error", "cause"),
    [
        ("Hi", bool, {}, TypeError, "a list of prompts"),
        ([{"role": "user", "content": "Hi"}], bool, {}, TypeError, "a list of prompts"),
        (PROMPTS, [bool], {}, ValueError, "3 prompts and 1 output types"),
        (PROMPTS, {"type": "integr"}, {}, GrammarError, "integr"),
        (PROMPTS, bool, {"batch_size": 0}, ValueError, "batch_size"),
        (PROMPTS, [bool] * 3, {"key_order": "some"}, GrammarError, "key_order"),
        (PROMPTS, bool, {"temprature": 1}, ValueError, "temprature"),
    ],
)
def test_a_mistake_in_the_call_is_raised(prompts, types, options, error, cause):
    with pytest.raises(error, match=cause):
        batch(prompts, types, **options)


@pytest.mark.parametrize("prompts", [PROMPTS, [[{"role": "user", "content": "Hi"}]] * 2], ids=["texts", "chats"])
def test_generate_says_that_it_was_given_a_batch(prompts):
    with pytest.raises(TypeError, match="generate_batch"):
        generate(tiny_llama(), auto_tokenizer(), prompts, bool)
