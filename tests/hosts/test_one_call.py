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

import structout
from structout import Choice, JsonSchema, LimitError, Reasoning, Regex, Tools
from structout.hosts import IncompleteAnswerError, generate
from tests.support.pretrained import auto_tokenizer, recite, smollm_model, tiny_bart, tiny_llama, tiny_t5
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
    return generate(tiny_llama(), auto_tokenizer(), prompt, output_type, **{"max_tokens": 24} | options)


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


def test_any_key_order_keeps_a_field_that_the_model_writes_late():
    text = '{"city": "Rome", "name": "Ada"}'
    assert ask(Contact, logits_processor=[recite(text)]).name is None
    assert ask(Contact, logits_processor=[recite(text)], key_order="any") == Contact(name="Ada", city="Rome")
    for spec in Contact.model_json_schema(), JsonSchema(Contact), structout.compile(Contact):
        assert list(ask(spec, logits_processor=[recite(text)], key_order="any")) == ["city", "name"]
    with pytest.raises(TypeError, match="where the spec is made"):
        ask(Tools([{"name": "go"}]), key_order="any")


def prompt_of(monkeypatch, prompt, **variables):
    """What the model is given, under a template that shows its variables."""
    tokenizer, given, run = copy.copy(auto_tokenizer()), [], tiny_llama().generate
    tokenizer.chat_template = (
        "{{ tools | tojson if tools }}{{ messages[-1].content }}"
        "{{ ' >' if add_generation_prompt }}{{ ' quick' if enable_thinking is false }}"
    )
    with monkeypatch.context() as patch:
        patch.setattr(tiny_llama(), "generate", lambda **kw: given.append(kw["input_ids"][0]) or run(**kw))
        generate(tiny_llama(), tokenizer, prompt, bool, chat_template_kwargs=variables)
    return tokenizer.decode(*given)


def test_chat_template_kwargs_reach_the_template(monkeypatch):
    assert prompt_of(monkeypatch, "Hi") == "Hi >"
    assert prompt_of(monkeypatch, "Hi", enable_thinking=False) == "Hi > quick"
    assert prompt_of(monkeypatch, "Hi", tools=[{"name": "go"}]) == '[{"name": "go"}]Hi >'
    assert '"function": {"name": "Person"' in prompt_of(monkeypatch, "Hi", tools=Tools([Person]))
    assert prompt_of(monkeypatch, [{"role": "assistant", "content": "So"}], continue_final_message=True) == "So"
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
    with pytest.raises(IncompleteAnswerError, match="forbids"):
        ask(Point)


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
