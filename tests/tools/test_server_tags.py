"""The structural tags that servers send for tool calls, and the parts of a tag that count or name tokens."""

import pytest
import xgrammar
from xgrammar.builtin_structural_tag import get_model_structural_tag

import structout
from structout import GrammarError, StructuralTag, Tokenizer
from tests.support.call_walks import PLAIN, tools_of, walk
from tests.support.tokenizers import llama3
from tests.tools.test_tags import POINT, TEXT, const, schema, sequence, spec, tag, token, xgrammar_language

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


def test_free_text_holds_the_special_tokens_that_are_not_excluded():
    assert takes(TEXT, [AB, SEP, SEP, AB])
    assert not takes(TEXT | {"excludes": ["|sep"]}, [AB, SEP])
    assert not takes(tag("(", TEXT, "<|sep|>)"), [*b"(", SEP, AB, SEP, *b")"])


@pytest.mark.parametrize("parallel", [True, False])
def test_llama_may_open_a_call_with_its_special_token(parallel):
    tools = tools_of({"plot": POINT}, strict=True)
    theirs = get_model_structural_tag("llama", tools, tool_choice="auto", reasoning=False, parallel_tool_calls=parallel)
    grammar = structout.compile(StructuralTag(theirs), llama3())
    calls = [f'<|python_tag|>{{"name": "plot", "parameters": {{"x": {x}}}}}<|eom_id|>' for x in ("1", "null")]
    assert [grammar.matcher().accept(llama3().encode(call)) for call in calls] == [True, False]


@pytest.mark.parametrize(
    ("string", "good", "bad"),
    [
        ({"type": "string"}, ['say "hi"\n', ""], ["a<|sep|>)b"]),
        ({"type": "string", "minLength": 1, "maxLength": 3}, ['a"\\'], ["", "abcd"]),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"enum": ['a"b', "c"]}}}, ['a"b', "c"], ['"c"']),
        ({"type": "string", "format": "date"}, ["2024-02-29"], ["2023-02-29", '"2024-02-29"']),
    ],
)
def test_in_a_style_a_schema_of_strings_is_one_raw_string(string, good, bad):
    format = tag("(", schema(string, style="qwen_xml"), "<|sep|>)")
    taken = [text for text in good + bad if takes(format, [*b"(", *text.encode(), SEP, *b")"])]
    assert taken == good


@pytest.mark.parametrize(("key_order", "is_taken"), [("auto", False), ("any", True)])
def test_key_order_reaches_the_schemas_of_a_tag(key_order, is_taken):
    pair = {"properties": {"a": {}, "b": {}}, "required": ["a", "b"]}
    assert structout.compile(spec(schema(pair), key_order=key_order), TOKENIZER).matches('{"b":1,"a":2}') == is_taken


def test_a_grammar_that_xgrammar_has_printed():
    codes = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^a.[^b]$"}}}
    printed = str(xgrammar.Grammar.from_json_schema(codes))
    assert "Regex(" in printed
    format = {"type": "grammar", "grammar": printed}
    texts = [f'{{"code": "{code}"}}' for code in ("aéc", "axb", 'a"c', "a\nc", "ax")]
    ours, theirs = structout.compile(spec(format), TOKENIZER).matches, xgrammar_language(spec(format).text)
    assert list(map(ours, texts)) == list(map(theirs, texts)) == [True, False, False, False, False]


def test_a_grammar_inside_a_tag_may_name_tokens():
    format = {"type": "grammar", "grammar": f"root ::= Token({AB}, {SEP}) ExcludeToken({AB})"}
    assert [takes(format, pair) for pair in ([SEP, MARK], [AB, SEP], [AB, AB], [MARK, SEP])] == [
        True,
        True,
        False,
        False,
    ]
    assert takes({"type": "grammar", "grammar": 'root ::= "a" <[258]>'}, [*b"a", SEP])
