"""From the tools to the next turn. CHAT_TEMPLATES may name a folder of real models' `.jinja` files."""

import enum
import json
import os
import pickle
import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest
from jinja2.sandbox import SandboxedEnvironment
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

import structout
from structout import Tools
from structout.hosts.prompts import PromptFormat
from structout.tools.formats.table import FORMATS
from structout.tools.formats.writing import write_calls
from tests.support.tokenizers import SMOLLM
from tests.support.tool_calls import TOOLS, written
from tests.tools.test_detection import TEMPLATES

QUESTION = {"role": "user", "content": "Book it."}
# As strict as the real ones: it needs a description, follows no reference, and checks each result's id.
DECLARATIONS = (
    "{% for tool in tools %}{{ '// ' + tool.function.description }}{{ tool.function.name }}"
    "{% for name, field in tool.function.parameters.properties.items() %} {{ name }}: {{ field.type[0:] }} "
    "{{ field.enum or '' }}{{ field.description }}{{ (field.properties or {}) | list }}{% endfor %}{% endfor %}"
    "{% for m in messages if m.role == 'tool' and m.tool_call_id | length != 9 %}"
    "{{ raise_exception('id') }}{% endfor %}"
)
OWN = [pytest.param(DECLARATIONS + text, id=name) for name, text in TEMPLATES.items()]
if folder := os.environ.get("CHAT_TEMPLATES"):
    REAL = [pytest.param(path.read_text("utf-8"), id=path.stem) for path in sorted(Path(folder).glob("*.jinja"))]
else:
    REAL = [pytest.param("", marks=pytest.mark.skip(reason="CHAT_TEMPLATES is not set"))]


class Seat(enum.Enum):
    AISLE = "aisle"
    WINDOW = "window"


class Deck(enum.IntEnum):
    LOWER = 1
    UPPER = 2


class Traveller(pydantic.BaseModel):
    surname: str
    born: date


def book(day: date, fare: Decimal, who: Traveller, seat: Seat | None = None, deck: Deck = Deck.LOWER):
    """Book a train.

    Args:
        day: When it leaves.
    """
    return f"{day:%A} {fare} {who.born.year} {seat.name}"


def cancel(number: int): ...


def rendered(template, chat, tools, **options):
    texts, _ = render_jinja_template(
        [chat], tools=tools.definitions, chat_template=template, bos_token="", eos_token="", **options
    )
    return texts[0]


@pytest.mark.parametrize("template", OWN + REAL)
def test_a_call_goes_through_the_template_and_back(template):
    tools = Tools([book, cancel], format=structout.detect_tool_format(template), choice="required")
    prompt = rendered(template, [QUESTION], tools, add_generation_prompt=True)
    assert all(word in prompt for word in ("window", "surname", "When it leaves.", "cancel")) and "$ref" not in prompt

    # The template itself says what its model writes.
    who = {"surname": "Roe", "born": "1990-05-01"}
    arguments = {"day": "2024-02-29", "fare": "19.123456789012345678", "who": who, "seat": "window"}
    call = {"id": "abcDEF123", "type": "function", "function": {"name": "book", "arguments": arguments}}
    turn = rendered(template, [QUESTION, {"role": "assistant", "content": "", "tool_calls": [call]}], tools)
    turn, grammar = turn.rpartition("Book it.")[2], structout.compile(tools)
    start = tools.stream().first_run(turn)[0]
    start -= turn[start - 1 : start + 3] == " to="
    text = next(turn[start:end] for end in range(len(turn), start, -1) if grammar.matches(turn[start:end]))

    chat = [QUESTION]
    for _ in range(2):
        reply = tools.parse(text, chat)
        chat += [reply.message, *tools.run(reply)]
    again = rendered(template, chat, tools, add_generation_prompt=True)
    assert again.count("Thursday 19.123456789012345678 1990 WINDOW") == again.count("1990-05-01") == 2
    assert chat[1]["tool_calls"][0]["function"] == call["function"]
    ids = [message["tool_calls"][0]["id"] for message in chat[1::2]]
    assert ids == [message["tool_call_id"] for message in chat[2::2]] and len(set(ids)) == 2
    assert "Booked." in rendered(template, [*chat, {"role": "assistant", "content": "Booked."}], tools)


def ids_of(reply):
    return [call["id"] for call in reply.message["tool_calls"]]


def test_a_message_keeps_the_id_that_was_made_for_it():
    tools = Tools([cancel])
    reply = tools.parse("Well.\n" + written("hermes", [("cancel", {"number": 1})] * 2))
    assert [call.id for call in reply.calls] == [None, None] and len(set(ids := ids_of(reply))) == 2
    assert ids_of(pickle.loads(pickle.dumps(reply))) == ids
    assert tools.run(reply._replace(calls=reply.calls[1:])) == [
        {"role": "tool", "tool_call_id": ids[1], "name": "cancel", "content": "null"}
    ]
    assert tools.parse("Well.").message == {"role": "assistant", "content": "Well."}


def test_kimi_counts_on_through_the_chat():
    tools, text = Tools(TOOLS, format="kimi"), written("kimi", [("ping", {})] * 2)
    first = tools.parse(text)
    assert [call.id for call in first.calls] == ["functions.ping:0"] * 2
    assert ids_of(first) == ["functions.ping:0", "functions.ping:1"]
    assert ids_of(tools.parse(text, [QUESTION, first.message])) == ["functions.ping:2", "functions.ping:3"]


@pytest.mark.parametrize("format", ["mistral", "mistral_v11", "cohere_command", "kimi_k3"])
def test_streamed_ids_are_fit_for_a_chat(format):
    tools = Tools(TOOLS, format=format)
    text = write_calls(FORMATS[format], [{"name": "ping", "arguments": {}}])
    ids = {tools.stream().feed(text)[0]["tool_calls"][0]["id"] for _ in range(2)}
    assert len(ids) == 2 and all(re.fullmatch("[A-Za-z0-9]{9}", one) for one in ids)


@pytest.mark.parametrize("lookup", ["m.role", "m['role']", "m.get('role')"])
def test_a_reply_in_a_chat_gets_advice(lookup):
    template = SandboxedEnvironment().from_string("{% for m in messages %}{{ " + lookup + " }}{% endfor %}")
    with pytest.raises(TypeError, match=r"add reply\.message"):
        template.render(messages=[QUESTION, Tools(TOOLS).parse("Hi")])


def test_a_plain_chat_has_the_tools_the_calls_and_the_results():
    tools = Tools([cancel])
    text = '<tool_call>\n{"name": "cancel", "arguments": {"number": 7}}\n</tool_call>'
    reply = tools.parse(f"Well.\n{text}{text}")
    chat = [{"role": "system", "content": "Be brief."}, QUESTION, reply.message, *tools.run(reply)]
    system, *rest = tools.plain_chat(chat)
    assert system["content"].startswith("Be brief.\n\n") and chat[0]["content"] == "Be brief."
    assert json.dumps(tools.definitions[0]["function"]) in system["content"] and "<tool_call>" in system["content"]
    request = "Now answer in plain words, unless you need another call: Book it."
    assert Tools([cancel], choice="required").plain_chat(chat)[-1]["content"].endswith("null")
    assert rest == [
        QUESTION,
        {"role": "assistant", "content": f"Well.\n{text}{text}"},
        {"role": "user", "content": "Result of cancel: null\n" * 2 + f"\n{request}"},
    ]
    assert [message["role"] for message in tools.plain_chat([QUESTION])] == ["system", "user"]


def test_a_plain_chat_takes_the_messages_of_other_clients():
    result = {"role": "tool", "name": "cancel", "content": [{"type": "text", "text": "Done."}]}
    first, last = Tools([cancel], choice="required").plain_chat([{"role": "developer", "content": "Hi."}, result])
    assert first["content"].startswith("Hi.\n\nYou have these tools") and last["content"] == "Result of cancel: Done."
    assert Tools([]).plain_chat([QUESTION]) == [QUESTION]
    with pytest.raises(TypeError, match=r"add reply\.message"):
        Tools([cancel]).plain_chat([QUESTION, Tools([cancel]).parse("Hi")])


@pytest.mark.parametrize("for_system", ["{{ raise_exception('no system role') }}", ""], ids=["refused", "dropped"])
def test_tools_are_shown_where_a_template_takes_no_system_message(for_system):
    template = "{% for m in messages %}{% if m.role == 'system' %}" + for_system
    template += "{% else %}{{ m.role }}: {{ m.content }}{% endif %}{% endfor %}"
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    ids = PromptFormat(tokenizer, {"chat_template": template}).encode([QUESTION], Tools([cancel])).ids
    assert re.fullmatch(r'user: You have these tools:.*"cancel".*\n\nBook it\.', tokenizer.decode(ids), re.DOTALL)


def test_a_format_can_be_chosen_later():
    tools = Tools([cancel])
    assert not tools.has_format and tools == Tools([cancel], format="hermes")
    assert (later := tools.with_format("gigachat")).has_format and later == Tools([cancel], format="gigachat")
    assert later.run(later.parse('<|function_call|>{"name": "cancel", "arguments": {"number": 1}}'))
    with pytest.raises(structout.GrammarError, match="cannot write the name"):
        Tools([{"name": "two words"}]).with_format("pythonic")
