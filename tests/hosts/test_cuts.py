"""An answer is an error when, and only when, the model was kept from writing what it meant."""

import pickle
import re
import warnings

import pydantic
import pytest
import torch

import structout
from structout import Regex, Tools
from structout.hosts import BudgetWarning, IncompleteAnswerError, generate, generate_batch, stream
from tests.support.pretrained import auto_tokenizer, recite, smollm_model, tiny_bart, tiny_gpt2, tiny_llama
from tests.support.tokenizers import GPT2, smollm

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

    def ask(max_tokens, **options):
        return generate(smollm_model(), auto_tokenizer(), prompt, Invoice, max_tokens=max_tokens, **options)

    assert ask(24) == Invoice(amount=1250000)
    with pytest.raises(IncompleteAnswerError, match=r"within 10 tokens.*raise max_tokens") as raised:
        ask(10)
    with pytest.warns(BudgetWarning, match="within 10 tokens") as caught:
        assert ask(10, allow_cut=True) == raised.value.value != Invoice(amount=1250000)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"num_beams": 3}, {"assistant_model": "twin"}], ids=str)
@pytest.mark.parametrize("max_tokens", [4, 7, 8, 9, 30])
def test_it_warns_exactly_if_the_answer_did_not_fit(max_tokens, options):
    options = options | ({"assistant_model": tiny_llama(seed=1)} if "assistant_model" in options else {})
    script, fits = recite("1250000"), max_tokens >= 8
    answer, caught = warned(
        lambda: generate(
            tiny_llama(),
            auto_tokenizer(),
            "Hi",
            NUMBER,
            max_tokens=max_tokens,
            allow_cut=True,
            logits_processor=[script],
            **options,
        )
    )
    assert (answer == "1250000", len(caught)) == (fits, 0 if fits else 1)
    _, caught = warned(lambda: through_the_processor(NUMBER, recite("1250000"), max_tokens, **options))
    assert len(caught) == (0 if fits else 1)


@pytest.mark.parametrize("spec", [Invoice, list[bool], re.compile("[a-z]{1,9}( [a-z]{1,9}){0,3}")], ids=str)
def test_silence_means_that_the_budget_changed_nothing(spec):
    def ask(max_tokens):
        return generate(tiny_llama(), auto_tokenizer(), "Hi", spec, max_tokens=max_tokens, allow_cut=True)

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

    options = {"max_tokens": 4, "num_beams": 2, "logits_processor": [wanting_ones], "allow_cut": True}
    with pytest.warns(BudgetWarning):
        assert generate(tiny_llama(), auto_tokenizer(), "Hi", NUMBER, **options) == "2"


def test_a_model_that_is_made_to_stop_at_its_limit():
    def disliking_the_stop(_, scores):
        return scores.index_add(1, torch.tensor([2]), torch.full((1, 1), -1e3))

    assert tiny_bart().generation_config.forced_eos_token_id == 2
    with pytest.raises(IncompleteAnswerError):
        generate(tiny_bart(), auto_tokenizer(), "Hi", NUMBER, max_tokens=3, logits_processor=[disliking_the_stop])


def test_the_row_is_named():
    with pytest.warns(BudgetWarning, match="row 1.*'1250'") as caught:
        through_the_processor(NUMBER, recite("12", "1250000"), 5, prompts=[[5], [6]])
    assert [pickle.loads(pickle.dumps(warning.message)).row for warning in caught] == [1]

    def batch(allow_cut=True):
        options = {
            "allow_cut": allow_cut,
            "max_tokens": 5,
            "logits_processor": [recite("1250000", "12")],
            "progress": False,
        }
        return generate_batch(tiny_llama(), auto_tokenizer(), ["Hi", "A longer prompt"], NUMBER, **options)

    results, caught = warned(batch)
    assert (results, [(one.message.row, one.filename) for one in caught]) == (["12", "1250"], [(1, __file__)])
    assert [type(result) for result in batch()] == [str, BudgetWarning]  # where warnings are errors
    assert [type(result) for result in batch(allow_cut=False)] == [str, IncompleteAnswerError]


def test_a_stream_warns_too():
    options = {"max_tokens": 3, "allow_cut": True, "logits_processor": [recite("1250000")]}
    with pytest.warns(BudgetWarning) as caught:
        assert list(stream(tiny_llama(), auto_tokenizer(), "Hi", NUMBER, **options))[-1] == "12"
    assert [warning.filename for warning in caught] == [__file__]


def test_the_end_of_the_context_is_a_budget():
    with pytest.raises(IncompleteAnswerError, match="context"):
        generate(tiny_llama(), auto_tokenizer(), "a " * 980, NUMBER, logits_processor=[recite("1" * 50)])


def cut_of(text, spec, **options):
    return generate(
        tiny_llama(),
        auto_tokenizer(),
        "Hi",
        spec,
        logits_processor=[recite(text)],
        details=True,
        max_tokens=60,
        **options,
    ).cut


@pytest.mark.parametrize(("options", "value"), [({"max_time": 1e-9}, 1), ({"stop_strings": ["25"]}, 125)], ids=str)
def test_a_stopping_criterion_cuts_even_a_valid_text(options, value):
    cut = cut_of("1250000", int, **options)
    assert (cut.value, cut.pointer) == (value, "")


def test_a_stop_string_at_the_very_end_cuts_nothing():
    assert cut_of('{"amount": 5}', Invoice, stop_strings=["}"]) is None


def test_a_stop_string_cuts_one_row_of_a_batch():
    options = {"logits_processor": [recite("1250000", "13333")], "stop_strings": ["25"]}
    cut, whole = generate_batch(tiny_llama(), auto_tokenizer(), ["Hi", "No"], int, **options)
    assert (type(cut), cut.value, whole) == (IncompleteAnswerError, 125, 13333)


def up_to(maximum):
    return {"properties": {"a": {"items": {"type": "number", "maximum": maximum}}}}


@pytest.mark.parametrize("options", [{}, {"max_time": 600}], ids=["loop", "generate"])
def test_a_digit_that_a_bound_refuses(options):
    assert cut_of('{"a": [7, 250]}', up_to(100), **options).pointer == "/a/1"
    assert cut_of('{"a": [7, 25]}', up_to(100), **options) is None
    assert cut_of("1" * 40, int, **options).pointer == ""
    assert cut_of("0.1234", {"multipleOf": 0.01, "type": "number"}, **options) is None
    assert cut_of('"1234"', {"type": "string", "maxLength": 2}, **options) is None


def test_a_bound_cuts_a_tools_argument():
    tools = Tools([{"name": "go", "parameters": up_to(100)}])
    assert "more digits" in cut_of('<tool_call>\n{"name": "go", "arguments": {"a": [250]}}', tools).reason


def test_a_whole_number_in_one_token():
    tokenizer = auto_tokenizer(GPT2)

    def wanting(ids, scores):
        wanted = tokenizer.encode(" 250 25") if ids.shape[1] == 1 else [tokenizer.eos_token_id, 0]
        return torch.zeros_like(scores).index_add(1, torch.tensor(wanted), torch.tensor([[50.0, 40.0]]))

    with pytest.raises(IncompleteAnswerError, match="more digits") as raised:
        generate(tiny_gpt2(), tokenizer, "Hi", {"type": "integer", "maximum": 100}, logits_processor=[wanting])
    assert raised.value.value == 25
