"""The types that a schema declares for each argument, by which a parser tells `5` from `"5"` where the text does not.

Like the servers' parsers, this only gathers `type`, `enum` and `const`. The grammar asks the same question and leaves
out whatever would be read wrongly, so an imprecise answer can cost a value but never lets an invalid one through.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias
from urllib.parse import unquote

from structout.meter import spend

ALL_KINDS = frozenset(("null", "boolean", "integer", "number", "string", "array", "object"))
_KINDS = {type(None): "null", bool: "boolean", int: "number", float: "number", str: "string", list: "array"}
_NUMBERS = frozenset(("integer", "number"))

Tags: TypeAlias = Mapping[str, list[Any]]
"""Keys that an object is known to have, each with the values that it may have there."""


def kind_of_value(value: object) -> str:
    return _KINDS.get(type(value), "object")


class DeclaredTypes:
    """The subschemas of `root` that may apply at one place in a value."""

    def __init__(self, root: Any, schemas: Iterable[Any]) -> None:
        self._root = root
        found: dict[int, dict[str, Any]] = {}
        self._given = list(schemas)
        pending = self._given.copy()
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
            kinds.update(names or [kind_of_value(value) for value in _constants(schema)])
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

    def says(self, keyword: str, value: object) -> bool:
        return any(schema.get(keyword) == value for schema in self._schemas)

    # Tags, as "kind" is one in {"kind": "postcode", "value": "12345"}

    @cached_property
    def doubtful(self) -> frozenset[str]:
        """The keys of a union's objects whose values are strings or others, so that a tag may have to decide."""
        if not any(word in schema for schema in self._schemas for word in ("anyOf", "oneOf", "if")):
            return frozenset()
        return frozenset(name for name in self.names() if self.member(name).kinds() > {"string"})

    def ruled_out(self, name: str, tags: Tags) -> frozenset[str]:
        """The kinds, other than string, that the key cannot have beside these tags. More tags never rule out less."""
        tags = {key: values for key, values in tags.items() if not self.member(key).kinds() > {"string"}}
        known: dict[int, frozenset[str]] = {}

        def possible(schema: Any) -> frozenset[str]:
            if not isinstance(schema, dict):
                return frozenset() if schema is False else ALL_KINDS
            if id(schema) not in known:
                spend(2)
                known[id(schema)] = ALL_KINDS  # for a reference back to it
                known[id(schema)] = frozenset() if self._contradicts(schema, tags) else allowed_by(schema)
            return known[id(schema)]

        def allowed_by(schema: dict[str, Any]) -> frozenset[str]:
            kinds = DeclaredTypes(self._root, [_field(schema, "properties", dict).get(name)]).kinds()
            kinds |= _NUMBERS if kinds & _NUMBERS else frozenset()
            unions = [[part] for part in (self._resolve(schema.get("$ref")), *_field(schema, "allOf", list))]
            unions += filter(None, (_field(schema, word, list) for word in ("anyOf", "oneOf")))
            if isinstance(condition := schema.get("if"), dict):
                then = not self._contradicts(condition, tags) and schema.get("then")
                unions.append([then, not _implies(tags, condition) and schema.get("else")])
            return kinds.intersection(*(frozenset[str]().union(*map(possible, union)) for union in unions))

        return ALL_KINDS.difference({"string"}, *map(possible, self._given))

    def _contradicts(self, schema: dict[str, Any], tags: Tags) -> bool:
        properties = _field(schema, "properties", dict)
        for key in tags.keys() & properties.keys():
            own = properties[key]
            for part in (own, self._resolve(own.get("$ref"))) if isinstance(own, dict) else ():
                constants = _constants(part) if isinstance(part, dict) else []
                if constants and not any(value is None or value in constants for value in tags[key]):
                    return True
        return False

    def _resolve(self, reference: object) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        target = self._root
        for step in unquote(reference).split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target


def _implies(tags: Tags, condition: dict[str, Any]) -> bool:
    """Whether the condition asks only for values of tags, and they have those."""
    if condition.keys() - {"properties", "required"} or set(_field(condition, "required", list)) - tags.keys():
        return False
    for key, own in _field(condition, "properties", dict).items():
        if key not in tags or not isinstance(own, dict) or own.keys() not in ({"const"}, {"enum"}):
            return False
        if not set(map(repr, tags[key])) <= set(map(repr, _constants(own))):  # By `repr`, True is not 1.
            return False
    return True


def _field(schema: dict[str, Any], name: str, kind: type) -> Any:
    return value if isinstance(value := schema.get(name), kind) else kind()


def _prefix(schema: dict[str, Any]) -> Any:
    return _field(schema, "prefixItems", list) or _field(schema, "items", list)


def _constants(schema: dict[str, Any]) -> Any:
    return [schema["const"]] if "const" in schema else _field(schema, "enum", list)
