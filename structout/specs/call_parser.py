"""From a model's finished output back to its calls."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from structout.errors import StructoutError
from structout.specs.call_formats import CallFormat


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any]
    id: str | None = None
    """Only in the formats where the model writes one."""


class Reply(NamedTuple):
    calls: list[ToolCall]
    content: str
    """The text around the calls, or the answer."""


_GAP = r"[ \t\r\n]*+"
_read_value = json.JSONDecoder().raw_decode


class CallParser:
    """Arguments are read by a JSON decoder and never searched, so a marker inside one of their strings is only text."""

    def __init__(self, form: CallFormat, names: Iterable[str]) -> None:
        self._form = form
        self._names = {form.spell(name): name for name in names}
        halves = [template.split("$arguments") for template in form.calls]
        # Where each message is enclosed, its last marker is the stop token, which servers leave out of the text.
        or_the_end = r"|\Z" if form.answer else ""
        self._calls = [(self._pattern(head), re.compile(self._regex(tail) + or_the_end)) for head, tail in halves]
        self._open, self._separator, self._close = map(self._pattern, (form.open, form.separator, form.close))
        self._starts = re.compile("|".join(self._regex(form.open + head, "?:") for head, _ in halves))
        telltales = [*form.markers, f'"{form.bare_keys[0]}"~:'] if form.bare_keys else form.markers
        self._telltale = re.compile("|".join(map(self._regex, telltales)))

    def text_and_calls(self, text: str) -> Reply:
        calls: list[ToolCall] = []
        passages, at = [], 0
        while start := self._starts.search(text, at):
            passages.append(text[at : start.start()])
            at = self._run_of_calls(text, start.start(), calls)
        passages.append(text[at:] if calls else self._answer(text))
        if any(map(self._telltale.search, passages)):
            raise _malformed()
        return Reply(calls, "\n".join(filter(None, map(str.strip, passages))) if calls else passages[0])

    def calls_or_json(self, text: str) -> Reply:
        if (start := self._starts.search(text)) and not text[: start.start()].strip():
            calls: list[ToolCall] = []
            with suppress(StructoutError):  # where calls have no marker, an answer can start like one
                if not text[self._run_of_calls(text, start.start(), calls) :].strip():
                    return Reply(calls, "")
        answer = self._answer(text).strip()
        if _value_at(answer, 0)[1] < len(answer):
            raise _malformed()
        return Reply([], answer)

    def _answer(self, text: str) -> str:
        before, _, after = self._form.answer.partition("$answer")
        return text.lstrip().removeprefix(before).removesuffix(after) if before else text

    def _run_of_calls(self, text: str, at: int, calls: list[ToolCall]) -> int:
        found = self._call(text, _expect(self._open, text, at).end())
        while found:
            call, at = found
            calls.append(call)
            separator = self._separator.match(text, at)
            found = self._call(text, separator.end()) if separator else None
        return _expect(self._close, text, at).end()

    def _call(self, text: str, at: int) -> tuple[ToolCall, int] | None:
        for head_pattern, tail_pattern in self._calls:
            if head := head_pattern.match(text, at):
                arguments, end = _value_at(text, head.end())
                if not isinstance(arguments, dict):
                    raise _malformed()
                tail = _expect(tail_pattern, text, end)
                fields = head.groupdict() | tail.groupdict()
                return ToolCall(self._names[head["name"]], arguments, fields.get("id")), tail.end()
        return None

    def _pattern(self, template: str) -> re.Pattern[str]:
        return re.compile(self._regex(template))

    def _regex(self, template: str, group: str = "?P<{}>") -> str:
        names = "|".join(map(re.escape, self._names)) or "(?!)"
        meanings = {
            "~": _GAP,
            "(": "(?:",
            ")": ")?",
            "$name": f"({group.format('name')}{names})",
            "$id": f"({group.format('id')}{self._form.id})",
        }
        return "".join(meanings.get(part) or re.escape(part) for part in re.split(r"([~()]|\$name|\$id)", template))


def _expect(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if not (match := pattern.match(text, at)):
        raise _malformed()
    return match


def _value_at(text: str, at: int) -> tuple[Any, int]:
    try:
        return _read_value(text, at)
    except (ValueError, RecursionError):
        raise _malformed() from None


def _malformed() -> StructoutError:
    return StructoutError("the text is not a finished output for these tools; was it cut off, or a marker left out?")
