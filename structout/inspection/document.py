"""Where the start of a JSON text breaks off."""

import json
import re
from dataclasses import dataclass, field

from structout.errors import pointer

STRING = r'"(?:[^"\\]++|\\.)*+"'
TOKEN = re.compile(rf'(?P<string>{STRING})|(?P<open>".*)|(?P<bare>[\w.+-]+)|\S', re.DOTALL)


@dataclass
class Container:
    is_object: bool
    keys: set[str] = field(default_factory=set)
    count: int = 0
    """The members or items before the latest comma."""
    step: str | None = None
    """The key or index of the value that is being written; None between values."""


class Document:
    """`text` must be the start of a JSON value."""

    def __init__(self, text: str) -> None:
        self.containers: list[Container] = []
        """Those that are open, the outermost first."""
        self.unfinished = ""
        """The string, number or keyword in which the text breaks off."""
        for token in TOKEN.finditer(text):
            if token.lastgroup in ("open", "bare") and token.end() == len(text):
                self.unfinished = token[0]
            else:
                self._take(token[0])

    def _take(self, token: str) -> None:
        inner = self.containers[-1] if self.containers else None
        if token in ("{", "["):
            self.containers.append(Container(token == "{", step=None if token == "{" else "0"))
        elif inner and token in ("}", "]"):
            self.containers.pop()
            self.end_value()
        elif inner and token == ",":
            inner.count += 1
            inner.step = None if inner.is_object else str(inner.count)
        elif inner and self.wants_key:
            inner.step = unquoted(token) or ""
            inner.keys.add(inner.step)
        elif token != ":":
            self.end_value()

    def end_value(self) -> None:
        self.unfinished = ""
        if self.containers:
            self.containers[-1].step = None

    @property
    def wants_key(self) -> bool:
        """Whether the innermost container is an object, and no member of it is under way."""
        return bool(self.containers) and self.containers[-1].is_object and self.containers[-1].step is None

    def pointer(self, depth: int | None = None) -> str:
        """To the value that is being written, or to its container between values; no longer than `depth`."""
        return pointer(*(part.step for part in self.containers[:depth] if part.step is not None))


def unquoted(token: str) -> str | None:
    """None if `token` is no JSON string."""
    try:
        return json.loads(token) if token.startswith('"') else None
    except ValueError:
        return None
