import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import structout
from examples.engine import Engine
from examples.engine.front import CHAT
from structout import Choice, GrammarError, JsonSchema, LimitError, Regex
from tests.support.gguf import smollm_gguf
from tests.support.tokenizers import SMOLLM, smollm
from tests.support.validation import why_invalid

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer", "minimum": 0, "maximum": 120}},
    "required": ["name", "age"],
}
SCHEMAS = [
    PERSON,
    {"type": "array", "items": {"type": "integer"}, "minItems": 3, "uniqueItems": True},
    {"type": "string", "format": "date"},
    {"oneOf": [{"type": "boolean"}, {"type": "string", "maxLength": 12}]},
]
# To learn that no text matches takes all the work that a spec is allowed.
SLOW = Regex("(?=(?:a|b)*a(?:a|b){30}$)(?:a|b)*b(?:a|b){30}")


@pytest.fixture(scope="module", autouse=True)
def one_thread_in_the_core():
    """Threads that spin while they wait for one another waste most of a busy machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="module")
def engine():
    with Engine(SMOLLM, max_batch=24) as engine:
        yield engine
    assert engine.core.exitcode == 0


def test_32_concurrent_requests_one_of_them_bad(engine):
    specs = [*SCHEMAS * 5, *[Regex(r"[A-Z][a-z]+ é\d\d")] * 3, *[Choice(["東京", "🙂"])] * 3, *[None] * 5]
    specs.insert(13, {"properties": {"age": {"type": "integr"}}})

    def ask(number):
        stream = engine.submit(f"Invent person {number}.", specs[number], max_tokens=18)
        try:
            return list(stream), stream.finish
        except GrammarError as error:
            return [], error

    with ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(ask, range(32)))

    assert answers.pop(13)[1].pointer == "/properties/age/type"
    del specs[13]
    for spec, (pieces, finish) in zip(specs, answers, strict=True):
        text = "".join(pieces)
        assert finish in ("stop", "length")
        match spec:
            case dict():
                assert why_invalid(spec, text) is None
            case Regex():
                assert re.fullmatch(spec.pattern, text)
            case Choice():
                assert text in spec.options
            case None:
                assert len(pieces) > 1


def test_requests_that_join_a_running_batch_get_what_transformers_gives_each_alone(engine):
    import torch
    from transformers import AutoModelForCausalLM

    prompts = ["Why is the sky blue?", "Count from one to twenty, in words."]
    first = iter(engine.submit(prompts[0], max_tokens=6))
    opening = next(first)
    second = engine.submit(prompts[1], max_tokens=6)
    answers = [opening + "".join(first), "".join(second)]

    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    for prompt, answer in zip(prompts, answers, strict=True):
        ids = smollm().encode(CHAT.format(prompt))
        alone = model.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False)
        assert answer == smollm().decode(alone[0, len(ids) :])


def test_drafts_leave_the_models_own_answer_and_a_cut_one_ends_with_length(engine):
    import torch
    from transformers import AutoModelForCausalLM

    prompt, grammar = "As JSON: Augusta Ada King is 36.", structout.compile(JsonSchema(PERSON, closed=True), smollm())
    ids = smollm().encode(CHAT.format(prompt))
    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    alone = model.generate(torch.tensor([ids]), max_new_tokens=40, logits_processor=[grammar.logits_processor()])
    for _ in range(2):  # The second answer is drafted from the first.
        stream = engine.submit(prompt, grammar.spec, max_tokens=60)
        assert ("".join(stream), stream.finish) == (smollm().decode(alone[0, len(ids) : -1]), "stop")
    stream = engine.submit(prompt, grammar.spec, max_tokens=12)
    assert (why_invalid(PERSON, "".join(stream)), stream.finish) == (None, "length")


def test_a_request_that_waits_for_its_grammar_stalls_no_other_and_can_be_aborted(engine):
    waiting = engine.submit("Hello", SLOW)
    assert "".join(engine.submit("Hello", max_tokens=1))
    waiting.abort()
    assert (list(waiting), waiting.finish) == ([], "abort")


def test_abort_in_mid_answer(engine):
    stream = engine.submit("Hello", Regex("(ab ){2000}"), max_tokens=7000)
    text = next(iter(stream))
    stream.abort()
    text += "".join(stream)
    stream.abort()
    assert stream.finish == "abort"
    assert ("ab " * 1000).startswith(text)


def test_too_few_or_too_many_tokens_fail_one_request(engine):
    with pytest.raises(LimitError, match="shortest answer"):
        list(engine.submit("Hello", PERSON, max_tokens=2))
    with pytest.raises(ValueError, match="max_tokens must be"):
        list(engine.submit("Hello", max_tokens=10**6))


def test_a_gguf_file_and_shutting_down_with_requests_under_way():
    with Engine(str(smollm_gguf())) as engine:
        sentence = Regex(r"The capital of France is [A-Z][a-z]+\.")
        assert (
            "".join(engine.submit("What is the capital of France?", sentence, 16)) == "The capital of France is Paris."
        )
        unfinished = [engine.submit("Hello", Regex("(ab ){2000}"), max_tokens=7000), engine.submit("Hello", SLOW)]
    assert engine.core.exitcode == 0
    for stream in unfinished:
        with pytest.raises(RuntimeError, match="the core has stopped"):
            list(stream)
    with pytest.raises(RuntimeError, match="the core has stopped"):
        engine.submit("Hello")
