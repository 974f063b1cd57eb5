"""The structural tags that servers send for tool calls, and the parts of a tag that count or name tokens."""

import pytest
import xgrammar
from xgrammar.builtin_structural_tag import get_model_structural_tag

import structout
from structout import GrammarError, StructuralTag, Tokenizer
from tests.support.call_walks import PLAIN, tools_of, walk
from tests.tools.test_tags import TEXT, const, sequence, spec, tag, token, xgrammar_language

MODELS = (
    "llama kimi deepseek_r1 deepseek_v3_1 qwen_3 harmony exaone qwen_3_5 qwen_3_coder mimo glm_4_7 minimax minimax_m3 "
    "deepseek_v3_2 deepseek_v4 deepseek_v4_1 gemma_4 kimi_k3 cohere"
)
WORDS = [b"ab", b"<mark>", b"<|sep|>", b"<eos>"]
AB, MARK, SEP, EOS = range(256, 260)
TOKENIZER = Tokenizer([*(bytes([byte]) for byte in range(256)), *WORDS], special_tokens=[SEP], stop_tokens=[EOS])


def takes(format, tokens):
    matcher = structout.compile(spec(format), TOKENIZER).matcher()
    return all(one in matcher.allowed_tokens() and matcher.accept(one) for one in [*tokens, EOS])


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("model", MODELS.split())
def test_xgrammar_takes_a_sample_of_each_of_its_own_tags(model, strict):
    tools = tools_of({name: PLAIN[name] for name in ("side", "write", "maybe")}, strict=strict)
    theirs = get_model_structural_tag(model, tools, tool_choice="required", reasoning=False)
    assert isinstance(theirs, xgrammar.StructuralTag)
    grammar = structout.compile(StructuralTag(theirs), TOKENIZER)
    assert grammar.matches(walk(grammar, 0))
    if strict:  # xgrammar spells fewer keys, and only the schema's order, where there is no schema.
        texts = [grammar.sample(seed) for seed in range(3)]
        assert all(map(grammar.matches, texts))
        assert any(map(xgrammar_language(theirs), texts))


@pytest.mark.parametrize("model", ["qwen_3", "qwen_3_coder", "deepseek_v4", "gemma_4", "harmony", "kimi_k3"])
def test_a_refusal_inside_a_servers_tag_names_the_tool(model):
    tools = tools_of({"side": PLAIN["side"], "echo": {"properties": {"a": {"pattern": r"(a)\1"}}}}, strict=True)
    with pytest.raises(GrammarError, match='tool "echo"'):
        structout.compile(StructuralTag(get_model_structural_tag(model, tools, tool_choice="required")))


@pytest.mark.parametrize("kind", ["any_text", "any_tokens"])
def test_free_text_keeps_to_its_count_of_tokens(kind):
    format = tag("(", {"type": kind, "max_tokens": 2}, ")")
    inside = [[], [AB], [AB, AB], [*b"ab"], [*b"aba"], [AB, AB, AB]]
    assert [takes(format, [*b"(", *tokens, *b")"]) for tokens in inside] == [True] * 4 + [False] * 2


def test_exclude_token_is_one_token_that_is_not_listed():
    format = sequence({"type": "exclude_token", "exclude_tokens": ["<mark>"]}, const("!"))
    inside = [[AB], [*b"x"], [], [MARK], [*b"ab"]]
    assert [takes(format, [*tokens, *b"!"]) for tokens in inside] == [True, True, False, False, False]


def test_a_token_that_is_added_but_not_special_is_never_its_spelling():
    format = tag(token("<mark>"), TEXT, token(MARK))
    assert takes(format, [MARK, AB, MARK])
    assert not takes(format, [*b"<mark>", AB, MARK])
    assert not takes(format, [MARK, AB, *b"<mark>", MARK])


def test_a_special_token_inside_a_regex_is_that_token():
    format = {"type": "regex", "pattern": r"\d+<\|sep\|>"}
    assert takes(format, [*b"12", SEP])
    assert not takes(format, b"12<|sep|>")


def test_a_grammar_inside_a_tag_may_name_tokens():
    assert takes({"type": "grammar", "grammar": 'root ::= "a" <[258]>'}, [*b"a", SEP])
