"""Strings that are copied from a source."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeAlias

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


def is_quote(spec: JsonSchema, path: Sequence[str | int]) -> bool:
    """Whether each string that may stand at `path` is a quote, apart from literals."""
    schemas = _schemas_at(spec.schema, path) if has_quotes(spec) else []
    strings = [one for one in schemas if one.get("type") == "string" and one.keys().isdisjoint({"const", "enum"})]
    return bool(strings) and all(schema.get(QUOTE) for schema in strings)


def is_optional(spec: JsonSchema, path: Sequence[str | int]) -> bool:
    """Whether the value at `path` may be null or left out."""
    root = spec.schema
    if any(schema.get("type") == "null" for schema in _schemas_at(root, path)):
        return True
    return bool(path) and not any(_requires(parent, path[-1]) for parent in _schemas_at(root, path[:-1]))


def _requires(schema: dict[str, Any], step: str | int) -> bool:
    return bool(step in schema.get("required", ()) if isinstance(step, str) else step < schema.get("minItems", 0))


def _schemas_at(root: dict[str, Any], path: Sequence[str | int]) -> list[dict[str, Any]]:
    schemas = list(_branches(root, root))
    for step in path:
        schemas = [branch for schema in schemas for branch in _branches(root, _member(schema, step))]
    return schemas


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
