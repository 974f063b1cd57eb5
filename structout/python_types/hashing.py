"""What pydantic accepts of a type where that is an item of a set, or a key of a dict."""

import json
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, to_jsonable_python

from structout.python_types.constraints import Core, constraints_checked_by

_UNHASHABLE = ("list", "deque", "set", "dict", "typed-dict", "ordered-dict", "counter")
_SCALAR: Core = {"type": "union", "choices": [{"type": kind} for kind in ("str", "float", "bool", "none")]}
_WRAPPERS = {"json-or-python": "json_schema", "lax-or-strict": "lax_schema", "function-before": "schema"}
_WRAPPERS |= dict.fromkeys(("default", "custom-error", "model-field", "dataclass-field", "named-tuple-field"), "schema")


def as_key(core: Core, definitions: Mapping[str, Core], config: Mapping[str, Any]) -> Core | None:
    """Each `Enum` and `Literal` becomes the texts that pydantic reads: "1" for an `IntEnum`, not for a plain one."""

    def narrowed(core: Core) -> Core | None:
        if core["type"].startswith("function-") and "schema" in core:
            inner = _through_unions(core["schema"], definitions, narrowed)
            return inner and _changed(core, schema=inner)
        if core["type"] not in ("enum", "literal"):
            return core
        members = core.get("members") or core["expected"]
        values = [member.value if isinstance(member, Enum) else member for member in members]
        if all(type(value) is str for value in values):
            return core
        keys: Any = {"type": "dict", "keys_schema": core}
        validator = SchemaValidator(keys, {"strict": config.get("strict", False)})
        texts = [one if isinstance(one, str) else json.dumps(one) for one in to_jsonable_python(values, fallback=str)]
        readable = [text for text in texts if _accepts(validator, json.dumps({text: 0}))]
        return {"type": "literal", "expected": readable} if readable else None

    return _through_unions(core, definitions, narrowed)


def _accepts(validator: SchemaValidator, text: str) -> bool:
    try:
        validator.validate_json(text)
    except ValidationError:
        return False
    return True


def as_item(core: Core, definitions: Mapping[str, Core]) -> Core | None:
    """The values that have a hash. None if there are none, or if they lie in a class, which cannot be narrowed."""
    inside: set[int] = set()

    def hashable(core: Core) -> Core | None:
        if id(core) in inside:  # The type is recursive.
            return core
        inside.add(id(core))
        found = _through_unions(core, definitions, narrowed)
        inside.remove(id(core))
        return found

    def narrowed(core: Core) -> Core | None:
        kind = core["type"]
        if kind in _UNHASHABLE:
            return None
        if kind == "any":
            return _SCALAR
        if key := _WRAPPERS.get(kind, "schema" if constraints_checked_by(core) else ""):
            inner = hashable(core[key])
            return inner and _changed(core, **{key: inner})
        if kind == "tuple":
            items = list(map(hashable, core["items_schema"]))
            return _changed(core, items_schema=items) if all(items) else None
        if kind in ("model", "dataclass", "named-tuple"):
            has_hash = core["cls"].__hash__ and all(hashable(field) is field for field in _hashed_fields(core))
            return core if has_hash else None
        return core

    return hashable(core)


def _hashed_fields(core: Core) -> list[Core]:
    """Empty where the hash is that of `object`, or one that the class's author wrote."""
    method = core["cls"].__hash__
    code = getattr(method, "__code__", None)
    is_generated = code is not None and (code.co_filename == "<string>" or method.__module__.startswith("pydantic."))
    if not is_generated and method is not tuple.__hash__:
        return []
    while "fields" not in core or core["type"] == "dataclass":
        if core.get("root_model") or "schema" not in core:
            return [core.get("schema", core)]
        core = core["schema"]
    return list(fields.values() if isinstance(fields := core["fields"], dict) else fields)


def _through_unions(
    core: Core, definitions: Mapping[str, Core], narrowed: Callable[[Core], Core | None]
) -> Core | None:
    """With each alternative narrowed, and without those that have no value left."""
    if target := definitions.get(core.get("schema_ref", "")):
        inner = _through_unions(target, definitions, narrowed)
        return core if inner is target else inner
    if core["type"] == "nullable":
        inner = _through_unions(core["schema"], definitions, narrowed)
        return _changed(core, schema=inner) if inner else {"type": "none"}
    if core["type"] != "union":
        return narrowed(core)
    choices = [choice[0] if isinstance(choice, tuple) else choice for choice in core["choices"]]  # It may have a label.
    left = [inner for choice in choices if (inner := _through_unions(choice, definitions, narrowed))]
    return core if left == choices else _changed(core, choices=left) if left else None


def _changed(core: Core, **parts: object) -> Core:
    """A core schema that has changed gives up its name, which other places may use for the whole type."""
    if all(core[key] == part for key, part in parts.items()):
        return core
    return {key: value for key, value in core.items() if key != "ref"} | parts
