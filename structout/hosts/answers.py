"""What a call gives back beside a plain value: an answer with its details, or the error of one that was cut."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from structout.errors import StructoutError
from structout.hosts.fields import fields_of
from structout.inspection import markup
from structout.inspection.markup import AMBER, GREEN, RED

_T = TypeVar("_T")
_LONGEST_VALUE = 2000


class IncompleteAnswerError(StructoutError):
    """The model was kept from finishing the answer that it meant.

    `text` is what was written. If that is valid all the same, `has_value` is true and `value` is its value. `pointer`
    is the JSON pointer of the field that was cut, or None if the answer is not JSON.
    """

    def __init__(
        self, reason: str, text: str, value: Any = None, pointer: str | None = None, has_value: bool = False
    ) -> None:
        super().__init__(reason, text, value, pointer, has_value)
        self.reason = reason
        self.text = text
        self.value = value
        self.pointer = pointer
        self.has_value = has_value

    def __str__(self) -> str:
        return f"the answer is incomplete{f' at {self.pointer}' if self.pointer else ''}: {self.reason}"


@dataclass(frozen=True)
class Answer(Generic[_T]):
    """A value, with what is needed to judge it. `details=True` gives one."""

    value: _T
    text: str
    thought: str | None
    """What the model wrote under `Reasoning`, without the markers; None if it did not think."""
    confidence: dict[str, float]
    """By JSON pointer: the model's own belief in each value, from 0 to 1. A text that is not JSON has only `""`."""
    cut: IncompleteAnswerError | None = None
    """The error that would have been raised. `value` is None if the text has none."""

    def _repr_html_(self) -> str:
        notes = [markup.badge("cut", RED)] if self.cut else []
        parts = [markup.heading("Answer", *notes, "shaded by the model's own confidence")]
        if self.cut:
            parts.append(markup.line(str(self.cut)))
        data = self.text.encode()
        leaves = {} if "" in self.confidence else {one.pointer: one for one in fields_of(self.text) if one.is_leaf}
        for pointer, confidence in self.confidence.items():
            if pointer in leaves or not pointer:
                text = data[leaves[pointer].start : leaves[pointer].end].decode() if pointer else self.text
                colour = GREEN if confidence >= 0.7 else AMBER if confidence >= 0.3 else RED
                value = markup.chip(markup.head(text, _LONGEST_VALUE), colour)
                parts.append(
                    markup.row(markup.code(pointer or "the answer"), value, markup.faint(f" {confidence:.0%}"))
                )
        if not self.confidence:
            parts.append(markup.block(self.text))
        if self.thought:
            parts.append(markup.section("Thought", markup.block(self.thought)))
        return markup.card(*parts)
