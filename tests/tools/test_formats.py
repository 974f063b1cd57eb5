"""Every tool format: whatever a model may finish is parsed into arguments that the schema accepts."""

import json
import random
import re
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field, TypeAdapter

import structout
from structout import GrammarError, Tools
from structout.tools.formats.notation import spellings
from structout.tools.formats.table import FORMATS
from structout.tools.formats.writing import write_calls
from tests.support.call_walks import AWKWARD, INTEGER, PLAIN, STRING, record, streamed, tokenizer_for, tools_of, walk
from tests.support.grammars import masks_let_through
from tests.support.tokenizers import llama3
from tests.support.validation import why_invalid

DISTINCT = sorted({id(form): name for name, form in reversed(FORMATS.items())}.values())
NOTE = record(text=STRING, size=INTEGER, bold={"type": "boolean"})
ARGUMENTS = {"text": 'é "<&\\\nx', "size": 3, "bold": True}
_DSML = "｜DSML｜"
_N = "]<]minimax[>["
# As the models' chat templates write the call, with TEXT for the raw string.
WRITTEN = {
    "qwen_3_coder": "<tool_call>\n<function=note>\n<parameter=text>\nTEXT\n</parameter>\n"
    "<parameter=size>\n3\n</parameter>\n<parameter=bold>\nTrue\n</parameter>\n</function>\n</tool_call>",
    "seed_oss": "<seed:tool_call>\n<function=note>\n<parameter=text>TEXT</parameter>\n<parameter=size>3</parameter>\n"
    "<parameter=bold>True</parameter>\n</function>\n</seed:tool_call>",
    "glm_4_7": "<tool_call>note<arg_key>text</arg_key><arg_value>TEXT</arg_value><arg_key>size</arg_key>"
    "<arg_value>3</arg_value><arg_key>bold</arg_key><arg_value>true</arg_value></tool_call>",
    "minimax": '\n<minimax:tool_call>\n<invoke name="note">\n<parameter name="text">TEXT</parameter>\n'
    '<parameter name="size">3</parameter>\n<parameter name="bold">true</parameter>\n</invoke>\n</minimax:tool_call>',
    "deepseek_v4": f'\n\n<{_DSML}tool_calls>\n<{_DSML}invoke name="note">\n'
    f'<{_DSML}parameter name="text" string="true">TEXT</{_DSML}parameter>\n'
    f'<{_DSML}parameter name="size" string="false">3</{_DSML}parameter>\n'
    f'<{_DSML}parameter name="bold" string="false">true</{_DSML}parameter>\n</{_DSML}invoke>\n</{_DSML}tool_calls>',
    "kimi_k3": '<|open|>tools<|sep|><|open|>call tool="note" index="1"<|sep|>'
    '<|open|>argument key="text" type="string"<|sep|>TEXT<|close|>argument<|sep|>'
    '<|open|>argument key="size" type="number"<|sep|>3<|close|>argument<|sep|>'
    '<|open|>argument key="bold" type="boolean"<|sep|>true<|close|>argument<|sep|>'
    "<|close|>call<|sep|><|close|>tools<|sep|>",
    "gemma_4": '<|tool_call>call:note{bold:true,size:3,text:<|"|>TEXT<|"|>}<tool_call|>',
    "minimax_m3": f'{_N}<tool_call>\n{_N}<invoke name="note">{_N}<text>TEXT{_N}</text>{_N}<size>3{_N}</size>'
    f"{_N}<bold>true{_N}</bold>{_N}</invoke>\n{_N}</tool_call>",
    "pythonic": f"[note(text={ARGUMENTS['text']!r}, size=3, bold=True)]",
    "nemotron_v2": f"<TOOLCALL>[{json.dumps({'name': 'note', 'arguments': ARGUMENTS})}]</TOOLCALL>",
}


def cut_anywhere(text, rng):
    cuts = sorted(rng.sample(range(len(text) + 1), len(text) // 3))
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True)]


@pytest.mark.parametrize("format", WRITTEN)
def test_what_a_template_writes_is_allowed_and_parsed(format):
    text = WRITTEN[format].replace("TEXT", ARGUMENTS["text"])
    tools = Tools(tools_of({"note": NOTE}), format=format, choice="required")
    grammar = structout.compile(tools, llama3())
    assert masks_let_through(grammar, text)
    assert [(call.name, call.arguments) for call in tools.parse(text).calls] == [("note", ARGUMENTS)]
    assert streamed(tools, text) == ([("note", ARGUMENTS)], "")
    for wrong in text.replace("note", "nope"), text.replace("size", "seize"), re.sub(r"\b3\b", "3.5", text):
        assert not masks_let_through(grammar, wrong)


def test_for_a_server_nothing_is_allowed_that_its_parser_would_misread():
    tools = Tools(tools_of({"note": record(size={"type": ["integer", "null"]})}), format="gemma_4")
    calls = [f"<|tool_call>call:note{{size:{word}}}<tool_call|>" for word in ("null", "None")]
    assert list(map(structout.compile(tools).matches, calls)) == [True, True]
    assert list(map(structout.compile(tools.for_server()).matches, calls)) == [True, False]


@pytest.mark.parametrize("format", DISTINCT)
def test_a_random_call_is_valid_once_parsed_and_the_stream_agrees(format):
    rng = random.Random(format)
    for name, schema in (PLAIN | AWKWARD).items():
        options = {"choice": rng.choice(["required", "auto"]), "key_order": rng.choice(["auto", "schema", "any"])}
        tools = Tools(tools_of({name: schema}), format=format, **options)
        grammar = structout.compile(tools, tokenizer_for(format, rng.choice(["added", "special", "none"])))
        for text in walk(grammar, rng.random()), grammar.sample(rng.randrange(100)):
            reply = tools.parse(text)
            assert grammar.matches(text), text
            assert reply.calls or options["choice"] == "auto"
            for call in reply.calls:
                assert why_invalid(schema, json.dumps(call.arguments)) is None, text
            calls, content = streamed(tools, cut_anywhere(text, rng))
            assert (calls, content) == ([(call.name, call.arguments) for call in reply.calls], reply.content), text


@pytest.mark.parametrize(
    ("format", "backend"), [("qwen_3_coder", "xgrammar"), ("deepseek_v4", "xgrammar"), ("gemma_4", "llguidance")]
)
def test_a_named_engine_allows_the_same_calls(format, backend):
    tools = Tools(tools_of(PLAIN), format=format, choice="required")
    ours, theirs = (structout.compile(tools, tokenizer_for(format), backend=name) for name in ("auto", backend))
    assert [walk(theirs, seed) for seed in range(3)] == [walk(ours, seed) for seed in range(3)]


def test_an_enum_comes_back_without_the_whitespace_that_a_parser_would_keep():
    grammar = structout.compile(Tools(tools_of({"f": record(side={"enum": ["front"]})}), format="qwen_3_coder"))
    call = "<tool_call>\n<function=f>\n<parameter=side>VALUE</parameter>\n</function>\n</tool_call>"
    verdicts = {"\nfront\n": True, "front": True, "\n\nfront\n": False, "\nfront \n": False}
    assert {value: grammar.matches(call.replace("VALUE", value)) for value in verdicts} == verdicts


def test_a_string_that_would_be_read_as_an_invalid_number_is_left_out():
    schema = record(n={"type": ["integer", "string"], "minimum": 10})
    grammar = structout.compile(Tools(tools_of({"f": schema}), format="glm_4_7"))
    call = "<tool_call>f<arg_key>n</arg_key><arg_value>VALUE</arg_value></tool_call>"
    assert [grammar.matches(call.replace("VALUE", value)) for value in ("12", "five", "5")] == [True, True, False]


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("pythonic", "[f(a=True)]", "[f(a=true)]"),
        ("pythonic", '[f(a={"b": [None]})]', '[f(a={"b": [null]})]'),
        ("pythonic", "<|python_start|>[f()]<|python_end|>", "[f()]<|python_end|>"),
        ("pythonic", "[f(a='<|end|>')]", "[f(a='<|python_end|>')]"),
        ("gemma_4", "<|tool_call>call:f{a:None}<tool_call|>", "<|tool_call>call:f{a:True}<tool_call|>"),
        (
            "minicpm5",
            '<function name="f"><param name="a"><![CDATA[x\n]]></param></function>',
            '<function name="f"><param name="a">x\n</param></function>',
        ),
    ],
)
def test_what_no_template_writes_and_a_server_misreads_is_left_out(format, good, bad):
    grammar = structout.compile(Tools(tools_of({"f": record(a={}, required=False)}), format=format, choice="f"))
    assert grammar.matches(good) and not grammar.matches(bad)


def test_lfm2_has_lists_as_python_writes_them_and_mappings_as_json():
    tools = Tools(tools_of({"f": record(a={"type": "array"}, b={"type": "object"})}), format="lfm2")
    text = """<|tool_call_start|>[f(a=['x', "it's", True, None, {'n': 1}], b={"on": true})]<|tool_call_end|>"""
    assert structout.compile(tools).matches(text)
    assert tools.parse(text).calls[0].arguments == {"a": ["x", "it's", True, None, {"n": 1}], "b": {"on": True}}


def test_a_marker_that_is_one_token_must_be_that_token():
    tokenizer = tokenizer_for("qwen_3_coder")
    matcher = structout.compile(Tools(tools_of(PLAIN), format="qwen_3_coder", choice="required"), tokenizer).matcher()
    assert not matcher.accept(ord("<"))
    assert matcher.accept(tokenizer.pieces.index(b"<tool_call>"))


def test_a_stream_passes_text_on_as_it_comes():
    parser = Tools(tools_of({"note": NOTE}), format="qwen_3_coder").stream()
    assert parser.feed("Well. <tool") == [{"content": "Well."}]
    [head] = parser.feed("_call>\n<function=note>\n<parameter=text>\nOnce up")
    assert head["tool_calls"][0]["function"] == {"name": "note", "arguments": '{"text": "Once up'}
    assert parser.feed("on</para") == [{"tool_calls": [{"index": 0, "function": {"arguments": "on"}}]}]
    with pytest.raises(structout.StructoutError, match="cut off"):
        parser.finish()


@pytest.mark.parametrize("format", ["hermes", "qwen_3_coder"])
def test_an_odd_tool_does_not_sink_the_others(format):
    odd = [
        {"type": "web_search"},
        {"type": "custom", "name": "shell"},
        {"name": "bad", "parameters": {"type": "strng"}},
    ]
    given = [*odd, *tools_of({"note": NOTE})]
    grammar = structout.compile(Tools(given, format=format, choice="required", strict=False))
    reasons = [entry.reason.partition(":")[0] for entry in grammar.unenforced]
    assert reasons == ["tool 0", 'tool "shell"', 'tool "bad"']
    for name, schema in ("note", NOTE), ("bad", record(anything=INTEGER)):
        assert grammar.matches(structout.compile(Tools(tools_of({name: schema}), format=format, choice=name)).sample())
    with pytest.raises(GrammarError, match='tool "bad"'):
        structout.compile(Tools(given[2:], format=format))


def call_of(format, arguments, name="f"):
    return write_calls(FORMATS[format], [{"name": name, "arguments": arguments}])


def arguments_in(tools, text):
    """Of a call that the grammar allows, and that the stream reads alike."""
    assert structout.compile(tools).matches(text), text
    (call,) = tools.parse(text).calls
    assert streamed(tools, text)[0] == [(call.name, call.arguments)]
    return call.arguments


@pytest.mark.parametrize("format", DISTINCT)
def test_the_calls_that_we_write_for_a_prompt_are_valid(format):
    arguments = {"tags": ["a b", "7"], "point": {"x": -2.5, "label": "it's"}}
    assert arguments_in(Tools(tools_of(PLAIN), format=format), call_of(format, arguments, "nested")) == arguments


@pytest.mark.parametrize("format", DISTINCT)
def test_whatever_the_grammar_allows_around_calls_is_parsed(format):
    """Texts of whole calls, torn calls and prose that looks like them."""
    rng, form = random.Random(format), FORMATS[format]
    call, stranger = call_of(format, {}, "ping"), call_of(format, {}, "len")
    prose = ["[two words", "[len(", "[ping", "[ping]", "[ping <", '{"a": 1}', '"name"', "[{", "<", "x", " ", "\n", ";"]
    enclosures = [template for template in (form.answer, form.preamble) if template]
    tried = 0
    for choice, parallel in ("auto", True), ("auto", False), ("none", True):
        tools = Tools(tools_of({"ping": record()}), format=format, choice=choice, parallel=parallel)
        grammar = structout.compile(tools)
        for _ in range(150):
            torn = [one[: rng.randrange(len(one))] for one in (call, stranger)] + [call[rng.randrange(len(call)) :]]
            pieces = rng.choices([*prose, *torn * 2, *[call] * 4, stranger], k=rng.randint(1, 4))
            if enclosures and rng.random() < 0.8:
                cut = rng.choice([1, len(pieces) - 1, len(pieces)])
                spelling = "".join(rng.choice(spellings(rng.choice(enclosures))))
                pieces[:cut] = [spelling.replace("$answer", "".join(pieces[:cut]))]
            if grammar.matches(text := "".join(pieces)):
                tried += 1
                reply = tools.parse(text)
                assert len(reply.calls) >= text.count(call), text
                assert streamed(tools, cut_anywhere(text, rng)) == ([one[:2] for one in reply.calls], reply.content)
    assert tried >= 20


@pytest.mark.parametrize("text", ["See [the manual](a.md).", "rows[len(rows) - 1]", "[ping] [ping (x) [pinged()]"])
def test_pythonic_prose_may_have_brackets(text):
    tools = Tools(tools_of({"ping": record()}), format="pythonic")
    assert structout.compile(tools).matches(f"{text} [ping()]") and tools.parse(text) == ([], text)
    assert tools.parse(f"{text} [ping()]") == ([("ping", {}, None)], text)
    silenced = Tools(tools_of({"ping": record()}), format="pythonic", choice="none")
    assert not structout.compile(silenced).matches("[ping(")


@pytest.mark.parametrize("format", ["qwen_3_coder", "glm_4_7", "minimax_m3", "gemma_4", "pythonic", "hermes"])
def test_a_decimal_keeps_its_digits(format):
    def f(free: Decimal, bounded: Annotated[Decimal, Field(gt=0)], many: list[Decimal], rough: float):
        return [free, bounded, many, rough]

    tools, long = Tools([f], format=format), "1.234567890123456789"
    text = call_of(format, {"free": 111, "bounded": 222, "many": [111, 2.5], "rough": 111})
    text = text.replace("111", long).replace("222", "19.90")
    assert arguments_in(tools, text) == {"free": long, "bounded": "19.90", "many": [long, 2.5], "rough": float(long)}
    assert json.loads(tools.run(tools.parse(text))[0]["content"]) == [long, "19.90", [long, "2.5"], float(long)]
    as_pydantic_writes_it = record(n=TypeAdapter(Decimal).json_schema())
    text = call_of(format, {"n": 111}).replace("111", long)
    assert arguments_in(Tools(tools_of({"f": as_pydantic_writes_it}), format=format), text) == {"n": long}


def tagged(first, second, **more):
    text, number = STRING | {"minLength": 4}, {"type": ["integer", "boolean"], "minimum": 10}
    return {"oneOf": [record(kind=first, value=text), record(kind=second, value=number)], **more}


BY_CONDITION = record(kind={"enum": ["code", "row"]}, value={"type": ["string", "integer", "boolean"]}) | {
    "if": {"properties": {"kind": {"const": "code"}}},
    "then": {"properties": {"value": STRING}},
    "else": {"properties": {"value": {"type": ["integer", "boolean"]}}},
}


@pytest.mark.parametrize("format", ["qwen_3_coder", "glm_4_7", "minimax_m3", "functiongemma"])
@pytest.mark.parametrize(
    ("schema", "for_text", "for_number"),
    [
        (tagged({"const": "code"}, {"const": "row"}), "code", "row"),
        (tagged({"enum": ["a", "b"]}, {"$ref": "#/$defs/c"}, **{"$defs": {"c": {"enum": ["c"]}}}), "b", "c"),
        (tagged({"const": True}, {"const": False}), True, False),
        (tagged({"const": 1}, {"const": 2}), 1, 2),
        (BY_CONDITION, "code", "row"),
    ],
)
def test_a_tag_decides_whether_a_value_is_a_string(format, schema, for_text, for_number):
    tools = Tools(tools_of({"f": schema}), format=format, choice="f", key_order="any")
    for kind, value in (for_text, "12345"), (for_text, "true"), (for_number, 12345), (for_number, True):
        for arguments in {"kind": kind, "value": value}, {"value": value, "kind": kind}:
            assert repr(arguments_in(tools, call_of(format, arguments))) == repr(arguments)


def test_a_tag_that_does_not_decide_leaves_the_lookalikes_out():
    grammar = structout.compile(Tools(tools_of({"f": tagged({"enum": ["a", "b"]}, {"const": "b"})}), format="glm_4_7"))
    verdicts = [grammar.matches(call_of("glm_4_7", {"kind": "b", "value": value})) for value in ("five", "-500")]
    assert verdicts == [True, False]


@pytest.mark.parametrize(
    "header", ["<|channel|>analysis to=functions.f <|constrain|>json", " to=functions.f<|channel|>analysis json"]
)
def test_harmony_may_think_remark_and_call_on_the_analysis_channel(header):
    tools, tokenizer = Tools(tools_of({"f": record()}), format="harmony"), tokenizer_for("harmony", "special")
    turn = "<|end|><|start|>assistant"
    call, remark = f"{header}<|message|>{{}}<|call|>", f"<|channel|>commentary<|message|>I will check.{turn}"
    assert tools.parse(remark + call) == ([("f", {}, None)], "I will check.")
    assert tools.parse(f"{remark}<|channel|>final<|message|>No.") == ([], "I will check.\nNo.")
    reasoning = structout.Reasoning(start="<|channel|>analysis<|message|>", end=turn)
    for text in call, remark + call, f"{reasoning.start}Hm.{turn}{remark}{call}":
        pieces = re.findall(r"<\|\w+\|>|.", text)
        matcher = structout.compile(tools, tokenizer).matcher(reasoning=reasoning)
        assert matcher.accept([tokenizer.pieces.index(piece.encode()) for piece in pieces]) and matcher.can_stop, text


@pytest.mark.parametrize(
    ("format", "schema", "key"),
    [
        ("gemma_4", record(required=False, **{"page[size]": INTEGER}), "page[size]"),
        ("gemma_4", record(inner={"type": "object", "propertyNames": {"enum": ["a", "b:c"]}}), "b:c"),
        ("pythonic", record(required=False, **{"$top": INTEGER}), "$top"),
        ("minimax_m3", record(inner=record(required=False, invoke=INTEGER)), "invoke"),
    ],
)
def test_a_key_that_cannot_be_written_is_reported(format, schema, key):
    with pytest.warns(UserWarning, match="cannot write the key"):
        grammar = structout.compile(Tools(tools_of({"f": schema}), format=format))
    assert list(grammar.warnings) == [f'tool "f": this format cannot write the key "{key}"']


def test_a_required_key_that_cannot_be_written_is_refused():
    with pytest.raises(GrammarError, match='tool "f": this format cannot write the key "a>b"'):
        structout.compile(Tools(tools_of({"f": record(**{"a>b": INTEGER})}), format="qwen_3_coder"))
    assert not structout.compile(Tools(tools_of({"f": record(a=record(**{"it's": INTEGER}))}), format="lfm2")).warnings
