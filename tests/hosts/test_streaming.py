import json
import threading
from itertools import pairwise

import pydantic
import pytest

from structout import GrammarError, Reasoning, Regex
from structout.hosts import generate, stream
from structout.hosts.values import NOTHING_YET, partial_json
from tests.support.pretrained import auto_tokenizer, recite, smollm_model, tiny_bart, tiny_llama

LETTERS = Regex("[a-z]{20}")


class Person(pydantic.BaseModel):
    name: str
    birth_year: int


def streamed(output_type, text, **options):
    return list(stream(tiny_llama(), auto_tokenizer(), "Hi", output_type, logits_processor=[recite(text)], **options))


def grows(part, whole):
    if isinstance(part, dict):
        return all(key in whole and grows(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) <= len(whole) and all(map(grows, part, whole))
    return whole.startswith(part) if isinstance(part, str) else part == whole


def test_the_real_model():
    prompt = "Extract the name and the birth year as JSON: Ada Lovelace was born in 1815."
    *partials, last = stream(smollm_model(), auto_tokenizer(), prompt, Person, max_tokens=40)
    assert (last, partials[0]) == (Person(name="Ada Lovelace", birth_year=1815), {})
    assert {"name": "Ada"} in partials
    assert all(before != after and grows(before, after) for before, after in pairwise([*partials[:-1], dict(last)]))


@pytest.mark.parametrize("options", [{}, {"indent": 1}, {"ensure_ascii": False}], ids=str)
@pytest.mark.parametrize(
    "value",
    [
        {"a 1": [1250000, -2.5e-30, True, False, None], 'b"\\': {"c": 'e 12 "3\\" 😀 é\n', "d": []}, "e": 10**30},
        [[], [12, [345]], "true", 6],
        "line 12",
    ],
)
def test_a_text_cut_anywhere_gives_a_part_of_its_value(value, options):
    text = json.dumps(value, **options)
    parts = [partial_json(text[:cut]) for cut in range(1, len(text) + 1)]
    assert parts[-1] == value
    assert all(grows(before, after) for before, after in pairwise(part for part in parts if part is not NOTHING_YET))


def test_a_number_is_shown_only_when_it_has_ended():
    assert streamed(int, "1250000") == [1250000]
    assert streamed(list[int], "[125,34]") == [[], [125], [125, 34], [125, 34]]


def test_text_grows_by_whole_characters():
    assert streamed(Regex(".*"), "a 🦩 b") == ["a", "a 🦩", "a 🦩 b", "a 🦩 b"]


def test_the_thought_is_left_out():
    assert streamed(Regex(".*"), "<think>hm</think>\nyes no", reasoning=Reasoning()) == ["yes", "yes no", "yes no"]


@pytest.mark.parametrize("drafts", [False, True])
@pytest.mark.parametrize("model", [tiny_llama, tiny_bart])
def test_the_last_value_is_that_of_generate(model, drafts):
    options = {"prompt_lookup_num_tokens": 3} if drafts and model is tiny_llama else {}
    *partials, last = stream(model(), auto_tokenizer(), "Hi", LETTERS, **options)
    assert last == generate(model(), auto_tokenizer(), "Hi", LETTERS)
    assert len(partials) > 1 and all(map(last.startswith, partials))


@pytest.mark.parametrize("options", [{}, {"max_time": 600}], ids=["loop", "generate"])
def test_values_come_while_the_model_runs_and_closing_stops_it(options):
    steps, seen = [], threading.Event()

    def waiting(_, scores):
        steps.append(len(steps) == 0 or seen.wait(60))
        return scores

    values = stream(
        tiny_llama(), auto_tokenizer(), "Hi", Regex(r"\d{900}"), logits_processor=[waiting], drafts=False, **options
    )
    assert len(next(values)) == 1
    seen.set()
    values.close()
    assert all(steps) and len(steps) < 900
    assert not any(thread.name.startswith("structout-stream") for thread in threading.enumerate())


def test_errors_reach_the_caller():
    with pytest.raises(GrammarError):
        stream(tiny_llama(), auto_tokenizer(), "Hi", {"type": "integr"})
    with pytest.raises(TypeError, match="no beams"):
        stream(tiny_llama(), auto_tokenizer(), "Hi", bool, num_beams=2)
    with pytest.raises(ValueError, match="temprature"):
        next(stream(tiny_llama(), auto_tokenizer(), "Hi", bool, temprature=1))
