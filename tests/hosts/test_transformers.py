import copy
import gc
import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema_rs
import pytest
import torch

import structout
from structout import Choice, LimitError, Matcher, Regex, TokenizerError
from tests.support.models import allowed
from tests.support.pretrained import auto_tokenizer, smollm_model, tiny_bart, tiny_llama, tiny_t5
from tests.support.tokenizers import GPT2, T5, llama3, smollm

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0, "maximum": 150}},
    "required": ["name", "age"],
    "additionalProperties": False,
}
DATE = r"\d{4}-\d\d-\d\d [a-z]{3}"
STOP = 2
BUDGET = 24

# A model with random weights never wants to stop, so the budget overrides it.
pytestmark = pytest.mark.filterwarnings("ignore::structout.hosts.BudgetWarning")


def answers(model, prompts, processor, tokenizer=None, **options):
    """Each row's tokens up to its stop token, which it must have."""
    inputs = (tokenizer or auto_tokenizer())(prompts, return_tensors="pt", padding=True)
    output = model.generate(**inputs, logits_processor=[processor], **{"max_new_tokens": BUDGET} | options)
    start = 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    stop = options.get("eos_token_id", model.generation_config.eos_token_id)
    return [row[: row.index(stop)] for row in output[:, start:].tolist()]


def continuation(processor, prompt, length=BUDGET):
    output = tiny_llama().generate(torch.tensor([prompt]), logits_processor=[processor], max_new_tokens=length)
    return output[0, len(prompt) :].tolist()


def check_person(tokens):
    jsonschema_rs.validate(SCHEMA, json.loads(smollm().decode(tokens)))


def person_processor(backend="auto"):
    return structout.compile(SCHEMA, smollm(), backend=backend).logits_processor(max_tokens=BUDGET)


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar", "outlines"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 2},
        {"num_beams": 2, "do_sample": True},
    ],
    ids=["greedy", "sampling", "beams", "sampled beams"],
)
def test_a_padded_batch_is_valid(backend, options):
    torch.manual_seed(0)
    rows = answers(tiny_llama(), ["Hi", "A rather longer prompt"], person_processor(backend), **options)
    assert len(rows) == 2 * options.get("num_return_sequences", 1)
    for row in rows:
        check_person(row)


def test_beams_are_those_of_a_fresh_matcher_for_each_row_and_step():
    grammar = structout.compile(Regex(DATE), smollm())
    start = len(smollm().encode("When?"))

    def from_scratch(_, ids):
        matcher = grammar.matcher(stop_tokens=[STOP])
        return allowed(matcher.bitmask()) if matcher.accept(ids[start:]) else [STOP]

    options = {"num_beams": 4, "num_return_sequences": 4}
    expected = answers(
        tiny_llama(), ["When?"], lambda _, scores: scores, prefix_allowed_tokens_fn=from_scratch, **options
    )
    assert answers(tiny_llama(), ["When?"], grammar.logits_processor(), **options) == expected


def test_dead_beams_do_not_raise():
    processor = structout.compile(Choice(["1", "2"]), smollm()).logits_processor()
    rows = answers(tiny_llama(), ["Pick"], processor, num_beams=6, num_return_sequences=2)
    assert sorted(map(smollm().decode, rows)) == ["1", "2"]


@pytest.mark.parametrize("drafts", ["assistant", "twin", "lookup"])
def test_drafts_do_not_change_a_greedy_answer(drafts):
    options = {
        "assistant": {"assistant_model": tiny_llama(seed=1)},
        "twin": {"assistant_model": copy.deepcopy(tiny_llama())},
        "lookup": {"prompt_lookup_num_tokens": 4, "max_matching_ngram_size": 1},
    }[drafts]
    processor, prompt = person_processor(), ['{"name": "Ada", "age": 36} {"name": [], "age": {']
    assert answers(tiny_llama(), prompt, processor, **options) == answers(tiny_llama(), prompt, processor)


def test_sampled_drafts_are_valid():
    torch.manual_seed(0)
    check_person(*answers(tiny_llama(), ["Hi"], person_processor(), assistant_model=tiny_llama(seed=1), do_sample=True))


def test_an_assistant_with_another_tokenizer_is_refused():
    options = {"assistant_model": tiny_llama(vocab_size=50257), "assistant_tokenizer": auto_tokenizer(GPT2)}
    inputs = auto_tokenizer()(["Hi"], return_tensors="pt")
    with pytest.raises(TokenizerError, match="assistant"):
        tiny_llama().generate(
            **inputs, tokenizer=auto_tokenizer(), logits_processor=[person_processor()], max_new_tokens=9, **options
        )


@pytest.mark.parametrize("beams", [1, 3])
def test_encoder_decoder(beams):
    tokenizer = auto_tokenizer(T5)
    processor = structout.compile(Regex(DATE), tokenizer).logits_processor()
    for row in answers(tiny_t5(), ["When?", "When was that?"], processor, tokenizer, num_beams=beams):
        assert re.fullmatch(DATE, tokenizer.decode(row))


def test_a_forced_first_token_is_no_part_of_the_answer():
    (row,) = answers(tiny_bart(), ["When?"], structout.compile(Regex(DATE), smollm()).logits_processor())
    assert row[0] == 1
    assert re.fullmatch(DATE, smollm().decode(row[1:]))


def test_embeddings_as_the_prompt():
    embeddings = tiny_llama().get_input_embeddings()(torch.tensor([[5, 6, 7]]))
    output = tiny_llama().generate(
        inputs_embeds=embeddings, logits_processor=[person_processor()], max_new_tokens=BUDGET
    )
    check_person(output[0, :-1].tolist())


@pytest.mark.parametrize("extension", ["nothing", "one token", "part of the answer", "the answer", "a further turn"])
def test_a_second_call_starts_afresh_whatever_its_prompt_adds(extension):
    grammar, prompt = structout.compile(Regex("[a-z]{20}"), smollm()), smollm().encode("Say")
    processor = grammar.logits_processor()
    answer = continuation(processor, prompt)
    prompt += {
        "nothing": [],
        "one token": smollm().encode("a"),
        "part of the answer": answer[:2],
        "the answer": answer,
        "a further turn": answer + smollm().encode("Again"),
    }[extension]
    assert re.fullmatch("[a-z]{20}", smollm().decode(continuation(processor, prompt)[:-1]))


def test_calls_in_threads_share_a_processor_and_leave_nothing_in_it():
    processor, prompts = person_processor(), [[5], [5, 6], [7, 8, 9]]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda prompt: continuation(processor, prompt), prompts))
    assert together == [continuation(processor, prompt) for prompt in prompts]
    gc.collect()
    assert not processor._calls


def test_a_loop_of_ones_own_may_rewind_and_start_again():
    processor = structout.compile(Regex("[0-2]x[3-5]"), smollm()).logits_processor(stop_tokens=[STOP])

    def offered(*texts):
        ids = [token for text in texts for token in smollm().encode(text)]
        scores = processor(torch.tensor([ids]), torch.zeros(1, 49152))
        return smollm().decode(scores[0].isfinite().nonzero().flatten())

    assert offered("Go") == "012"
    assert offered("Go", "1") == "x"
    assert offered("Go", "1", "x") == "345"
    assert offered("Go", "9") == "<|im_end|>"
    assert offered("Go", "2") == "x"
    assert offered("Go", "2", "x", "3") == "<|im_end|>"
    assert offered("Go", "2", "x", "3", "<|im_end|>", "More") == "012"
    assert offered("Stop") == "012"


def test_only_the_stop_tokens_of_the_call_are_offered():
    processor = structout.compile(Choice(["yes"]), smollm()).logits_processor()
    for stop in 0, 2, 7:
        (row,) = answers(tiny_llama(), ["Hi"], processor, eos_token_id=stop)
        assert smollm().decode(row) == "yes"


@pytest.mark.parametrize("options", [{"min_new_tokens": 20}, {"no_repeat_ngram_size": 1}])
def test_the_grammar_wins_where_another_processor_bans_all_that_it_allows(options):
    processor = structout.compile(Choice(["1111"]), smollm()).logits_processor()
    (row,) = answers(tiny_llama(), ["Hi"], processor, do_sample=True, **options)
    assert smollm().decode(row) == "1111"


def test_another_processors_ban_holds_where_there_is_a_choice():
    processor = structout.compile(Regex("[12]{8}"), smollm()).logits_processor()
    (row,) = answers(tiny_llama(), ["Hi"], processor, do_sample=True, suppress_tokens=smollm().encode("1"))
    assert smollm().decode(row) == "22222222"


def test_a_failed_matcher_raises():
    grammar = structout.compile(Regex("[a-z]{1,500}!"), smollm(), limits=structout.Limits(mask_milliseconds=0))
    with pytest.raises(LimitError, match="mask_milliseconds"):
        answers(tiny_llama(), ["Hi"], grammar.logits_processor())


def test_mistakes_are_reported_before_the_model_runs():
    with pytest.raises(TokenizerError, match="without a tokenizer"):
        structout.compile(SCHEMA).logits_processor()
    with pytest.raises(LimitError, match="shortest answer"):
        structout.compile(SCHEMA, smollm()).logits_processor(max_tokens=3)


@pytest.mark.parametrize("tokenizer", [llama3, lambda: GPT2, lambda: T5], ids=["llama3", "gpt2", "t5"])
def test_a_grammar_for_another_tokenizer_is_refused(tokenizer):
    processor = structout.compile(Choice(["yes"]), tokenizer()).logits_processor()
    with pytest.raises(TokenizerError, match="49,152 logits"):
        answers(tiny_llama(), ["Hi"], processor)


def test_padding_logits_are_never_chosen():
    torch.manual_seed(0)
    (row,) = answers(tiny_llama(vocab_size=50176), ["Hi"], person_processor(), do_sample=True)
    assert max(row) < 49152
    check_person(row)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_step_feeds_each_matcher_one_token(beams, monkeypatch):
    fed, accept = [], Matcher.accept
    monkeypatch.setattr(Matcher, "accept", lambda matcher, token: fed.append(token) or accept(matcher, token))
    processor = structout.compile(Regex(r"\d{40}"), smollm()).logits_processor()
    answers(tiny_llama(), ["Hi"], processor, num_beams=beams, max_new_tokens=41)
    assert 40 <= len(fed) <= 40 * beams


def test_the_real_model_in_a_chat():
    tokenizer, model = auto_tokenizer(), smollm_model()
    grammar = structout.compile(Choice(["Paris", "Rome", "Tokyo"]), tokenizer)
    processor = grammar.logits_processor()

    def reply(chat, processor):
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return tokenizer.decode(*answers(model, [prompt], processor))

    chat = [{"role": "user", "content": "What is the capital of Japan?"}]
    assert reply(chat, processor) == "Tokyo"
    chat += [{"role": "assistant", "content": "Tokyo"}, {"role": "user", "content": "And of Italy?"}]
    assert reply(chat, processor) == reply(chat, grammar.logits_processor())
