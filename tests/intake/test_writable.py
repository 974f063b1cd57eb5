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


def test_an_escape_spells_what_the_vocabulary_lacks():
    tokenizer = Tokenizer([*(char.encode() for char in [*CHARS, "\\"]), b""], stop_tokens=[len(CHARS) + 1])
    grammar = structout.compile({"enum": ["ö", "a\nb"]}, tokenizer)
    assert grammar.matcher().accept(tokenizer.encode_fragment('"\\u00f6"'))
