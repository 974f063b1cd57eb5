import json

import pytest
import xgrammar
from xgrammar.testing import _is_grammar_accept_string

from structout.errors import GrammarError
from structout.tools.formats.table import FORMATS
from structout.tools.reply import ToolCall
from structout.tools.spec import Tools
from tests.support.layouts import language, syntax_of, vocabulary
from tests.support.tool_calls import JSON_FORMATS, TOOLS, marked, written

GOOD = [("weather", {"city": "Paris"}), ("ping", {})]
BAD = [("weather", {}), ("weather", {"city": 1}), ("ping", {"city": "Paris"}), ("weathe", {"city": "Paris"})]
ANSWER = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


@pytest.fixture(
    params=[(format, special) for format in sorted({*JSON_FORMATS} - {"qwen"}) for special in (False, True)], ids=str
)
def model(request):
    """Writes and judges outputs in one format, whose markers are all text or all special tokens."""
    format, special = request.param

    class Model:
        tokenizer = vocabulary(*FORMATS[format].markers) if special else vocabulary()
        mixes_text_and_calls = format != "harmony"

        def calls(self, *calls):
            return written(format, calls)

        def answer(self, text):
            return text if self.mixes_text_and_calls else f"<|channel|>final<|message|>{text}<|return|>"

        def tools(self, **options):
            return Tools(TOOLS, format=format, **options)

        def language(self, **options):
            allows = language(self.tools(**options), self.tokenizer)
            return lambda text: allows(marked(text, format) if special else text)

    return Model()


def test_auto_allows_text_and_good_calls_only(model):
    allows = model.language()
    assert allows(model.answer('Plain text, {braces} and "quotes".'))
    assert allows(model.calls(*GOOD))
    assert allows("Let me look.\n" + model.calls(GOOD[0]) + " Done.") == model.mixes_text_and_calls
    for call in BAD:
        assert not allows(model.calls(call))
        assert not allows(model.calls(GOOD[0], call))
        assert not allows(model.answer("Hm. " + model.calls(call)))
    assert not allows(model.calls(GOOD[0])[:-1] + "?")


def test_required_allows_only_calls(model):
    allows = model.language(choice="required")
    assert allows(model.calls(GOOD[1])) and allows(model.calls(*GOOD, *GOOD))
    assert not any(map(allows, ["", model.answer("text"), "text " + model.calls(*GOOD), model.calls(BAD[0])]))


def test_none_allows_no_call(model):
    allows = model.language(choice="none")
    assert allows(model.answer("text"))
    assert not allows(model.calls(GOOD[0])) and not allows(model.answer(model.calls(GOOD[0])))


def test_a_name_asks_for_one_call_of_that_tool(model):
    allows = model.language(choice="ping")
    assert allows(model.calls(GOOD[1]))
    assert not allows(model.calls(GOOD[0])) and not allows(model.calls(GOOD[1], GOOD[1]))


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_without_parallel_there_is_one_call(model, choice):
    allows = model.language(choice=choice, parallel=False)
    assert allows(model.calls(GOOD[0]))
    assert not allows(model.calls(*GOOD)) and not allows(model.calls(GOOD[0]) + model.calls(GOOD[1]))


def test_with_a_response_the_output_is_calls_or_that(model):
    allows, tools = model.language(response=ANSWER), model.tools(response=ANSWER)
    answer = '{"name": "weather", "more": 1}'
    assert allows(model.calls(*GOOD)) and allows(model.answer(answer))
    assert not any(map(allows, [model.answer("text"), model.answer("{}"), model.calls(BAD[0])]))
    assert tools.parse(model.answer(answer)) == ([], answer)
    assert [call[:2] for call in tools.parse(model.calls(*GOOD)).calls] == GOOD


@pytest.mark.parametrize("format", ["llama", "qwen_3", "exaone", "kimi", "deepseek_r1", "deepseek_v3_1", "harmony"])
def test_our_examples_are_what_xgrammar_expects(format):
    tag = xgrammar.get_model_structural_tag(format, TOOLS, "required", reasoning=False)
    assert _is_grammar_accept_string(xgrammar.Grammar.from_structural_tag(tag), written(format, GOOD))


def test_the_spelling_of_a_special_marker_is_not_allowed():
    allows = language(Tools(TOOLS), vocabulary("<tool_call>", "</tool_call>"))
    assert not any(map(allows, [written("hermes", GOOD), "a <tool_call> b", "</tool_call>"]))


@pytest.mark.parametrize(
    "call",
    [
        '{"name":"weather","parameters":%s}',
        '{\n  "name": "weather",\n  "parameters": %s\n}',
        '{"type": "function", "name": "weather", "parameters": %s}',
        '<|python_tag|>{"name": "weather", "parameters": %s}',
    ],
)
def test_llamas_calls_are_checked_however_they_are_spelled(call):
    tools = Tools(TOOLS, format="llama")
    allows = language(tools)
    assert allows(call % '{"city": "Paris"}')
    assert not allows(call % "{}")
    assert tools.parse(call % '{"city": "Paris"}') == ([ToolCall(*GOOD[0])], "")


def test_llama_cannot_slip_a_call_into_free_text():
    allows = language(Tools(TOOLS, format="llama"))
    assert allows('{"age": 1} and the "name" of it')
    assert not allows('{"parameters": {}, "name": "weather"}')
    assert not allows('{"name"' + " " * 100 + ': "weather", "parameters": {}}')


def test_a_response_that_would_be_llamas_call_is_refused():
    with pytest.raises(GrammarError, match="is a call"):
        syntax_of(Tools(TOOLS, format="llama", response={"properties": {"name": {}, "parameters": {}}}))
    allows = language(Tools(TOOLS, format="llama", response={"properties": {"parameters": {}}}))
    assert allows('{"parameters": {}}') and not allows('{"parameters": {}, "name": "weather"}')


def test_harmony_ends_in_front_of_its_stop_tokens():
    tools = Tools(TOOLS, format="harmony")
    allows = language(tools, vocabulary(*FORMATS["harmony"].markers, stops=("<|call|>", "<|return|>")))
    call, answer = written("harmony", GOOD[:1]).removesuffix("<|call|>"), "<|channel|>final<|message|>Hi"
    assert allows(marked(call, "harmony")) and allows(marked(answer, "harmony"))
    assert not allows(marked(call[:-1], "harmony"))
    assert (tools.parse(call), tools.parse(answer)) == (([ToolCall(*GOOD[0])], ""), ([], "Hi"))


@pytest.mark.parametrize("format", ["hermes", "mistral_v11"])
def test_names_stay_plain_text(format):
    names = ['a"b\\c\n', "(x|y)*~$id", "é", "get", "get_all"]
    tools = Tools([{"name": name} for name in names], format=format, choice="required")
    text = written(format, [(name, {}) for name in names])
    assert language(tools)(text)
    assert not language(tools)(written(format, [("x", {})]))
    assert [call.name for call in tools.parse(text).calls] == names


def test_arguments_are_an_object_whatever_the_schema_allows():
    allows = language(Tools([{"name": "f", "parameters": {}}]))
    assert allows(written("hermes", [("f", {"a": [1]})])) and not allows(written("hermes", [("f", 1)]))


def test_each_tool_has_its_own_definitions():
    def tool(name, kind):
        return {
            "name": name,
            "parameters": {"$defs": {"T": {"type": kind}}, "properties": {"a": {"$ref": "#/$defs/T"}}},
        }

    allows = language(Tools([tool("f", "string"), tool("g", "integer")]))
    assert allows(written("hermes", [("f", {"a": ""}), ("g", {"a": 1})]))
    assert not allows(written("hermes", [("g", {"a": ""})]))


BACKREFERENCE = {"name": "odd", "parameters": {"properties": {"a": {"pattern": r"(a)\1"}}}}


def test_a_refusal_names_the_tool():
    with pytest.raises(GrammarError, match='tool "odd": ') as raised:
        syntax_of(Tools([*TOOLS, BACKREFERENCE]))
    assert raised.value.pointer == "/properties/a/pattern"
    with pytest.raises(GrammarError, match=r'tool "list": .*must be a JSON object'):
        syntax_of(Tools([{"name": "list", "parameters": {"type": "array"}}]))
    (dropped,) = syntax_of(Tools([BACKREFERENCE], strict=False)).unenforced
    assert dropped.reason.startswith('tool "odd": ')


def test_a_tool_that_cannot_be_called_is_not_compiled():
    assert language(Tools([*TOOLS, BACKREFERENCE], choice="ping"))(written("hermes", [GOOD[1]]))


def test_the_envelope_may_be_compact_or_indented():
    allows = language(Tools(TOOLS))
    for options in {"separators": (",", ":")}, {"indent": 4}:
        assert allows(f"<tool_call>{json.dumps({'name': 'weather', 'arguments': GOOD[0][1]}, **options)}</tool_call>")
