import copy
from enum import Enum
from typing import Literal

import pytest
import torch

from structout import Choice, GrammarError, LimitError, StructoutError
from structout.hosts import classify
from tests.support.pretrained import (
    auto_tokenizer,
    counting_passes,
    smollm_model,
    tiny_bart,
    tiny_llama,
    tiny_mamba,
    tiny_sliding,
    tiny_t5,
)
from tests.support.tokenizers import T5, smollm

CHOICES = ["yes", "yes and no", "yes and yes", "no", "", *(f"class {number}" for number in range(20))]


class Mood(Enum):
    GLAD = "glad"
    SAD = "sad"


def ask(choices, prompt="Hi"):
    return classify(tiny_llama(), auto_tokenizer(), prompt, choices)


def chat_ids(prompt):
    chat = [{"role": "user", "content": prompt}]
    return auto_tokenizer().apply_chat_template(chat, add_generation_prompt=True, return_dict=False)


def score(model, prompt, answer, stops, opening=None):
    """One pass over the whole text, with no cache."""
    before = opening or prompt
    inputs = {"decoder_input_ids" if opening else "input_ids": torch.tensor([before + answer])}
    with torch.no_grad():
        logits = model(**{"input_ids": torch.tensor([prompt])} | inputs).logits[0, len(before) - 1 :].log_softmax(-1)
    return logits[range(len(answer)), answer].sum() + logits[-1, stops].logsumexp(0)


def check(found, texts, scores):
    assert sum(found.values()) == pytest.approx(1) and list(found.values()) == sorted(found.values(), reverse=True)
    assert torch.tensor([found[text] for text in texts], dtype=torch.double).log().tolist() == pytest.approx(
        torch.stack(scores).log_softmax(0).tolist(), abs=2e-3
    )


def tiny_llama_eager():
    model = copy.deepcopy(tiny_llama())
    model.set_attn_implementation("eager")
    return model


def test_the_real_model_is_not_misled_by_a_choice_that_starts_another():
    prompt = "Repeat these words and nothing else: New York City"
    found = classify(smollm_model(), auto_tokenizer(), prompt, ["Paris", "New", "New York City"])
    assert next(iter(found)) == "New York City"
    assert found["New York City"] > 0.5


@pytest.mark.parametrize("model", [tiny_llama, tiny_llama_eager, tiny_sliding, tiny_mamba, tiny_bart])
def test_the_probabilities_are_those_of_whole_answers(model):
    model = model()
    opening = [2, 1] if model.config.is_encoder_decoder else None
    stops = sorted(smollm().stop_tokens)
    scores = [score(model, chat_ids("Hi"), auto_tokenizer().encode(text), stops, opening) for text in CHOICES]
    check(classify(model, auto_tokenizer(), "Hi", CHOICES), CHOICES, scores)


def test_a_sentencepiece_answer_may_open_with_a_space():
    tokenizer = auto_tokenizer(T5)
    spellings = [(["▁the"], ["the"]), (["▁a"] if "▁a" in tokenizer.get_vocab() else ["▁", "a"], ["a"])]
    ids = [map(tokenizer.convert_tokens_to_ids, ways) for ways in spellings]
    scores = [torch.stack([score(tiny_t5(), tokenizer.encode("Hi"), way, [1], [0]) for way in ways]) for ways in ids]
    check(classify(tiny_t5(), tokenizer, "Hi", ["the", "a"]), ["the", "a"], [ways.logsumexp(0) for ways in scores])


def test_a_batch_reads_each_shared_start_once():
    prompts, choices = (
        ["Hi there", [{"role": "user", "content": "Hi you"}]],
        [f"class {number}" for number in range(300)],
    )
    with counting_passes(tiny_llama()) as passes:
        found = ask(choices, prompts)
    assert found == [pytest.approx(ask(choices, prompt), rel=1e-3) for prompt in prompts]
    assert len(passes) == 6 and sum(len(rows[0]) for rows in passes) < len(chat_ids("Hi")) + 2 * 320
    assert ask(choices, []) == []


def test_all_that_stands_for_choices():
    expected = ask(["glad", "sad"])
    for choices in Literal["glad", "sad"], Choice(["glad", "sad"]), iter(["glad", "sad", "glad"]), {"sad", "glad"}:
        assert ask(choices) == expected
    assert ask(Mood) == {Mood.GLAD: expected["glad"], Mood.SAD: expected["sad"]}
    assert ask(["glad"]) == {"glad": 1.0}


def test_a_choice_is_text_even_if_it_names_a_special_token():
    texts = ["a", "<|im_end|>"]
    stops = sorted(smollm().stop_tokens)
    check(
        ask(texts),
        texts,
        [score(tiny_llama(), chat_ids("Hi"), smollm().encode_fragment(text), stops) for text in texts],
    )


@pytest.mark.parametrize(
    ("choices", "prompt", "error", "cause"),
    [
        ([], "Hi", GrammarError, "at least one"),
        ("yes", "Hi", GrammarError, "a list of strings"),
        ([1, 2], "Hi", GrammarError, "must be a string"),
        (["a"], [None], TypeError, "a prompt is"),
        (["a"], "a " * 1100, LimitError, "too long"),
        (["1" * 50], "a " * 980, LimitError, "a choice takes 50 tokens"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes(choices, prompt, error, cause):
    with pytest.raises(error, match=cause):
        ask(choices, prompt)


def test_nan_weights():
    model = copy.deepcopy(tiny_llama())
    model.model.norm.weight.data.fill_(torch.nan)
    with pytest.raises(StructoutError, match="NaN"):
        classify(model, auto_tokenizer(), "Hi", Mood)
