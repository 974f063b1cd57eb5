import copy
import json
import pickle

import numpy as np
import pytest
import torch

import structout
from structout import Choice, Ebnf, JsonSchema, Regex, StructuredOutputManager, Tokenizer, TokenizerError
from structout.backends.protocol import EngineError
from tests.support.awkward import awkward
from tests.support.call_walks import tokenizer_for
from tests.support.models import allowed, allows
from tests.support.tokenizers import llama3, mistral, smollm

BACKENDS = ["auto", "llguidance", "xgrammar", "outlines"]
STOP = 256
NESTED = Ebnf('root ::= "(" root* ")"')
PERSON = {
    "type": "object",
    "properties": {"full_name": {"type": "string"}, "role": {"enum": ["administrator", "guest"]}},
    "required": ["full_name", "role"],
    "additionalProperties": False,
}


@pytest.fixture(params=[Regex(r"\((\(\))*\)"), NESTED], ids=["regular", "recursive"])
def matcher(request):
    return structout.compile(request.param).matcher()


def test_accept_takes_all_or_nothing(matcher):
    assert not matcher.accept(b"((x")
    assert matcher.tokens == ()
    assert matcher.validate(b"((x") == 2
    assert matcher.accept(b"()")
    assert (matcher.can_stop, matcher.finished, matcher.error) == (True, False, None)


@pytest.mark.parametrize("token", [-1, -40, 257, 10**30, STOP])
def test_a_bad_token_is_refused_and_does_no_harm(matcher, token):
    assert not matcher.accept([token])
    assert matcher.accept(b"()")


def test_tokens_may_be_arrays_and_tensors(matcher):
    assert matcher.accept(np.array([40, 40]))
    assert matcher.accept(torch.tensor(41))
    assert matcher.accept(np.int64(41))
    assert matcher.tokens == (40, 40, 41, 41)
    with pytest.raises(TypeError):
        matcher.accept("()")


def test_after_the_stop_token_nothing_is_accepted_until_a_rollback(matcher):
    assert matcher.accept([40, 41, STOP])
    assert matcher.finished
    assert not matcher.accept(STOP)
    assert allowed(matcher.bitmask()) == [STOP]
    twin = matcher.fork()
    matcher.rollback(2)
    assert allowed(matcher.bitmask()) == [40, 41]
    assert twin.finished


def test_rollback_reaches_any_depth_and_no_further(matcher):
    assert matcher.accept(b"(" + b"()" * 400)
    for count, expected in [(2, [40, 41]), (300, [40, 41]), (499, [40])]:
        matcher.rollback(count)
        assert allowed(matcher.bitmask()) == expected
    with pytest.raises(ValueError, match="0 have been accepted"):
        matcher.rollback(1)


@pytest.mark.parametrize("fork", [lambda matcher: matcher.fork(), copy.copy, copy.deepcopy])
def test_forks_are_independent(matcher, fork):
    matcher.accept(b"(")
    matcher.bitmask()
    twin = fork(matcher)
    assert twin.accept(b")")
    assert matcher.accept(b"()")
    assert (allowed(twin.bitmask()), allowed(matcher.bitmask())) == ([STOP], [40, 41])


def test_a_matcher_says_why_it_does_not_pickle(matcher):
    with pytest.raises(TypeError, match="its grammar and its tokens"):
        pickle.dumps(matcher)


def test_a_bitmask_is_the_callers_to_change(matcher):
    matcher.bitmask()[:] = -1
    assert allowed(matcher.bitmask()) == [40]


@pytest.mark.parametrize("backend", BACKENDS)
def test_special_tokens_are_no_text_and_every_stop_token_stops(backend):
    tokenizer = awkward()
    matcher = structout.compile({"type": "string"}, tokenizer, backend=backend).matcher()
    matcher.accept(b'"')
    assert tokenizer.special_tokens.isdisjoint(allowed(matcher.bitmask()))
    assert not any(map(matcher.validate, tokenizer.special_tokens))
    matcher.accept(b'"')
    assert allowed(matcher.bitmask()) == sorted(tokenizer.stop_tokens)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_requests_own_stop_token_replaces_the_others_and_is_no_longer_text(backend):
    grammar = structout.compile({"type": "string"}, backend=backend)
    matcher = grammar.matcher(stop_tokens=[ord("!")])
    assert matcher.accept(b'"ab')
    assert not allows(matcher.bitmask(), ord("!"))
    with StructuredOutputManager(grammar.tokenizer) as manager:
        assert manager.accept_tokens([matcher], [ord("!")]) == [False]
    assert matcher.accept(b'"')
    assert allowed(matcher.bitmask()) == [ord("!")]
    assert grammar.matcher().accept([*b'"!"', STOP])


def test_stop_tokens_must_exist():
    grammar = structout.compile(Regex("a"), Tokenizer([b"a", b"b"]))
    with pytest.raises(TokenizerError, match="no stop token"):
        grammar.matcher()
    with pytest.raises(TokenizerError, match="stop token 2 is outside"):
        grammar.matcher(stop_tokens=[2])
    assert grammar.matcher(stop_tokens=[1]).accept([0, 1])


def test_a_text_that_the_vocabulary_cannot_spell_fails_visibly():
    matcher = structout.compile(Regex("ac"), Tokenizer([b"a", b"cc", b"<end>"], stop_tokens=[2])).matcher()
    matcher.accept(0)
    assert allowed(matcher.bitmask()) == [2]
    assert "no token of the vocabulary" in str(matcher.error)
    assert not matcher.accept(2)
    assert not matcher.finished
    matcher.rollback(1)
    assert matcher.error


def test_a_mask_is_computed_without_an_engine_that_fails(monkeypatch, logged_faults):
    def fail(self, row):
        raise EngineError("the engine reached a limit")

    monkeypatch.setattr("structout.backends.llguidance._Cursor.fill", fail)
    with StructuredOutputManager(awkward(), backend="llguidance") as manager:
        matcher = manager.grammar_init(Choice(["é"])).result()
        assert [awkward().pieces[token] for token in allowed(matcher.bitmask())] == [b"\xc3", "é".encode()]
    assert logged_faults.take() == ["the engine reached a limit; this mask is computed without the engine"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("spec", "text"), [({"const": {"a": 1}}, '{"a": 1}'), (Choice(["yes", " no"]), "yes")])
def test_a_sentencepiece_model_may_open_with_its_space(spec, text, backend):
    tokenizer = mistral()
    matcher = structout.compile(spec, tokenizer, backend=backend).matcher()
    assert tokenizer.token_bytes(tokenizer.encode(text)[0]).startswith(b" ")
    for token in tokenizer.encode(text):
        assert allows(matcher.bitmask(), token)
        assert matcher.accept(token)
    assert matcher.can_stop


def test_the_opening_space_is_not_taken_for_one_that_the_grammar_wants():
    tokenizer = mistral()
    grammar = structout.compile(Choice([" no"]), tokenizer)
    assert not grammar.matcher().accept(tokenizer.encode_fragment(" no"))
    tokens = tokenizer.encode_fragment("  no")
    assert grammar.matcher().accept(tokens)
    assert tokenizer.decode(tokens) == " no"


@pytest.mark.parametrize("tokenizer", [smollm, llama3])
def test_forced_tokens_are_the_tokenizers_own(tokenizer):
    tokenizer = tokenizer()
    natural = tokenizer.encode(json.dumps({"full_name": "Ada", "role": "administrator"}, separators=(",", ":")))
    matcher = structout.compile(JsonSchema(PERSON, max_whitespace=0), tokenizer).matcher()
    skipped = 0
    while (done := len(matcher.tokens)) < len(natural):
        forced = matcher.forced_tokens()
        assert forced == natural[done : done + len(forced)]
        assert matcher.accept(forced or natural[done])
        skipped += len(forced)
    assert skipped >= len(natural) // 2
    assert matcher.forced_tokens() == []


def test_a_recursive_grammar_forces_tokens_too():
    grammar = structout.compile(Ebnf('root ::= "begin of block: " root? "end"'), smollm())
    assert smollm().decode(grammar.matcher().forced_tokens()) == "begin of block:"


@pytest.mark.parametrize(
    ("format", "marker", "call"),
    [
        ("hermes", "</tool_call>", '<tool_call>{"name":"ping","arguments":{}}'),
        ("harmony", "<|call|>", "<|channel|>commentary to=functions.ping<|constrain|>json<|message|>{}"),
    ],
)
def test_a_marker_of_the_grammar_may_be_a_stop_token(format, marker, call):
    tokenizer = tokenizer_for(format, "special")
    grammar = structout.compile(structout.Tools([{"name": "ping"}], format=format, choice="required"), tokenizer)
    stop, tokens, size = tokenizer.special_token(marker), tokenizer.encode(call), grammar.nbytes
    stopping, plain = grammar.matcher(stop_tokens=[stop], max_tokens=len(tokens) + 1), grammar.matcher()
    assert stopping.accept(tokens) and stopping.allowed_tokens() == [stop]
    assert stopping.accept(stop) and stopping.finished
    assert plain.accept([*tokens, stop]) and not plain.finished
    assert grammar.nbytes > size


@pytest.mark.parametrize("marker", ["<|channel|>", "<|message|>"])
def test_a_marker_that_no_text_can_end_with_is_refused_as_a_stop_token(marker):
    tokenizer = tokenizer_for("harmony", "special")
    grammar = structout.compile(structout.Tools([{"name": "ping"}], format="harmony", choice="required"), tokenizer)
    with pytest.raises(structout.GrammarError, match=r"stop[ _]tokens"):
        grammar.matcher(stop_tokens=[tokenizer.special_token(marker)])


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (structout.Lark('start: " x=" %json {"type": "integer"}'), " x=1"),
        (structout.Ebnf('root ::= " (" root ")" | " a"'), " ( a)"),
    ],
)
def test_a_space_that_the_grammar_needs_is_not_the_one_that_decoding_drops(spec, text):
    tokenizer = mistral()
    matcher = structout.compile(spec, tokenizer).matcher()
    tokens = tokenizer.encode_fragment(text)
    assert tokenizer.decode(tokens) != text and not matcher.accept(tokens)
    assert matcher.accept(tokenizer.encode_fragment(" " + text)) and matcher.can_stop
    assert tokenizer.decode(matcher.tokens) == text
