import copy
import pickle
import re
import subprocess
import sys
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Literal, TypedDict

import pydantic
import pytest
import torch

import structout
from structout import Choice, JsonSchema, LimitError, Reasoning, Regex, Tools
from structout.hosts import IncompleteAnswerError, generate
from tests.support.pretrained import (
    auto_tokenizer,
    counting_passes,
    recite,
    smollm_model,
    tiny_bart,
    tiny_llama,
    tiny_mamba,
    tiny_t5,
)
from tests.support.tokenizers import T5

pytestmark = pytest.mark.filterwarnings("ignore::structout.hosts.BudgetWarning")


class Person(pydantic.BaseModel):
    name: str
    field: Literal["mathematics", "music"]


@dataclass
class Point:
    x: int
    y: int


class Flag(TypedDict):
    on: bool


class Colour(Enum):
    RED = "red"


def ask(output_type, prompt="Hi", **options):
    return generate(
        tiny_llama(), auto_tokenizer(), prompt, output_type, **{"max_tokens": 24, "allow_cut": True} | options
    )


def test_the_real_model_gives_an_instance():
    person = generate(smollm_model(), auto_tokenizer(), "Describe Ada Lovelace.", Person)
    assert person == Person(name="Ada Lovelace", field="mathematics")


def test_python_types():
    assert isinstance(ask(Point), Point)
    assert ask(Flag) in ({"on": True}, {"on": False})
    assert ask(Colour) is Colour.RED
    assert [type(item) for item in ask(tuple[bool, Colour])] == [bool, Colour]
    assert ask(pydantic.TypeAdapter(Colour)) is Colour.RED


def test_specs():
    assert ask({"const": [1, None]}) == [1, None]
    assert ask(structout.compile({"const": 7}, backend="xgrammar")) == 7
    assert ask(Choice(["7"])) == "7"
    assert re.fullmatch("[ab]{5}", ask(re.compile("[ab]{5}"), do_sample=True))


def test_tools_give_the_calls():
    def switch(on: Literal[True]): ...

    (call,) = ask(Tools([switch], choice="switch"), max_tokens=48).calls
    assert (call.name, call.arguments) == ("switch", {"on": True})


def test_thought_is_left_out():
    assert ask(Colour, reasoning=Reasoning(opened=True, budget=4)) is Colour.RED


def test_whitespace_that_belongs_to_the_answer_is_kept_after_a_thought():
    assert ask(Choice([" a"]), reasoning=Reasoning(opened=True, budget=2)) == " a"


def test_text_is_the_users_message():
    spec = Regex("[a-z]{20}")
    assert (
        ask(spec, "Hi")
        == ask(spec, [{"role": "user", "content": "Hi"}])
        != ask(spec, [{"role": "user", "content": "No"}])
    )


class Contact(pydantic.BaseModel):
    name: str | None = None
    city: str | None = None


def test_the_options_of_a_schema_are_keywords():
    text = '{"city": "Rome", "name": "Ada"}'
    assert ask(Contact, logits_processor=[recite(text)]) == Contact(name="Ada", city="Rome")
    assert ask(Contact, logits_processor=[recite(text)], key_order="schema") == Contact(city="Rome")
    for spec in Contact.model_json_schema(), JsonSchema(Contact), structout.compile(Contact):
        assert "name" not in ask(spec, logits_processor=[recite(text)], key_order="schema")
        assert list(ask(spec, logits_processor=[recite(text)])) == ["city", "name"]
    assert ask(Flag, max_whitespace=0, details=True).text in ('{"on":true}', '{"on":false}')
    assert ask({"type": "object", "properties": {}}, closed=True, logits_processor=[recite(text)]) == {}
    assert ask({"$ref": "urn:a"}, registry={"urn:a": {"const": 1}}) == 1
    with pytest.raises(TypeError, match="where the spec is made"):
        ask(Tools([{"name": "go"}]), key_order="any")


@pytest.mark.parametrize("options", [{}, {"max_time": 600}], ids=["loop", "generate"])
def test_a_seed_repeats_a_sample_and_leaves_the_global_one_alone(options):
    def sample(**seed):
        return ask(Regex(r"\d{20}"), do_sample=True, **seed, **options)

    state = torch.get_rng_state()
    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert torch.equal(state, torch.get_rng_state())
    first, second = sample(), sample()
    torch.set_rng_state(state)
    assert sample() == first != second


def test_a_model_whose_cache_cannot_be_cropped():
    assert generate(tiny_mamba(), auto_tokenizer(), "Hi", Colour) is Colour.RED


def test_a_cache_with_which_transformers_drops_the_mask_is_refused():
    with pytest.raises(ValueError, match="drops all logits processors"):
        ask(bool, cache_implementation="paged")


def prompt_of(prompt, **variables):
    """What the model is given, under a template that shows its variables."""
    tokenizer = copy.copy(auto_tokenizer())
    tokenizer.chat_template = (
        "{{ tools | tojson if tools }}{{ messages[-1].content }}"
        "{{ ' >' if add_generation_prompt }}{{ ' quick' if enable_thinking is false }}"
    )
    with counting_passes(tiny_llama()) as passes:
        generate(tiny_llama(), tokenizer, prompt, Regex("[01]"), chat_template_kwargs=variables, drafts=False)
    return tokenizer.decode(passes[0][0])


def test_chat_template_kwargs_reach_the_template():
    assert prompt_of("Hi") == "Hi >"
    assert prompt_of("Hi", enable_thinking=False) == "Hi > quick"
    assert prompt_of("Hi", tools=[{"name": "go"}]) == '[{"name": "go"}]Hi >'
    assert '"function": {"name": "Person"' in prompt_of("Hi", tools=Tools([Person]))
    assert prompt_of([{"role": "assistant", "content": "So"}], continue_final_message=True) == "So"
    with pytest.raises(ValueError, match="no chat template"):
        generate(tiny_t5(), auto_tokenizer(T5), "Hi", bool, chat_template_kwargs={"enable_thinking": False})


def test_a_stop_string_that_cuts_the_answer_is_an_error():
    ask = partial(generate, tiny_llama(), auto_tokenizer(), "Hi", Choice(["one two three"]))
    assert ask(stop_strings=["four"]) == "one two three"
    with pytest.raises(IncompleteAnswerError):
        ask(stop_strings=["two"])


def test_encoder_decoder_models():
    assert generate(tiny_bart(), auto_tokenizer(), "Hi", Colour, num_beams=2) is Colour.RED
    assert generate(tiny_t5(), auto_tokenizer(T5), "Hi", Choice(["yes"])) == "yes"
    with pytest.raises(ValueError, match="no chat template"):
        generate(tiny_t5(), auto_tokenizer(T5), [{"role": "user", "content": "Hi"}], bool)


def test_the_context_bounds_the_budget():
    assert isinstance(ask(str, "a " * 980, max_tokens=None), str)
    with pytest.raises(LimitError, match="too long for the model's context"):
        ask(str, "a " * 1100)


def test_an_answer_that_is_cut_off_raises():
    (one,) = auto_tokenizer().encode("1")
    with pytest.raises(IncompleteAnswerError, match="cut off after 5 tokens") as raised:
        ask(Choice(["1111111111"]), stopping_criteria=[lambda ids, _, **__: (ids[:, -5:] == one).all(-1)])
    assert pickle.loads(pickle.dumps(raised.value)).text == "11111"


def test_an_answer_that_escaped_the_mask_raises(monkeypatch):
    unconstrained = tiny_llama().generate
    monkeypatch.setattr(tiny_llama(), "generate", lambda logits_processor, **options: unconstrained(**options))
    with pytest.raises(structout.StructoutError, match="drops all logits processors"):
        ask(Point, num_beams=2)


@pytest.mark.parametrize("option", ["max_new_tokens", "num_return_sequences"])
def test_options_that_would_be_ignored_are_refused(option):
    with pytest.raises(TypeError):
        ask(Point, **{option: 2})


def test_the_model_and_the_tokenizer_are_those_of_transformers():
    model, tokenizer = tiny_llama(), auto_tokenizer()
    for pair in (T5, tokenizer), (model, T5), (model, structout.load_tokenizer(tokenizer)), (tokenizer, model):
        with pytest.raises(TypeError, match="that transformers has loaded"):
            generate(*pair, "Hi", Point)


def test_importing_the_hosts_and_the_command_line_loads_nothing_heavy():
    heavy = {"torch", "transformers", "llama_cpp", "numba", "pydantic", "rich", "vllm", "sglang", "huggingface_hub"}
    code = "import sys, structout.hosts, structout.cli; print(*sys.modules)"
    assert heavy.isdisjoint(subprocess.check_output([sys.executable, "-c", code], text=True).split())
