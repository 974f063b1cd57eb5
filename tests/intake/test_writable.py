"""A vocabulary without a token for each byte is never led into an option that it cannot finish."""

import random
import string

import pytest

import structout
from structout import Choice, Ebnf, GrammarError, Lark, Regex, Tokenizer

CHARS = sorted(set(string.ascii_letters + string.digits + string.punctuation + " é") - set("^<~\\"))
TOKENIZER = Tokenizer([*(char.encode() for char in CHARS), b"ear", b"<end>"], stop_tokens=[len(CHARS) + 1])
CLOSED = {"type": "object", "additionalProperties": False}

# A spec, and all of its texts that can be spelled.
CASES = {
    "choice": (Choice(["x^2", "linear", "né", "nö"]), {"linear", "né"}),
    "regex": (Regex(r"x\^[12]|y[<~]?|z[<a]"), {"y", "za"}),
    "lookahead": (Regex(r"(?!ab)(a[b<]|c)|x~"), {"c"}),
    "gbnf": (Ebnf('root ::= "a" | "(" root ")" "^" | "b" more\nmore ::= "<" root | "c" more'), {"a"}),
    "lark": (Lark('start: "a" ("b" | "c" POWER) | "d" /<+/\nPOWER: "^"'), {"ab"}),
    "enum": ({"enum": ["x^2", "y", "ö", ["<"]]}, {'"y"'}),
    "optional key": (CLOSED | {"properties": {"a^": {"const": "b"}, "c": {"const": "d"}}}, {"{}", '{"c":"d"}'}),
    "optional value": (CLOSED | {"properties": {"a": {"type": "string", "pattern": "^b~$"}}}, {"{}"}),
    "branch": ({"anyOf": [{"type": "object", "required": ["a<"]}, {"type": "null"}]}, {"null"}),
}


@pytest.mark.parametrize("name", CASES)
def test_every_walk_ends_in_a_text_that_can_be_spelled(name):
    spec, texts = CASES[name]
    spec = structout.JsonSchema(spec, max_whitespace=0) if isinstance(spec, dict) else spec
    with pytest.warns(UserWarning, match="the vocabulary cannot spell '"):
        grammar = structout.compile(spec, TOKENIZER)
    rng, found = random.Random(0), set()
    for _ in range(60):
        matcher = grammar.matcher()
        while not matcher.finished:
            assert matcher.accept(rng.choice(matcher.allowed_tokens()))
        found.add(TOKENIZER.decode(matcher.tokens, skip_special_tokens=True))
    assert found == texts


@pytest.mark.parametrize("spec", [Choice(["x^2"]), Ebnf('root ::= "(" root ")" | "^"'), {"const": "^"}])
def test_a_spec_with_nothing_left_is_refused(spec):
    with pytest.raises(GrammarError, match=r"can spell no text of the spec.*\^"):
        structout.compile(spec, TOKENIZER)


@pytest.mark.parametrize("spec", [Regex(r".+\s"), {"type": "object"}, {"type": "string", "format": "email"}])
def test_a_set_that_lacks_some_characters_is_no_loss(spec):
    assert structout.compile(spec, TOKENIZER).warnings == ()


ASCII = Tokenizer([*(bytes([byte]) for byte in range(128) if byte != ord("^")), b"<end>"], stop_tokens=[127])
PICK = CLOSED | {"properties": {"x": {"enum": ["a^2", "nö", "b"]}, "y^": {"const": 1}}, "required": ["x"]}


def finished_texts(spec):
    with pytest.warns(UserWarning, match="the vocabulary cannot spell '"):
        grammar = structout.compile(spec, ASCII)
    rng = random.Random(0)
    for _ in range(30):
        matcher = grammar.matcher()
        while not matcher.finished:
            assert matcher.accept(rng.choice(matcher.allowed_tokens()))
        yield ASCII.decode(matcher.tokens, skip_special_tokens=True)


@pytest.mark.parametrize(("format", "left"), [("hermes", {"nö", "b"}), ("glm_4_7", {"b"}), ("gemma_4", {"b"})])
def test_a_call_is_never_led_into_a_name_or_a_value_that_cannot_be_spelled(format, left):
    definitions = [{"name": name, "parameters": PICK} for name in ("pick", "pick^2")]
    tools = structout.Tools(definitions, format=format, choice="required", parallel=False)
    calls = [call for text in finished_texts(tools) for call in tools.parse(text).calls]
    assert {(call.name, *call.arguments.values()) for call in calls} == {("pick", value) for value in left}


def test_nor_is_a_structural_tag():
    content = {"type": "json_schema", "json_schema": PICK["properties"]["x"], "style": "qwen_xml"}
    tags = [{"begin": begin, "content": content, "end": "."} for begin in ("f:", "f^:")]
    tag = {"type": "tags_with_separator", "tags": tags, "separator": "", "at_least_one": True, "stop_after_first": True}
    assert set(finished_texts(structout.StructuralTag(tag))) == {"f:b."}


def test_an_escape_spells_what_the_vocabulary_lacks():
    tokenizer = Tokenizer([*(char.encode() for char in [*CHARS, "\\"]), b""], stop_tokens=[len(CHARS) + 1])
    grammar = structout.compile({"enum": ["ö", "a\nb"]}, tokenizer)
    assert grammar.matcher().accept(tokenizer.encode_fragment('"\\u00f6"'))
