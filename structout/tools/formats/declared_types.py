"""The types that a schema declares for each argument, by which a parser tells `5` from `"5"` where the text does not.

Like the servers' parsers, this only gathers `type`, `enum` and `const`. The grammar asks the same question and leaves
out whatever would be read wrongly, so an imprecise answer can cost a value but never lets an invalid one through.
"""

from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

ALL_KINDS = frozenset(("null", "boolean", "integer", "number", "string", "array", "object"))
_KINDS = {type(None): "null", bool: "boolean", int: "number", float: "number", str: "string", list: "array"}


class DeclaredTypes:
    """The subschemas of `root` that may apply at one place in a value."""

    def __init__(self, root: Any, schemas: Iterable[Any]) -> None:
        self._root = root
        found: dict[int, dict[str, Any]] = {}
        pending = list(schemas)
        while pending:
            if isinstance(schema := pending.pop(), dict) and id(schema) not in found:
                found[id(schema)] = schema
                pending += [self._resolve(schema.get("$ref")), schema.get("then"), schema.get("else")]
                pending += _field(schema, "dependentSchemas", dict).values()
                pending += [branch for word in ("allOf", "anyOf", "oneOf") for branch in _field(schema, word, list)]
        self._schemas = list(found.values())
        self.identity = frozenset(found)

    @staticmethod
    def of(schema: Any) -> "DeclaredTypes":
        return DeclaredTypes(schema, [schema])

    def kinds(self) -> frozenset[str]:
        kinds: set[str] = set()
        for schema in self._schemas:
            names = schema.get("type")
            names = [name for name in (names if isinstance(names, list) else [names]) if isinstance(name, str)]
            if not ALL_KINDS.issuperset(names):
                return ALL_KINDS
            kinds.update(names or [_KINDS.get(type(value), "object") for value in _constants(schema)])
            if schema.get("nullable") is True:
                kinds.add("null")
        return frozenset(kinds) if kinds else ALL_KINDS

    def names(self) -> set[str]:
        return {name for schema in self._schemas for name in _field(schema, "properties", dict)}

    def member(self, name: str | None) -> "DeclaredTypes":
        """All undeclared keys are alike, and None stands for them."""
        found = [known[name] for one in self._schemas if name in (known := _field(one, "properties", dict))]
        for schema in () if found else self._schemas:
            found += [schema.get("additionalProperties"), schema.get("unevaluatedProperties")]
            found += _field(schema, "patternProperties", dict).values()
        return DeclaredTypes(self._root, found)

    def item(self, index: int | None) -> "DeclaredTypes":
        """All items past `prefix_length` are alike, and None stands for them."""
        found = []
        for schema in self._schemas:
            prefix = _prefix(schema)
            is_listed = index is not None and index < len(prefix)
            found += [prefix[index or 0]] if is_listed else [schema.get("items"), schema.get("additionalItems")]
        return DeclaredTypes(self._root, found)

    def prefix_length(self) -> int:
        return max((len(_prefix(schema)) for schema in self._schemas), default=0)

    def _resolve(self, reference: object) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        target = self._root
        for step in unquote(reference).split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target


def _field(schema: dict[str, Any], name: str, kind: type) -> Any:
    return value if isinstance(value := schema.get(name), kind) else kind()


def _prefix(schema: dict[str, Any]) -> Any:
    return _field(schema, "prefixItems", list) or _field(schema, "items", list)


def _constants(schema: dict[str, Any]) -> Any:
    return [schema["const"]] if "const" in schema else _field(schema, "enum", list)
