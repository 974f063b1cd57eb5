import numpy as np
import pytest

import structout
from structout import Choice, Ebnf, GrammarError, Reasoning, Regex
from tests.support.awkward import awkward
from tests.support.models import allowed, allows
from tests.support.tokenizers import llama3, mistral, smollm

ANSWER = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
TOKENIZERS = {"special": awkward, "text": lambda: awkward(False), "smollm": smollm, "mistral": mistral}


def passes(grammar, text, reasoning):
    tokenizer = grammar.tokenizer
    matcher = grammar.matcher(reasoning=reasoning)
    for token in [*tokenizer.encode(text), min(tokenizer.stop_tokens)]:
        verdict = allows(matcher.bitmask(), token)
        assert (matcher.accept(token), matcher.error) == (verdict, None)
        if not verdict:
            return False
    return True


@pytest.mark.parametrize("backend", ["auto", "llguidance", "xgrammar", "outlines"])
@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_thought_is_free_and_the_answer_is_not(tokenizer, backend, caplog):
    grammar = structout.compile(ANSWER, TOKENIZERS[tokenizer](), backend=backend)
    for text, verdict in {
        '<think>Is it "{"? </ no </thin </think>{"a": 1}': True,
        '<think></think>\n\n{"a": 22}': True,
        '<think>x</think> {"a": -3}': True,
        '{"a": 1}': True,
        "I will not think": False,
        "<think>and so I stop": False,
        "<think>x</think>": False,
        '<think>x</think>{"a": "1"}': False,
        '<think>x</think>so {"a": 1}': False,
        "<think>x</think>" + "\n" * 20 + '{"a": 1}': False,
        '<think>x</think><think>y</think>{"a": 1}': False,
    }.items():
        assert passes(grammar, text, Reasoning()) == verdict, text
    assert not caplog.text  # The engine followed each text from the right place.


def test_a_prompt_may_have_opened_the_block():
    grammar = structout.compile(ANSWER, awkward())
    assert passes(grammar, 'so {"a": "no"}</think>{"a": 1}', Reasoning(opened=True))
    assert not passes(grammar, '{"a": 1}', Reasoning(opened=True))


def test_a_model_that_does_not_think_gets_the_grammars_mask_and_the_marker():
    grammar = structout.compile(ANSWER, awkward())
    first = allowed(grammar.matcher(reasoning=Reasoning()).bitmask())
    assert first == [*allowed(grammar.matcher().bitmask()), awkward().special_token("<think>")]


def test_an_answer_may_start_like_the_marker():
    grammar = structout.compile(Regex("<t[a-z]>"), awkward(False))
    assert passes(grammar, "<th>", Reasoning())
    assert passes(grammar, "<think>hm</think><td>", Reasoning())
    assert not passes(grammar, "<thin", Reasoning())


def test_markers_may_be_ids_and_may_mix_special_tokens_with_text():
    tokenizer = llama3()
    grammar = structout.compile(Choice(["yes"]), tokenizer)
    end = "<|start_header_id|>final<|end_header_id|>"
    assert passes(grammar, f"hm{end}yes", Reasoning(end=end, opened=True))
    assert passes(grammar, f"[[hm{end}yes", Reasoning(tokenizer.encode("[["), tokenizer.encode(end)))


def test_a_recursive_grammar_follows_reasoning():
    grammar = structout.compile(Ebnf('root ::= "{" root? "}"'), awkward(False))
    assert passes(grammar, "<think>}</think>{{}}", Reasoning())
    assert not passes(grammar, "<think>{</think>{}}", Reasoning())


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_a_thinking_budget_forces_the_end_marker(tokenizer):
    tokenizer = TOKENIZERS[tokenizer]()
    matcher = structout.compile(ANSWER, tokenizer).matcher(reasoning=Reasoning(opened=True, budget=3))
    word = tokenizer.encode("a")
    assert matcher.validate(word * 5) == 3
    matcher.accept(word * 3)
    forced = matcher.forced_tokens()
    assert tokenizer.decode(forced) == "</think>"
    for token in forced:
        assert allowed(matcher.bitmask()) == [token]
        assert matcher.accept(token)
    assert matcher.accept(tokenizer.encode('{"a": 1}'))


@pytest.mark.parametrize("arguments", [{"end": ""}, {"start": []}, {"budget": -1}])
def test_a_bad_reasoning_is_refused(arguments):
    with pytest.raises(GrammarError, match="reasoning"):
        Reasoning(**arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"end": end} for end in (b"</think>", ["</think>"], [1.5], "\ud800", None, "a" * 257)),
        {"start": None},
        {"opened": "no"},
        {"budget": True},
    ],
)
def test_malformed_reasoning_is_refused(arguments):
    with pytest.raises(GrammarError):
        Reasoning(**arguments)


def test_reasoning_takes_numpys_numbers_and_needs_no_start_once_opened():
    assert Reasoning(np.int64(5), np.array([6, 7]), budget=np.int32(3)) == Reasoning([5], [6, 7], budget=3)
    assert Reasoning(None, opened=True) == Reasoning([], opened=True)


def test_markers_that_no_model_could_write_are_refused():
    grammar, textless = structout.compile({}, awkward()), awkward().pieces.index(b"")
    for reasoning in Reasoning("<|end|>"), Reasoning([textless]), Reasoning(end=[textless]):
        with pytest.raises(GrammarError, match="marker"):
            grammar.matcher(reasoning=reasoning)
    assert grammar.matcher(reasoning=Reasoning("<|end|>", opened=True)).accept(ord("x"))
