"""`BudgetWarning` comes when, and only when, the budget has changed what the model writes."""

import pickle
import re
import warnings

import pydantic
import pytest
import torch

import structout
from structout import Regex
from structout.hosts import BudgetWarning, generate, generate_batch, stream
from tests.support.pretrained import auto_tokenizer, recite, smollm_model, tiny_bart, tiny_llama
from tests.support.tokenizers import smollm

pytestmark = pytest.mark.filterwarnings("error::structout.hosts.BudgetWarning")

NUMBER = Regex(r"\d+")


class Invoice(pydantic.BaseModel):
    amount: int


def warned(ask):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = ask()
    return result, [warning for warning in caught if warning.category is BudgetWarning]


def through_the_processor(spec, script, max_tokens, prompts=([5],), **options):
    processors = [script, structout.compile(spec, smollm()).logits_processor(max_tokens=max_tokens)]
    return tiny_llama().generate(
        torch.tensor(prompts), logits_processor=processors, max_new_tokens=max_tokens, **options
    )


def test_the_real_model_loses_digits_and_is_told():
    prompt = 'The invoice is for 1250000 dollars. Give its amount as JSON: {"amount": ...}'

    def ask(max_tokens):
        return generate(smollm_model(), auto_tokenizer(), prompt, Invoice, max_tokens=max_tokens)

    assert ask(24) == Invoice(amount=1250000)
    with pytest.warns(BudgetWarning, match="within 10 tokens") as caught:
        assert ask(10).amount != 1250000
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"num_beams": 3}, {"assistant_model": "twin"}], ids=str)
@pytest.mark.parametrize("max_tokens", [4, 7, 8, 9, 30])
def test_it_warns_exactly_if_the_answer_did_not_fit(max_tokens, options):
    options = options | ({"assistant_model": tiny_llama(seed=1)} if "assistant_model" in options else {})
    script, fits = recite("1250000"), max_tokens >= 8
    answer, caught = warned(
        lambda: generate(
            tiny_llama(), auto_tokenizer(), "Hi", NUMBER, max_tokens=max_tokens, logits_processor=[script], **options
        )
    )
    assert (answer == "1250000", len(caught)) == (fits, 0 if fits else 1)
    _, caught = warned(lambda: through_the_processor(NUMBER, recite("1250000"), max_tokens, **options))
    assert len(caught) == (0 if fits else 1)


@pytest.mark.parametrize("spec", [Invoice, list[bool], re.compile("[a-z]{1,9}( [a-z]{1,9}){0,3}")], ids=str)
def test_silence_means_that_the_budget_changed_nothing(spec):
    def ask(max_tokens):
        return generate(tiny_llama(), auto_tokenizer(), "Hi", spec, max_tokens=max_tokens)

    free, _ = warned(lambda: ask(40))
    for max_tokens in range(8, 40, 5):
        answer, caught = warned(lambda: ask(max_tokens))  # noqa: B023
        assert caught or answer == free


def test_a_sampling_model_is_overridden_where_it_loses_most_of_its_probability():
    def undecided(_, scores):
        scores = torch.full_like(scores, -50.0)
        scores[:, smollm().encode("0123456789")] = 0.0
        scores[:, 2] = 0.5
        return scores

    through_the_processor(NUMBER, undecided, 2)
    with pytest.warns(BudgetWarning):
        through_the_processor(NUMBER, undecided, 2, do_sample=True)


def test_a_beam_that_wins_because_the_best_was_overridden():
    one, two = smollm().encode("12")

    def wanting_ones(input_ids, scores):
        scores = torch.full_like(scores, -50.0)
        started = torch.isin(input_ids[:, -1], torch.tensor([one, two]))
        scores[~started, one], scores[~started, two] = -0.1, -3.0
        scores[input_ids[:, -1] == one, one] = scores[input_ids[:, -1] == two, 2] = 0.0
        return scores

    options = {"max_tokens": 4, "num_beams": 2, "logits_processor": [wanting_ones]}
    with pytest.warns(BudgetWarning, match="after '111'"):
        assert generate(tiny_llama(), auto_tokenizer(), "Hi", NUMBER, **options) == "2"


def test_a_model_that_is_made_to_stop_at_its_limit():
    def disliking_the_stop(_, scores):
        return scores.index_add(1, torch.tensor([2]), torch.full((1, 1), -1e3))

    assert tiny_bart().generation_config.forced_eos_token_id == 2
    with pytest.warns(BudgetWarning):
        generate(tiny_bart(), auto_tokenizer(), "Hi", NUMBER, max_tokens=3, logits_processor=[disliking_the_stop])


def test_the_row_is_named():
    with pytest.warns(BudgetWarning, match="row 1.*'1250'") as caught:
        through_the_processor(NUMBER, recite("12", "1250000"), 5, prompts=[[5], [6]])
    assert [pickle.loads(pickle.dumps(warning.message)).row for warning in caught] == [1]

    def batch():
        options = {"max_tokens": 5, "logits_processor": [recite("1250000", "12")], "progress": False}
        return generate_batch(tiny_llama(), auto_tokenizer(), ["Hi", "A longer prompt"], NUMBER, **options)

    results, caught = warned(batch)
    assert (results, [(one.message.row, one.filename) for one in caught]) == (["12", "1250"], [(1, __file__)])
    assert [type(result) for result in batch()] == [str, BudgetWarning]  # where warnings are errors


def test_a_stream_warns_too():
    options = {"max_tokens": 3, "logits_processor": [recite("1250000")]}
    with pytest.warns(BudgetWarning) as caught:
        assert list(stream(tiny_llama(), auto_tokenizer(), "Hi", NUMBER, **options))[-1] == "12"
    assert [warning.filename for warning in caught] == [__file__]


def test_the_end_of_the_context_is_a_budget():
    with pytest.warns(BudgetWarning):
        generate(tiny_llama(), auto_tokenizer(), "a " * 980, NUMBER, logits_processor=[recite("1" * 50)])
