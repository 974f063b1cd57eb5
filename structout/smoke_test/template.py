"""Whether the chat template asks the model a question, and lets its answer end."""

import re

from structout.errors import StructoutError
from structout.models.gguf import GgufModel
from structout.smoke_test.results import Doubt
from structout.tokenizer.sentencepiece import Kind, of_kind
from structout.tools.detection import detect_tool_format

_QUESTION, _ANSWER, _FOLLOW_UP = "Which river is the longest?", "Probably the Nile.", "And which is the widest?"
CHAT = [
    {"role": "user", "content": _QUESTION},
    {"role": "assistant", "content": _ANSWER},
    {"role": "user", "content": _FOLLOW_UP},
]

_MARKER = re.compile(r"<[|｜][^\s<>]+>|<[^\s<>]+[|｜]>|<(?:start|end)_of_\w+>|\[/?INST]")
# Llama 2, Zephyr and Tülu were trained on markers in plain text, and end a turn as they would end a document.
_PLAIN_MARKERS = {"[INST]", "[/INST]", "<|system|>", "<|user|>", "<|assistant|>"}
_DOCUMENT_ENDS = ("</s>", "<|endoftext|>", "<|end_of_text|>")
_THOUGHT_OR_SPACE = re.compile(r"</?think>|\s")


def check_template(model: GgufModel) -> str:
    if not model.header.chat_template:
        return "none, as for a base model"
    prompt = model.render(CHAT[:1])
    if _QUESTION not in prompt:
        raise StructoutError(f"it leaves out the user's message, and writes only {prompt[-200:]!r}")
    if prompt.count(_QUESTION) > 1:
        raise StructoutError(f"it repeats the user's message, and writes {prompt[-200:]!r}")
    whole, answered = model.render(CHAT), model.render(CHAT[:2], add_generation_prompt=False)
    if not re.search(".*".join(re.escape(message["content"]) for message in CHAT), whole, re.DOTALL):
        raise StructoutError(f"it leaves out some of a chat of three messages, and writes {whole[-300:]!r}")
    ending = _between(whole, _ANSWER, _FOLLOW_UP)
    if "\\n" in ending or "'content':" in ending:
        raise StructoutError(f"it writes Python's notation in place of the text that it means: {ending!r}")
    _check_markers(model, whole, ending)
    stop = _stop_token(model, ending, answered.partition(_ANSWER)[2])
    opening = _between(whole, _QUESTION, _ANSWER)
    is_optional = prompt != model.render(CHAT[:1], add_generation_prompt=False)
    _check_opening(prompt.rpartition(_QUESTION)[2], opening, stop, is_optional=is_optional)
    return f"it holds the user's message, opens the assistant's turn, and ends it with {stop}"


def check_tool_format(model: GgufModel) -> str:
    """A file is no worse for having none."""
    try:
        return detect_tool_format(model.header)
    except StructoutError as error:
        return f"none: {error}" if model.is_chat else "none, without a chat template"


def _between(text: str, first: str, second: str) -> str:
    return text.partition(first)[2].partition(second)[0]


def _check_markers(model: GgufModel, text: str, ending: str) -> None:
    pieces, kinds = model.tokenizer.pieces, model.header.token_kinds
    special = of_kind(kinds, Kind.CONTROL, Kind.ADDED, Kind.UNKNOWN) if kinds else model.tokenizer.special_tokens
    tokens = [pieces[token] for token in {*special, *model.llama_cpp_stops} if token < len(pieces)]
    foreign = {marker for marker in _MARKER.findall(text) if not any(marker.encode() in token for token in tokens)}
    if foreign and not (foreign <= _PLAIN_MARKERS and ending.lstrip().startswith(_DOCUMENT_ENDS)):
        names = ", ".join(sorted(foreign))
        raise StructoutError(f"it uses markers that are no special tokens of this vocabulary: {names}")


def _stop_token(model: GgufModel, ending: str, last_ending: str) -> str:
    """gpt-oss ends only a chat's last turn with a stop token. GLM has no end of turn, and stops at the next's start."""
    for token in sorted(model.llama_cpp_stops):
        stop = model.tokenizer.pieces[token].decode(errors="replace")
        if stop and (stop in ending or last_ending.lstrip().startswith(stop)):
            return stop
    raise StructoutError(
        f"llama.cpp stops at no token of {ending!r}, which follows an answer, so the model would run on; "
        "name the end of a turn in tokenizer.ggml.eos_token_id or eot_token_id"
    )


def _check_opening(asked: str, shown: str, stop: str, *, is_optional: bool) -> None:
    """After a question, a prompt should write what a finished chat has before the answer.

    Where the template heeds `add_generation_prompt`, either may go further, as by opening a thought or a channel.
    """
    prompt, chat = _THOUGHT_OR_SPACE.sub("", asked), _THOUGHT_OR_SPACE.sub("", shown)
    reason = f"it writes {asked!r} after the user's message, but {shown!r} before an answer"
    lacks_role = any(role in chat and role not in prompt for role in ("assistant", "model"))
    if lacks_role or (not is_optional and len(prompt) < len(chat)):
        raise StructoutError(f"it does not open the assistant's turn: {reason}")
    if prompt.startswith(chat) and any(word in prompt[len(chat) :] for word in (stop, "assistant") if word in chat):
        raise StructoutError(f"it opens the assistant's turn, and then ends or repeats it: {reason}")
    if not (prompt.startswith(chat) or chat.startswith(prompt)):
        raise Doubt(reason)
