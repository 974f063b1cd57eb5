import dataclasses
import pickle
from random import Random

import pytest
from rich.console import Console

import structout
from structout import Choice, Ebnf, JsonSchema, Lark, Regex, StructoutError, StructuralTag, Tools
from tests.support.schemas import random_schema

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2, "maxLength": 5},
        "age": {"type": "integer", "minimum": 0, "maximum": 150},
        "color": {"enum": ["red", "green"]},
        "a/b~": {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "minItems": 1, "maxItems": 2},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}
AL = '{"name": "Al", "age": 3'
SUMS = Ebnf('root ::= term (("+" | "*") term)*\nterm ::= [0-9]+ | "(" root ")" | "sqrt(" root ")" | "π"')
MANY = [f"{first}{second}" for first in "abcdef" for second in "xyz"]
TAG = {"type": "tag", "begin": "<a>", "content": {"type": "json_schema", "json_schema": PERSON}, "end": "</a>"}


def weather(city: str, days: int = 1): ...
def weekday(date: str): ...


TOOLS = Tools([weather, weekday])
CALL = 'Well [{"x: <tool_call>{"name": "weather", "arguments": '

# The text leaves the grammar at the bar.
CASES = [
    (PERSON, "|", "", "an object"),
    (PERSON, "| {", "", "an object"),
    (JsonSchema(PERSON, key_order="schema"), "{|", "", 'the key "name"'),
    (PERSON, "{|}", "", 'the keys "name" and "age"'),
    (PERSON, '{"name"|', "/name", '":"'),
    (PERSON, '{"name": |3', "/name", "a string of 2 to 5 characters"),
    (PERSON, '{"name": "A|"', "/name", "at least 2 characters"),
    (PERSON, '{"name": "é😀\\n\\u00e9e|f"', "/name", "at most 5 characters"),
    (PERSON, '{"name": "Al|', "/name", "the rest of the string and its closing quote"),
    (PERSON, '{"name": "A|\nl"', "/name", "an escape sequence in place of a control character"),
    (PERSON, '{"name": "A\\|x"', "/name", "a valid escape sequence"),
    (PERSON, '{"name": "Al"|}', "", 'the key "age"'),
    (PERSON, '{"name": "Al", "age": 20|0}', "/age", "an integer from 0 to 150"),
    (PERSON, AL + "|.5}", "/age", "an integer from 0 to 150"),
    (PERSON, AL + "|", "", '"," or "}"'),
    (PERSON, AL + ",|}", "", 'one of the keys "color" or "a/b~"'),
    (PERSON, AL + "}|\n", "", "the end of the text"),
    (PERSON, AL + ', "a|ge": 3}', "", "a key that has not been used"),
    (PERSON, AL + ', "color": "gr|ay"}', "/color", 'one of "red", "green"'),
    (PERSON, AL + ', "a/b~": [|]}', "/a~1b~0", "at least 1 item"),
    (PERSON, AL + ', "a/b~": ["a", |1]}', "/a~1b~0/1", "a string"),
    (PERSON, AL + ', "a/b~": ["a", "a|"]}', "/a~1b~0/1", "an item that has not been used"),
    (PERSON, AL + ', "a/b~": ["a", "b"|, "c"]}', "/a~1b~0", "at most 2 items"),
    (JsonSchema(PERSON, max_whitespace=1), '{"name": | "Al"', "/name", "at most 1 character of whitespace"),
    (True, '{"a": [{"b": 1, "b|": 2}]}', "/a/0", "a key that has not been used"),
    (True, '[1, {"a": tru|}]', "/1/a", "any JSON value"),
    ({"uniqueItems": True}, "[1, 1.0|]", "/1", "an item that has not been used"),
    ({"uniqueItems": True}, "[true, |true]", "/1", "an item that has not been used"),
    ({"uniqueItems": True}, '[{"a": 1}, {"a": 1|}]', "/1", "an item that has not been used"),
    ({"uniqueItems": True}, "[[1, 2|}", "/0", '"," or "]"'),
    ({"contains": {"const": 1}}, "[2|]", "", 'another item that matches "contains"'),
    ({"maxProperties": 1}, '{"a": 1|, "b": 2}', "", "at most 1 key"),
    ({"minProperties": 2}, '{"a": 1|}', "", "at least 2 keys"),
    ({"propertyNames": {"pattern": "^x"}}, '{"|a": 1}', "", "a key that is a string that matches ^x"),
    ({"type": "string", "pattern": r"^\d+$"}, '"1|a"', "", r"a string that matches ^\d+$"),
    ({"type": "string", "format": "date"}, '"2024-02-|30"', "", 'a date such as "2025-07-02"'),
    ({"type": ["number", "null"], "exclusiveMinimum": 0.5}, "|[", "", "a number above 0.5 or null"),
    (
        {"type": "integer", "multipleOf": 5, "maximum": 20},
        "1|2",
        "",
        "an integer of at most 20 that is a multiple of 5",
    ),
    ({"type": "integer"}, "12| ", "", "the end of the text"),
    ({"type": "boolean"}, "|1", "", "true or false"),
    ({"enum": MANY}, '"e|q"', "", 'one of "ex", "ey", "ez"'),
    (Regex(r"\d{3}-[a-z]+"), "12|x", None, "a digit"),
    (Regex(r"\d{3}-[a-z]+"), "123-a|!", None, "a lower-case letter or the end of the text"),
    (Regex(r"[^,;]+"), "|,", None, 'any character but "," or ";"'),
    (Regex(r"on (Monday|Tuesday)"), "on Mo|on", None, 'one of "Monday", "Tuesday"'),
    (Choice(["yes", "no", "not sure"]), "ye|p", None, 'one of "yes", "no", "not sure"'),
    (Choice(["yes", "no"]), "no|t", None, "the end of the text"),
    (Choice(MANY), "|", None, 'one of "ax", "ay", "az", "bx", "by", "bz", "cx", "cy" and 10 more'),
    (SUMS, "π+|", None, 'a digit, "(", "sqrt" or "π"'),
    (SUMS, "(π|ρ", None, '")", "*" or "+"'),
    (SUMS, "(|ρ", None, 'a digit, "(", "sqrt" or "π"'),
    (Lark('start: "[" start* "]" | "x"'), "[[x]]|]", None, "the end of the text"),
    (Lark('start: "=" v\nv: %json {"items": {"type": "null"}}'), "=[null, |1]", "/1", "null"),
    (TOOLS, '<tool_call>{"name": "we|t', None, 'one of "weather", "weekday"'),
    (TOOLS, CALL + "|3", "", "an object"),
    (TOOLS, CALL + '{"city": "Oslo", "days": |"2"', "/days", "an integer"),
    (TOOLS, CALL + '{"city": "Oslo"}}|', None, '"</tool_call>"'),
    (TOOLS, CALL + '{"city": "Oslo"}}</tool_call>' + CALL + '{"city": |1', "/city", "a string"),
    (StructuralTag(TAG), '<a>{"name": "Al"|}</a>', "", 'the key "age"'),
]


@pytest.mark.parametrize(("spec", "marked", "pointer", "expected"), CASES)
def test_place_and_expectation(spec, marked, pointer, expected):
    explanation = structout.compile(spec).explain(marked.replace("|", ""))
    assert not explanation
    assert (explanation.offset, explanation.pointer, explanation.expected) == (marked.index("|"), pointer, expected)


@pytest.mark.parametrize(
    ("schema", "key_order", "text"),
    [
        (PERSON, "auto", '{"age": 3, "name": "Al"}'),
        (PERSON, "schema", AL + ', "a/b~": ["x"], "color": "red"}'),
        ({"properties": {"a": {}, "b": {}}}, "schema", '{"b": 1, "a": 2}'),
        ({"properties": {"a": {}}, "required": ["a"]}, "auto", '{"other": 1, "a": 2}'),
    ],
)
def test_a_key_that_is_only_out_of_order(schema, key_order, text):
    explanation = structout.compile(JsonSchema(schema, key_order=key_order)).explain(text)
    assert 'out of order; JsonSchema(schema, key_order="any") allows it' in explanation.hint
    assert explanation.hint in str(explanation)
    assert structout.compile(JsonSchema(schema, key_order="any")).matches(text)


def test_order_is_not_blamed_for_other_faults():
    grammar = structout.compile(PERSON)
    assert grammar.explain('{"age": 3}').hint is None
    assert grammar.explain(AL + ', "colour": "red"}').hint == 'The key "colour" is not allowed.'


def test_a_text_that_matches():
    explanation = structout.compile(PERSON).explain(AL + "}")
    assert explanation
    assert (explanation.offset, explanation.expected, str(explanation)) == (24, None, "The text matches.")


def test_the_caret_allows_for_wide_characters():
    explanation = structout.compile(PERSON).explain('{\n"name": "日本", "age": 200\n}')
    assert (explanation.line, explanation.column) == (2, 24)
    assert str(explanation).splitlines() == [
        "line 2, column 24, at /age: expected an integer from 0 to 150, but found 200",
        '  "name": "日本", "age": 200',
        "                           ^",
    ]


def test_a_terminal_gets_colour_and_none_of_the_texts_own_escapes():
    explanation = structout.compile(Regex("[^!]*")).explain("x" * 5000 + "[bold]\x1b[2J!" + "y" * 5000)
    assert "\x1b" not in str(explanation) and len(str(explanation)) < 300
    console = Console(force_terminal=True, color_system="standard", no_color=False, width=200)
    with console.capture() as capture:
        console.print(explanation)
    assert "[bold]\\u001b[2J\x1b[1;31m!" in capture.get()


def test_it_is_a_frozen_value():
    explanation = structout.compile(PERSON).explain("[")
    assert {pickle.loads(pickle.dumps(explanation))} == {explanation}
    with pytest.raises(dataclasses.FrozenInstanceError):
        explanation.offset = 1


@pytest.mark.filterwarnings("ignore::UserWarning")  # Random schemas are full of slips.
def test_any_damage_is_explained_where_a_matcher_stops():
    after_any_text = {
        "type": "sequence",
        "elements": [{"type": "any_text"}, {"type": "json_schema", "json_schema": {}}],
    }
    specs = [*(random_schema(Random(seed)) for seed in range(100)), *[TOOLS, SUMS, StructuralTag(after_any_text)] * 10]
    rng, faults = Random(0), 0
    for seed, spec in enumerate(specs):
        try:
            grammar = structout.compile(spec)
        except StructoutError:
            continue
        text = grammar.sample(seed)
        for _ in range(6):
            at = rng.randrange(len(text))
            damaged = (
                text[:at] + rng.choice([*'",:{}[]x1\\ ', text[at // 2 : at]]) + text[at + rng.choice([0, 1, 999]) :]
            )
            if not (explanation := grammar.explain(damaged)):
                faults += 1
                taken = damaged.encode()[: grammar.matcher().validate(damaged.encode())]
                assert explanation.offset == len(taken.decode(errors="ignore"))
                assert explanation.expected and explanation.expected in str(explanation)
    assert faults > 400
