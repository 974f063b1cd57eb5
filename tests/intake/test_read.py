import re

import pytest

from structout.errors import GrammarError, LimitError
from structout.specs import Choice, Ebnf, JsonSchema, Lark, Regex
from tests.support.layouts import language, syntax_of

PAIR = {"type": "object", "properties": {"a": {}, "b": {}}}


@pytest.mark.parametrize(
    ("spec", "allowed", "refused"),
    [
        (Regex("a|ab"), "ab", "abb"),
        (re.compile("a.", re.IGNORECASE | re.DOTALL), "A\n", "b\n"),
        (Choice(["a|b", '6" \\ nail\n', ""]), '6" \\ nail\n', "a"),
        (Ebnf('root ::= "a"+\r\n'), "aa", ""),
        (Lark('\ufeffstart: "a"+\r\n'), "aa", ""),
        (Lark('start: "=" %json {"type": "integer"}'), "=1", "=1.5"),
        (PAIR | {"required": ["a"]}, '{"b": 1, "a": 2, "c": 3}', '{"c": 1, "a": 2}'),
        (JsonSchema(PAIR, key_order="schema"), '{"a": 1, "c": 2}', '{"b": 1, "a": 2}'),
        (JsonSchema(PAIR, key_order="any", closed=True), '{"b": 1, "a": 2}', '{"c": 2}'),
        (JsonSchema(PAIR, max_whitespace=0), '{"a":1}', '{"a": 1}'),
        (JsonSchema({"$ref": "urn:n"}, registry={"urn:n": {"type": "null"}}), "null", "1"),
    ],
)
def test_each_kind_and_option_reaches_the_language(spec, allowed, refused):
    allows = language(spec)
    assert allows(allowed)
    assert not allows(refused)


@pytest.mark.parametrize("spec", [False, Regex(r"[^\s\S]"), Regex("(?=b)a"), Ebnf('root ::= "a" root')])
def test_an_empty_language_is_refused(spec):
    with pytest.raises(GrammarError):
        syntax_of(spec)


def test_size_is_checked_before_anything_is_read():
    with pytest.raises(LimitError) as raised:
        syntax_of(Regex("(" * 11), spec_bytes=10)
    assert (raised.value.limit, raised.value.needed) == ("spec_bytes", 11)


def test_what_the_normalizer_reports_is_passed_on():
    syntax = syntax_of(JsonSchema({"pattern": r"(a)\1", "requried": ["a"]}, strict=False))
    assert [(entry.keyword, entry.pointer) for entry in syntax.unenforced] == [("pattern", "/pattern")]
    assert "requried" in syntax.warnings[0]


def test_a_list_of_fields_is_not_taken_for_a_schema_in_silence():
    assert "allows any value" in syntax_of({"name": "string"}).warnings[-1]
    assert syntax_of({"title": "Anything", "$comment": "on purpose"}).warnings == ()
