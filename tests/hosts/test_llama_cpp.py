import json
import re

import numpy as np
import pytest

import structout
from structout import Choice, LimitError, Regex, StructoutError
from structout.backends.protocol import EngineError
from structout.hosts import BudgetWarning, llama_cpp_processor
from tests.support.commands import PERSON
from tests.support.gguf import smollm_gguf, vocabulary_gguf
from tests.support.validation import why_invalid

llama_cpp = pytest.importorskip("llama_cpp", reason="needs the llama-cpp extra")

CHAT = [{"role": "user", "content": "Describe Ada Lovelace."}]
DIGITS = Regex(r"\d{8}")


@pytest.fixture(scope="module")
def llm():
    return llama_cpp.Llama(str(smollm_gguf()), n_ctx=256, seed=0, n_threads=1, n_threads_batch=1, verbose=False)


def complete(llm, processor, **options):
    (choice,) = llm.create_completion("The number is ", logits_processor=processor, **options)["choices"]
    return choice["text"], choice["finish_reason"]


@pytest.mark.filterwarnings("error::structout.hosts.BudgetWarning")
def test_a_chat_completion_is_valid(llm):
    with llama_cpp_processor(llm, PERSON, max_tokens=150) as processor:
        reply = llm.create_chat_completion(CHAT, logits_processor=processor, temperature=0)
    text = reply["choices"][0]["message"]["content"]
    assert why_invalid(json.loads(PERSON.read_text()), text) is None
    assert json.loads(text)["name"] == "Ada Lovelace"


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar", "outlines"])
def test_a_sampled_stream(llm, backend):
    with llama_cpp_processor(llm, structout.compile(DIGITS, backend=backend)) as processor:
        chunks = list(llm.create_completion("Hi", logits_processor=processor, temperature=2, stream=True))
    assert re.fullmatch(DIGITS.pattern, "".join(chunk["choices"][0]["text"] for chunk in chunks))


def test_the_budget_finishes_the_answer(llm):
    spec = Regex(r"\d+!")
    with pytest.warns(BudgetWarning, match="3 tokens"), llama_cpp_processor(llm, spec, max_tokens=3) as processor:
        text, reason = complete(llm, processor, max_tokens=3)
    assert re.fullmatch(r"\d!", text)
    assert reason == "stop"


@pytest.mark.parametrize("failure", [EngineError("out of fuel"), KeyboardInterrupt()], ids=["engine", "ctrl-c"])
def test_a_failure_stops_the_generation_and_is_raised(llm, monkeypatch, capfd, failure):
    accept = structout.Matcher.accept

    def failing(matcher, tokens):
        is_accepted = accept(matcher, tokens)
        if len(matcher.tokens) == 3:
            if isinstance(failure, KeyboardInterrupt):
                raise failure
            matcher._sequence.fail(failure)
        return is_accepted

    monkeypatch.setattr(structout.Matcher, "accept", failing)
    with pytest.raises(type(failure)), llama_cpp_processor(llm, DIGITS) as processor:
        text, _ = complete(llm, processor)
        json.loads(text + "}")
    assert re.fullmatch(r"\d{3}", text)
    assert capfd.readouterr().err == ""


def test_a_second_generation_is_stopped_and_reported(llm):
    with pytest.raises(StructoutError, match="one generation"), llama_cpp_processor(llm, Choice(["7"])) as processor:
        texts = [complete(llm, processor)[0] for _ in range(2)]
    assert texts == ["7", ""]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_use_after_the_block_writes_nothing(llm):
    with llama_cpp_processor(llm, Choice(["7"])) as processor:
        complete(llm, processor)
    assert complete(llm, processor) == ("", "stop")


def test_a_processor_that_was_never_called_is_reported(llm):
    with pytest.raises(StructoutError, match="never called"), llama_cpp_processor(llm, DIGITS):
        complete(llm, None, max_tokens=1)


def test_a_draft_model_is_refused(llm, monkeypatch):
    monkeypatch.setattr(llm, "draft_model", llama_cpp.llama_speculative.LlamaPromptLookupDecoding())
    with pytest.raises(StructoutError, match="draft model"), llama_cpp_processor(llm, DIGITS):
        pass


def test_the_budget_is_lowered_to_the_room_in_the_context(llm):
    prompt = llm.tokenize(b" 1" * 125)
    assert len(prompt) == llm.n_ctx() - 6
    spec = Regex(r"\d{50}!|\d*[.]{3}")
    with pytest.warns(BudgetWarning, match="6 tokens"), llama_cpp_processor(llm, spec, max_tokens=100) as processor:
        (choice,) = llm.create_completion(prompt, logits_processor=processor, max_tokens=100, temperature=0)["choices"]
    assert re.fullmatch(r"\d*[.]{3}", choice["text"])
    with pytest.raises(LimitError, match="n_ctx=256") as raised, llama_cpp_processor(llm, DIGITS, max_tokens=99) as it:
        llm.create_completion(prompt, logits_processor=it, max_tokens=99)
    assert raised.value.needed == 9


def test_a_sentencepiece_model_may_not_open_with_a_space():
    path = str(vocabulary_gguf("mistral"))
    model = llama_cpp._internals.LlamaModel(path_model=path, params=_vocabulary_only(), verbose=False)
    llm = _WithoutWeights(path, model)
    with llama_cpp_processor(llm, Choice(["yes", "no"])) as processor:
        scores = processor(np.array([1], np.intc), np.zeros(llm.n_vocab(), np.float32))
    texts = {model.detokenize([token]) for token in np.flatnonzero(np.isfinite(scores)).tolist()}
    assert texts == {b"y", b"ye", b"yes", b"n", b"no"}


def _vocabulary_only():
    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    return params


class _WithoutWeights:
    draft_model = None

    def __init__(self, path, model):
        self.model_path, self.model, self.n_vocab, self.n_ctx = path, model.model, model.n_vocab, lambda: 256
