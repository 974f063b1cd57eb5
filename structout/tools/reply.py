"""A parsed output, and its way back into the chat."""

import secrets
import string
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, NoReturn

from structout.tools.formats.table import CallFormat

NOT_A_MESSAGE = "a reply is not a chat message; add reply.message to the chat, then the messages of tools.run(reply)"


class _CallFields(NamedTuple):
    name: str
    arguments: dict[str, Any]
    id: str | None = None
    """Only where the model wrote one."""


class ToolCall(_CallFields):
    @cached_property
    def tool_call_id(self) -> str:
        """What the call and its result go by in the chat. The parser sets it by the format's rule."""
        return self.id or _random_id()


class Reply(NamedTuple):
    calls: list[ToolCall]
    content: str
    """The text around the calls, or the answer."""

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's turn as chat templates take it: OpenAI's shape, but with the arguments as a dict."""
        calls = [
            {"id": call.tool_call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.calls
        ]
        return {"role": "assistant", "content": self.content} | ({"tool_calls": deepcopy(calls)} if calls else {})

    def __getattr__(self, name: str) -> NoReturn:
        """A template asks each message for its role, and would take an `AttributeError` for an empty one."""
        if name in ("role", "get"):
            raise TypeError(NOT_A_MESSAGE)
        raise AttributeError(f"a reply has calls, content and message, but no {name!r}")


class CallIds:
    """Gives each call of one output an id that its format accepts, and that no other call of the `chat` has."""

    def __init__(self, form: CallFormat, chat: Iterable[Mapping[str, Any]]) -> None:
        self._form = form
        self._taken = {call.get("id") for message in chat for call in message.get("tool_calls") or ()}

    def call(self, name: str, arguments: dict[str, Any], written: str | None) -> ToolCall:
        """`written` is what the model put for the format's `$id`."""
        call = ToolCall(name, arguments, written and self._form.full_id(name, written))
        if call.id is None or call.id in self._taken or self._form.id_is_index:
            call.tool_call_id = self._new(name)
        self._taken.add(call.tool_call_id)
        return call

    def _new(self, name: str) -> str:
        if not self._form.id_prefix:
            return _random_id()
        ids = (self._form.full_id(name, str(number)) for number in count(len(self._taken)))
        return next(one for one in ids if one not in self._taken)


def _random_id() -> str:
    """Mistral's templates take exactly nine letters and digits, and the others take anything."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
