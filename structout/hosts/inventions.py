"""Values that the mask made up, where the model meant none or one that the source lacks."""

from collections.abc import Sequence

from structout.grammar import Grammar
from structout.hosts.fields import Alignment, Field, fields_of
from structout.hosts.quotes import is_optional, is_quote
from structout.inspection.document import Document
from structout.specs import JsonSchema


def without_inventions(
    grammar: Grammar, spec: JsonSchema, written: Alignment, fields: Sequence[Field]
) -> tuple[str, list[Field]]:
    """The text with each such value null or left out, if the grammar allows that; and the fields that it still has."""
    text, kept = written.text, list(fields)
    for field in reversed(_invented(spec, written, fields)):  # from the end, so that the offsets stay right
        nulled, left_out = text[: field.start] + b"null" + text[field.end :], _left_out(text, field)
        if not written.wanted_null(field) and grammar.matches(nulled.decode()):
            text = nulled
        elif field.path and grammar.matches(left_out.decode()):
            text = left_out
            kept = [one for one in kept if not field.start <= one.start < field.end]
    return text.decode(), kept


def certain_start(spec: JsonSchema, written: Alignment) -> str:
    """What a stream may show of an unfinished text. A quote is known to be the model's own only once it has ended."""
    text = written.text.decode()
    doubtful = _invented(spec, written, fields_of(text))
    if (string := _open_string(text)) and (is_quote(spec, string.path) or written.wanted_null(string)):
        doubtful.append(string)
    shown = written.text
    for field in reversed(doubtful):
        # Whether an item will be null or left out is not known yet, and so neither are the places of those after it.
        shown = _left_out(shown, field) if field.has_key else shown[: field.start]
    return shown.decode()


def ends_in_optional_quote(spec: JsonSchema, text: str) -> bool:
    string = _open_string(text)
    return string is not None and is_quote(spec, string.path) and is_optional(spec, string.path)


def _open_string(text: str) -> Field | None:
    """The value in which the text breaks off, if that is a string."""
    document = Document(text)
    if document.wants_key or not document.unfinished.startswith('"'):
        return None
    return fields_of(text.removesuffix(document.unfinished) + '""')[-1]._replace(end=len(text.encode()))


def _invented(spec: JsonSchema, written: Alignment, fields: Sequence[Field]) -> list[Field]:
    """In the order of the text. None is inside another."""
    found: list[Field] = []
    for field in fields:
        if written.wanted_null(field) or (written.was_overridden(field) and is_quote(spec, field.path)):
            found = [*(one for one in found if one.start < field.start), field]
    return found


def _left_out(text: bytes, field: Field) -> bytes:
    before, after = text[: field.key_start], text[field.end :]
    if before.rstrip().endswith(b","):
        return before.rstrip()[:-1] + after
    return before + after.lstrip().removeprefix(b",").lstrip()
