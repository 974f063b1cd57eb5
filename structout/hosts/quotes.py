"""Strings that are copied from a source."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeAlias

from structout.grammar import Grammar
from structout.hosts.fields import Alignment, Field
from structout.hosts.notation import resolve
from structout.python_types.checks import QUOTE, SOURCE
from structout.specs import JsonSchema


class _Quoted:
    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(core_schema), QUOTE: True}

    def __repr__(self) -> str:
        return "Quote"


Quote: TypeAlias = Annotated[str, _Quoted()]
"""A string that is a verbatim, non-empty passage of the call's `source=`."""


def has_quotes(spec: JsonSchema) -> bool:
    return f'"{QUOTE}":true' in spec.text


def without_invented_quotes(
    grammar: Grammar, spec: JsonSchema, written: Alignment, fields: list[Field], confidences: list[float]
) -> tuple[str, list[float]]:
    """The text and the confidences of its fields, without the quotes that the mask chose and the schema can spare.

    Where the model wants a text that the source lacks, the mask fills the field with some other passage.
    """
    text, confidences, schema = written.text, list(confidences), spec.schema
    for index, field in reversed(list(enumerate(fields))):  # from the end, so that the offsets stay right
        is_string = written.text[field.start : field.start + 1] == b'"'
        if not (is_string and written.was_overridden(field) and _is_quote(schema, field.path)):
            continue
        nulled, left_out = text[: field.start] + b"null" + text[field.end :], _left_out(text, field)
        if grammar.matches(nulled.decode()):
            text = nulled
        elif field.path and grammar.matches(left_out.decode()):
            text = left_out
            del confidences[index]
    return text.decode(), confidences


def _left_out(text: bytes, field: Field) -> bytes:
    before, after = text[: field.key_start], text[field.end :]
    if before.rstrip().endswith(b","):
        return before.rstrip()[:-1] + after
    return before + after.lstrip().removeprefix(b",").lstrip()


def _is_quote(root: dict[str, Any], path: Sequence[str | int]) -> bool:
    """Whether each string that may stand at `path` is a quote, apart from literals."""
    schemas = list(_branches(root, root))
    for step in path:
        schemas = [branch for schema in schemas for branch in _branches(root, _member(schema, step))]
    strings = [one for one in schemas if one.get("type") == "string" and one.keys().isdisjoint({"const", "enum"})]
    return bool(strings) and all(schema.get(QUOTE) for schema in strings)


def _branches(root: dict[str, Any], schema: Any, seen: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        if (reference := schema.get("$ref")) and reference not in seen:
            yield from _branches(root, resolve(root, reference), (*seen, reference))
        for branch in [branch for keyword in ("anyOf", "oneOf", "allOf") for branch in schema.get(keyword, ())]:
            yield from _branches(root, branch, seen)


def _member(schema: dict[str, Any], step: str | int) -> Any:
    if isinstance(step, str):
        return schema.get("properties", {}).get(step, schema.get("additionalProperties"))
    places = schema.get("prefixItems", ())
    return places[step] if step < len(places) else schema.get("items")


def with_source(spec: JsonSchema, source: object) -> dict[str, Any]:
    """The schema with the text that its quotes are taken from."""
    if not isinstance(source, str):
        raise TypeError(f"source must be a text, not a {type(source).__name__}")
    return {**spec.schema, SOURCE: source}
