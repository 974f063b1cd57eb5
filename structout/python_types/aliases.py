"""Where in an object pydantic looks for each field."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from structout.python_types.keywords import Schema

AliasPath: TypeAlias = tuple[str | int, ...]


def paths_of(name: str, alias: Any, config: Mapping[str, Any]) -> list[AliasPath]:
    """The places that pydantic tries, with plain keys first. `alias` is a key, a path, or a list of paths."""
    if alias is None or config.get("validate_by_alias") is False:
        return [(name,)]
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    if config.get("validate_by_name") or config.get("populate_by_name"):
        paths = [*paths, [name]]
    return sorted(map(tuple, paths), key=lambda path: len(path) > 1)


def container(members: list[tuple[AliasPath, Schema, bool]], *, is_closed: bool = False) -> Schema:
    """The object or array that has each schema at its path. The flag says whether the member is required."""
    if ends := [schema for path, schema, _ in members if not path]:
        deeper = [member for member in members if member[0]]
        schemas = [*ends, container(deeper)] if deeper else ends
        return schemas[0] if len(schemas) == 1 else {"allOf": schemas}
    steps = [path[0] for path, _, _ in members]
    indexes = [step for step in steps if isinstance(step, int)]
    length = max([0, *(index + 1 for index in indexes)]) - min([0, *indexes])
    inside: dict[str | int, list[tuple[AliasPath, Schema, bool]]] = {}
    for (step, *rest), schema, is_required in members:
        key = step % length if isinstance(step, int) else step
        inside.setdefault(key, []).append((tuple(rest), schema, is_required))
    if indexes:  # With a fixed length, an index from the end is also one from the start.
        items = [container(inside[i], is_closed=True) if i in inside else {} for i in range(length)]
        return {"type": "array", "prefixItems": items, "minItems": length, "maxItems": length}
    schema = {"type": "object", "properties": {key: container(found, is_closed=True) for key, found in inside.items()}}
    if required := [key for key, found in inside.items() if any(is_required for _, _, is_required in found)]:
        schema["required"] = required
    return schema | {"additionalProperties": False} if is_closed else schema
