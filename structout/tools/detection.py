"""A model's tool format, found by having its chat template write a call."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any

from structout.errors import GrammarError, TokenizerError
from structout.tokenizer.chat_templates import chat_template_of, render_chat
from structout.tools.formats.table import FORMATS
from structout.tools.spec import Tools

_QUESTION = "What is the weather in the coming days"
_NAMES = ("forecast", "tides")
# One integer, because several templates in use quote strings or separate arguments otherwise than their models do.
_ARGUMENTS = {"days": 2}
_PARAMETERS = {
    "type": "object",
    "properties": {"days": {"type": "integer", "description": "How many days."}},
    "required": ["days"],
}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"The {name}.", "parameters": _PARAMETERS}}
    for name in _NAMES
]
_THOUGHT = re.compile(r"</?think>|\s")
_ENVELOPE = re.compile("(?i)tool|call|function|action|invoke")


def detect_tool_format(source: Any) -> str:
    """The `format` for `Tools`, from a chat template's text or from anything that `load_tokenizer` takes.

    The template runs in the sandbox of transformers. Raises `TokenizerError` if the source has no chat template, and
    `GrammarError` if that writes no tool calls, or writes them in a format that structout lacks.
    """
    is_text = isinstance(source, str) and ("{{" in source or "{%" in source)
    if not (template := source if is_text else chat_template_of(source)):
        name = source if isinstance(source, str) else f"this {type(source).__name__}"
        raise TokenizerError(f"{name} has no chat template; give the template's text, or name the tool format yourself")
    if format := format_of_template(template):
        return format
    raise GrammarError("the chat template writes no tool calls")


@lru_cache(32)
def format_of_template(template: str) -> str | None:
    """None if the template leaves calls out, as one that knows no tools does."""
    unknown, failure, has_rendered = "", "", False
    for message in _assistant_messages():
        try:
            prompt, turn = after_the_question(template, [], _TOOLS), after_the_question(template, [message], _TOOLS)
        except Exception as error:  # A template can raise whatever Python can.
            failure = failure or f"{type(error).__name__}: {error}"[:300]
            continue
        has_rendered = True
        if format := next((name for name in FORMATS if _writes(name, prompt, turn)), None):
            return format
        if _NAMES[0] in (written := turn[_shared_length(prompt, turn) :]):
            unknown = unknown or written[:300]
    if unknown:
        raise GrammarError(f"the chat template writes tool calls in a format that structout lacks: {unknown!r}")
    if has_rendered:
        return None
    raise GrammarError(f"the chat template fails on a tool call ({failure})")


def _assistant_messages() -> Iterator[dict[str, Any]]:
    """Templates differ in what they take. Some close a run of calls only after its second, and some refuse a second."""
    for names, arguments, content in product((_NAMES, _NAMES[:1]), (_ARGUMENTS, json.dumps(_ARGUMENTS)), ("", None)):
        calls = [
            {"id": f"abcdefgh{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for index, name in enumerate(names)
        ]
        yield {"role": "assistant", "content": content, "reasoning_content": "", "tool_calls": calls}


def after_the_question(template: str, answers: list[dict[str, Any]], tools: list[Any]) -> str:
    """What the template writes after the user's message. With no `answers`, that is its generation prompt."""
    variables: dict[str, Any] = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": not answers}
    chat = [{"role": "user", "content": _QUESTION}, *answers]
    return render_chat(template, chat, tools=tools, **variables).rpartition(_QUESTION)[2]


def _writes(format: str, prompt: str, turn: str) -> bool:
    """Whether the turn has the calls in this format, and not inside an envelope of some other."""
    offset, calls = Tools(_TOOLS, format=format).stream().first_run(turn)
    if not calls or calls[0].name != _NAMES[0] or any(call.arguments.keys() != _ARGUMENTS.keys() for call in calls):
        return False
    lead = turn[_shared_length(prompt, turn) : offset].strip()
    is_bare = turn[offset] in "[{" and not turn.startswith(FORMATS[format].markers, offset)
    return not (_THOUGHT.sub("", lead) if is_bare else _ENVELOPE.search(lead))


def _shared_length(prompt: str, turn: str) -> int:
    return next((at for at, char in enumerate(prompt) if char != turn[at : at + 1]), len(prompt))
