import json

import pytest

from structout import GrammarError, TokenizerError, detect_tool_format
from tests.support.commands import structout
from tests.support.gguf import tiny_vocabulary, write_gguf
from tests.support.pretrained import auto_tokenizer
from tests.support.tokenizers import GPT2, SMOLLM


def template(call, before="", after=""):
    """`call` is Jinja for one call, of the function `f`."""
    calls = f"{before}{{% for call in m.tool_calls %}}{{% set f = call.function %}}{call}{{% endfor %}}{after}"
    turn = "{{ m.content or '' }}{% if m.tool_calls %}" + calls + "{% endif %}"
    return "{% for m in messages %}<|{{ m.role }}|>" + turn + "<|end|>{% endfor %}<|assistant|>"


def each_argument(written):
    written = written.replace("{{ value }}", "{{ value if value is string else value | tojson }}")
    return "{% for key, value in f.arguments.items() %}" + written + "{% endfor %}"


JSON_CALL = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
TEMPLATES = {
    "hermes": template(f"<tool_call>\n{JSON_CALL}\n</tool_call>"),
    "xlam": template(JSON_CALL + "{{ ', ' if not loop.last }}", "[", "]"),
    "nemotron_v2": template(JSON_CALL + "{{ ', ' if not loop.last }}", "<TOOLCALL>[", "]</TOOLCALL>"),
    "qwen_3_coder": template(
        "<tool_call>\n<function={{ f.name }}>\n"
        + each_argument("<parameter={{ key }}>\n{{ value }}\n</parameter>\n")
        + "</function>\n</tool_call>"
    ),
    "glm_4_7": template(
        "<tool_call>{{ f.name }}"
        + each_argument("<arg_key>{{ key }}</arg_key><arg_value>{{ value }}</arg_value>")
        + "</tool_call>"
    ),
}


@pytest.mark.parametrize("format", TEMPLATES)
def test_a_format_is_known_by_what_the_template_writes(format):
    assert detect_tool_format(TEMPLATES[format]) == format


def test_a_template_may_append_to_a_list_in_a_namespace():
    """The calls are written from that list, so it is not enough to skip the statement."""
    gather = template("{%- set _ = seen.calls.append(f) -%}", "{% set seen = namespace(calls=[]) %}", "WRITE")
    write = f"{{% for f in seen.calls %}}<tool_call>{JSON_CALL}</tool_call>{{% endfor %}}"
    assert detect_tool_format(gather.replace("WRITE", write)) == "hermes"


def test_every_source_gives_its_template(tmp_path):
    text = TEMPLATES["glm_4_7"]
    gguf = write_gguf(tmp_path / "hermes.gguf", tiny_vocabulary(), more=lambda writer: writer.add_chat_template(text))
    tokenizer = type(auto_tokenizer()).from_pretrained(SMOLLM, chat_template=text)
    tokenizer.save_pretrained(tmp_path / "saved")
    (listed := tmp_path / "listed").mkdir()
    templates = [{"name": "default", "template": "{{ 1 }}"}, {"name": "tool_use", "template": text}]
    (listed / "tokenizer_config.json").write_text(json.dumps({"chat_template": templates}))
    sources = [gguf, tokenizer, tmp_path / "saved", tmp_path / "saved" / "chat_template.jinja", listed]
    assert [detect_tool_format(source) for source in sources] == ["glm_4_7"] * len(sources)
    checks = json.loads(structout("smoke", gguf, "--json").out)["checks"]
    assert {"name": "tool format", "status": "ok", "detail": "glm_4_7"} in checks


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (template("CALL {{ f.name }} WITH {{ f.arguments }}"), GrammarError, "structout lacks: .*CALL forecast WITH"),
        (template(f"<tool_call>{JSON_CALL}</tool_call>", "<all_calls>", "</all_calls>"), GrammarError, "lacks"),
        (SMOLLM, GrammarError, "writes no tool calls"),
        (GPT2, TokenizerError, "has no chat template"),
        ("{% if %}", GrammarError, "TemplateSyntaxError"),
        ("{{ messages.pop() }}", GrammarError, "SecurityError"),
        ("{% set m = {'all': messages} %}{% set _ = m.all.append(m) %}", GrammarError, "non-namespace"),
    ],
)
def test_no_format_is_guessed(source, error, message):
    with pytest.raises(error, match=message):
        detect_tool_format(source)
