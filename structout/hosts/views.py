"""An answer as a notebook shows it."""

from typing import Any

from structout.hosts.answers import Answer
from structout.hosts.fields import fields_of
from structout.inspection import markup
from structout.inspection.markup import AMBER, GREEN, RED

_LONGEST_VALUE = 2000


def answer_html(answer: Answer[Any]) -> str:
    notes = [markup.badge("cut", RED)] if answer.cut else []
    parts = [markup.heading("Answer", *notes, "shaded by the model's own confidence")]
    if answer.cut:
        parts.append(markup.line(str(answer.cut)))
    data = answer.text.encode()
    leaves = {} if "" in answer.confidence else {one.pointer: one for one in fields_of(answer.text) if one.is_leaf}
    for pointer, confidence in answer.confidence.items():
        if pointer in leaves or not pointer:
            text = data[leaves[pointer].start : leaves[pointer].end].decode() if pointer else answer.text
            colour = GREEN if confidence >= 0.7 else AMBER if confidence >= 0.3 else RED
            value = markup.chip(markup.head(text, _LONGEST_VALUE), colour)
            parts.append(markup.row(markup.code(pointer or "the answer"), value, markup.faint(f" {confidence:.0%}")))
    if not answer.confidence:
        parts.append(markup.block(answer.text))
    if answer.thought:
        parts.append(markup.section("Thought", markup.block(answer.thought)))
    return markup.card(*parts)
