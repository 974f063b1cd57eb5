from html.parser import HTMLParser
from typing import Annotated

import pydantic
import pytest

import structout
from structout import Choice, Ebnf, JsonSchema, Lark, Regex, StructuralTag, Tokenizer, Tools
from tests.support.models import allowed
from tests.support.tokenizers import smollm

EVIL = "<img src=x onerror='alert(1)'>&lt;"


class Page(HTMLParser):
    """The text of a view, which may hold only the library's own elements, properly nested."""

    def __init__(self, shown):
        super().__init__()
        self.text, self.open = "", []
        self.feed(shown._repr_html_())
        self.close()
        assert not self.open

    def handle_starttag(self, tag, attributes):
        assert tag in ("div", "span", "details", "summary")
        assert {name for name, _ in attributes} <= {"style", "class"}
        assert ";color:" not in ";" + dict(attributes).get("style", "")
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


def test_a_grammar_shows_its_backend_its_rules_and_a_sample():
    properties = {"age": {"type": "integer", "minimum": 0, "maximum": 150}, "kids": {"items": {"$ref": "#"}}}
    grammar = structout.compile({"type": "object", "properties": properties, "required": ["age"]}, backend="xgrammar")
    text = Page(grammar).text
    for part in ("xgrammar", "agean integer from 0 to 150kids", "optional", "as above", grammar.sample()):
        assert part in text


def test_what_was_left_out_and_warnings():
    schema = {"properties": {EVIL: {"pattern": r"(.)\1", "maxLenght": 3}}}
    with pytest.warns(UserWarning):
        grammar = structout.compile(JsonSchema(schema, strict=False))
    text = Page(grammar).text
    assert f"Left out by strict=Falsepatternat /properties/{EVIL}/pattern: {grammar.unenforced[0].reason}" in text
    assert grammar.warnings[0] in text


@pytest.mark.parametrize(
    "spec",
    [
        {"properties": {EVIL: {"enum": [EVIL]}}, "required": [EVIL]},
        {"type": "object", "patternProperties": {EVIL: {"type": "string", "pattern": EVIL}}},
        Regex(EVIL),
        Choice([EVIL]),
        Ebnf(f'root ::= "{EVIL}" | "(" root ")"'),
        Lark(f'start: "{EVIL}"'),
        StructuralTag({"type": "const_string", "value": EVIL}),
        Tools([{"name": "f", "parameters": {"properties": {EVIL: {}}}}], response={"const": EVIL}),
    ],
)
def test_users_text_is_escaped(spec):
    grammar = structout.compile(spec)
    assert EVIL in Page(grammar).text
    sample = grammar.sample()
    for text in (sample, *(sample[:end] + "\0" + EVIL for end in range(0, len(sample), 7))):
        assert text[-len(EVIL) :] in Page(grammar.explain(text)).text


def test_the_pointer_and_the_hint_are_escaped():
    grammar = structout.compile({"additionalProperties": {"additionalProperties": False}})
    text = Page(grammar.explain(f'{{"{EVIL}": {{"{EVIL}": 1}}}}')).text
    assert f"at /{EVIL}" in text and f'The key "{EVIL}" is not allowed' in text


def test_the_card_says_whether_other_keys_are_allowed():
    schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": {}}}
    assert Page(structout.compile(schema)).text.count("other keys") == 1
    assert "other keys are allowed" in Page(structout.compile(schema)).text
    assert "no other keys" in Page(structout.compile(JsonSchema(schema, closed=True))).text


def test_a_validator_is_not_said_to_be_left_out():
    def greet(name: Annotated[str, pydantic.AfterValidator(str.title), pydantic.Field(pattern=r"^\w+$")]): ...

    for spec in (greet.__annotations__["name"], Tools([greet])):
        text = Page(structout.compile(spec)).text
        assert "Checked only by pydanticvalidator" in text and "strict=False" not in text
        assert "matches ^\\w+$" in text and len(text) < 600


def test_the_place_is_marked():
    html = structout.compile(Regex("a+")).explain("aaXa")._repr_html_()
    assert "aa<span" in html and ">X</span>" in html


def test_large_specs_and_texts_are_cut_short():
    grammar = structout.compile({"properties": {f"key{number}": {"type": "string"} for number in range(500)}})
    shown, _, folded = Page(grammar).text.partition("471 more rows")
    assert "key28" in shown and "key29" not in shown and "key499" in folded
    doubling = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}} for n in range(40)}
    doubled = structout.compile({"$ref": "#/$defs/d0", "$defs": doubling | {"d40": {}}})
    assert "and more" in Page(doubled).text
    assert len(Page(grammar.explain("[" + "1,\n" * 5000 + "?" * 5000)).text) < 500


def test_a_matcher_shows_its_status_text_and_tokens():
    tokenizer = smollm()
    matcher = structout.compile(Choice(["I like dogs"]), tokenizer).matcher()
    assert matcher.accept(tokenizer.encode("I like"))
    assert matcher.allowed_tokens() == list(allowed(matcher.bitmask()))
    text = Page(matcher).text
    for part in ("open", "after 2 tokens", "I like", f"Allows {len(matcher.allowed_tokens())} tokens", "␣dogs"):
        assert part in text
    assert matcher.accept(tokenizer.encode(" dogs"))
    assert "can stop" in Page(matcher).text and "<|im_end|>" in Page(matcher).text
    assert matcher.accept(matcher.allowed_tokens()[0])
    assert "finished" in Page(matcher).text


def test_a_matcher_escapes_tokens_and_cuts_long_lists():
    pieces = [b"<b>", *(bytes([byte]) for byte in range(256)), b"</s>"]
    matcher = structout.compile(Regex("(?s).*"), Tokenizer(pieces, stop_tokens=[257])).matcher()
    assert matcher.accept([0] * 1000)
    text = Page(matcher).text
    assert "…<b><b>" in text and "</s><b>" in text and text.endswith(" more") and len(text) < 1000
