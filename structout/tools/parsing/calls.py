"""From a model's output back to its calls, as it is written or once it is finished."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from structout.errors import StructoutError
from structout.specs.kinds import JsonSchema
from structout.tools.formats.declared_types import DeclaredTypes
from structout.tools.formats.notation import around, filled
from structout.tools.formats.table import CallFormat
from structout.tools.parsing.arguments import ArgumentParser
from structout.tools.parsing.decimals import may_have_decimals, with_digits_kept
from structout.tools.parsing.scanner import Emit, Patterns, Scanner, Step, any_of, compiled, malformed, patterns
from structout.tools.reply import CallIds, Reply, ToolCall

_LONGEST_NAME = 1024
_JSON_NAME = r'(?:[^"\\]|\\.)'


@dataclass
class _Delta:
    """Pieces of the content if `index` is None, and otherwise of a call's arguments."""

    index: int | None
    pieces: list[str] = field(default_factory=list)
    opens: ToolCall | None = None

    def as_dict(self) -> dict[str, Any]:
        text, call = "".join(self.pieces), self.opens
        if self.index is None:
            return {"content": text}
        if call is None:
            return {"tool_calls": [{"index": self.index, "function": {"arguments": text}}]}
        head = {"index": self.index, "id": call.tool_call_id, "type": "function"}
        return {"tool_calls": [head | {"function": {"name": call.name, "arguments": text}}]}


class CallParser:
    """Turns one output, cut anywhere, into OpenAI's chat deltas. Get one from `Tools.stream`.

    Text is held back only while it may become a marker, or while its type is in doubt.
    """

    def __init__(
        self,
        form: CallFormat,
        tools: Iterable[tuple[str, JsonSchema]],
        names: Iterable[str],
        ids: CallIds,
        *,
        has_response: bool,
    ) -> None:
        self._ids = ids
        self._forbidden = form.forbidden(names)
        self._form = form
        self._tools = {form.spell(name): (name, schema) for name, schema in tools}
        self._types: dict[str, DeclaredTypes] = {}
        # No name holds a marker, so none can run on into the next call.
        markers = "|".join(map(re.escape, form.markers))
        char = _JSON_NAME if form.quotes_names else f"(?:(?!{markers}){form.name})"
        self._blanks = {"name": f"{char}{{1,{_LONGEST_NAME}}}?{_end_of_name(form)}", "id": form.id}
        self._scanner = Scanner()
        self._calls: list[ToolCall] = []
        self._content: list[str] = []
        self._deltas: list[_Delta] = []
        self._passage: list[str] = []
        """The text since the last call."""
        self._held: list[str] = []
        """The blanks that will be content only if more text follows."""
        self._after_call = False
        """Whether only blanks have come since a call or a preamble. Those are no content."""
        self._turn: Step[None] | None = self._calls_or_json() if has_response else self._text_and_calls()

    def feed(self, text: str) -> list[dict[str, Any]]:
        """The deltas that one more piece of the output settles."""
        self._read(text, is_last=False)
        return self._take_deltas()

    def finish(self) -> list[dict[str, Any]]:
        """The last deltas. An output that was cut off inside a call raises `StructoutError`."""
        self._read("", is_last=True)
        return self._take_deltas()

    def first_run(self, text: str) -> tuple[int, list[ToolCall]]:
        """Where the first run of calls starts in a text that may hold anything, and its calls, if it is well-formed."""
        if not (head := any_of(self._heads(self._form.open)).search(text)):
            return len(text), []
        self._turn = self._run_of_calls()
        try:
            return head.start(), self.whole(text[head.start() :]).calls
        except StructoutError:
            return head.start(), []

    def whole(self, text: str) -> Reply:
        self._read(text, is_last=True)
        return Reply(self._calls, "".join(self._content))

    def _read(self, text: str, *, is_last: bool) -> None:
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        turn, self._turn = self._turn, None
        if turn is None:
            raise StructoutError("this stream has finished or failed; call tools.stream() for each output")
        self._scanner.add(text)
        self._scanner.has_ended = is_last
        try:
            next(turn, None)
        except RecursionError:
            raise malformed() from None
        self._turn = None if is_last else turn

    def _take_deltas(self) -> list[dict[str, Any]]:
        deltas, self._deltas = self._deltas, []
        return [delta.as_dict() for delta in deltas]

    def _emit(self, index: int | None, text: str) -> None:
        if text:
            if not self._deltas or self._deltas[-1].index != index:
                self._deltas.append(_Delta(index))
            self._deltas[-1].pieces.append(text)

    # The turn

    def _text_and_calls(self) -> Step[None]:
        form, scanner = self._form, self._scanner
        opener, closer = map(patterns, around(form.answer, "$answer"))
        preamble, after_preamble = map(patterns, around(form.preamble, "$answer"))
        closer += patterns(form.end)
        # A call that has no marker before its name can only follow another marker.
        may_start = not form.answer or (form.answer_may_lead and form.open)
        stop = any_of(closer + (self._heads(form.open) if may_start else ()))
        if form.answer:
            yield from scanner.skip_blanks()
        if (yield from scanner.match(preamble)):
            yield from scanner.through(any_of(after_preamble), self._text)
            self._end_passage(more_follows=True)
            yield from scanner.skip_blanks()
        while True:
            yield from self._run_of_calls()
            yield from scanner.match(opener)
            if not (found := (yield from scanner.until(stop, self._text))):
                break
            if not (yield from scanner.match(closer)) and found["name"] not in self._tools:
                self._text(scanner.take(1))
        self._end_passage(more_follows=False)
        if not self._calls and not self._after_call:
            self._write("".join(self._held))

    def _calls_or_json(self) -> Step[None]:
        form, scanner = self._form, self._scanner
        opener, closer = map(patterns, around(form.answer, "$answer"))
        yield from scanner.skip_blanks()
        yield from self._run_of_calls()
        if not self._calls:
            yield from scanner.match(opener)
            if (char := (yield from scanner.skip_blanks())) and char in '{["':
                yield from scanner.json(self._write)
            else:
                yield from scanner.until(compiled(r"[\s<]"), self._write)
            yield from scanner.match(closer)
            if form.answer_may_lead:
                yield from self._run_of_calls()
            if self._content or not self._calls:
                _decoded("".join(self._content))
        yield from scanner.skip_blanks()
        yield from scanner.match(patterns(form.end))
        if (yield from scanner.skip_blanks()):
            raise malformed()

    def _text(self, text: str) -> None:
        """Passages are a line apart. Blanks that open the content stay: a stream cannot know that a call follows."""
        self._passage.append(text)
        if self._after_call and (text := text.lstrip()):
            self._after_call = False
        if body := text.rstrip():
            self._write("".join(self._held) + body)
            self._held = []
        self._held.append(text[len(body) :])

    def _write(self, content: str) -> None:
        self._content.append(content)
        self._emit(None, content)

    def _end_passage(self, *, more_follows: bool) -> None:
        if re.search(self._forbidden, "".join(self._passage)):
            raise malformed()
        self._passage = []
        if more_follows:
            self._held, self._after_call = ["\n"] * bool(self._content), True

    # Calls

    def _heads(self, before: str) -> Patterns:
        """The ways to write `before` and then a call up to its arguments."""
        templates = self._form.calls if self._tools else ()
        return sum((patterns(before + around(call, "$arguments")[0], **self._blanks) for call in templates), ())

    def _run_of_calls(self) -> Step[None]:
        """If one starts here."""
        if (yield from self._call(self._form.open)):
            yield from self._scanner.skip_blanks()
            while (yield from self._call(self._form.separator)):
                yield from self._scanner.skip_blanks()
            yield from self._expect(self._form.close)

    def _call(self, before: str) -> Step[bool]:
        for template in self._form.calls if self._tools else ():
            head, tail = around(template, "$arguments")
            if match := (yield from self._scanner.match(patterns(before + head, **self._blanks), take=False)):
                break
        else:
            return False
        if match["name"] not in self._tools:
            if "$name" in self._form.telltale:  # Only a tool's name makes this a call: `[len(` is text.
                return False
            raise malformed()
        self._scanner.take(len(match[0]))
        self._end_passage(more_follows=True)
        name, schema = self._tools[match["name"]]
        written_id, index = match.groupdict().get("id"), len(self._calls)
        pieces: list[str] = []

        def emit(text: str) -> None:
            pieces.append(text)
            self._emit(index, text)

        # A call's first delta has its id, which may be written last. And decimals are told apart only at the end.
        has_decimals = may_have_decimals(schema)
        if waits := "$id" in tail or has_decimals:
            yield from self._arguments(name, schema, pieces.append)
            written_id = (yield from self._expect(tail)).get("id") or written_id
        call = self._ids.call(name, {}, written_id)
        if not waits:
            self._deltas.append(_Delta(index, opens=call))
            yield from self._arguments(name, schema, emit)
            yield from self._expect(tail)
        call.arguments.update(_decoded(text := "".join(pieces)))
        if has_decimals:
            call.arguments.update(with_digits_kept(text, self._declared(name, schema)))
            text = json.dumps(call.arguments, ensure_ascii=False)
        if waits:
            self._deltas.append(_Delta(index, [text], call))
        self._calls.append(call)
        return True

    def _declared(self, name: str, schema: JsonSchema) -> DeclaredTypes:
        if name not in self._types:
            self._types[name] = DeclaredTypes.of(schema.schema)
        return self._types[name]

    def _arguments(self, name: str, schema: JsonSchema, emit: Emit) -> Step[None]:
        if style := self._form.style:
            yield from ArgumentParser(self._scanner, emit).arguments(style, self._declared(name, schema))
        elif (yield from self._scanner.skip_blanks()) == "{":
            yield from self._scanner.json(emit)
        else:
            raise malformed()

    def _expect(self, template: str) -> Step[dict[str, str]]:
        # Where each message is enclosed, its last marker is the stop token, which servers leave out of the text.
        if self._form.answer and template in self._form.markers and not (yield from self._scanner.peek()):
            return {}
        match = yield from self._scanner.expect(patterns(template, **self._blanks))
        return match.groupdict() if match else {}


def _end_of_name(form: CallFormat) -> str:
    """Where the arguments follow a name directly, a lookahead for their start."""
    if not (form.style and "$name$arguments" in form.calls[0]):
        return ""
    bracket = filled(around(form.style.arguments, "$members")[0])
    return f"(?={re.escape(bracket)})" if bracket else r"(?=[\s<])"


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise malformed() from None
