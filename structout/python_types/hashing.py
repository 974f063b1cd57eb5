"""What pydantic accepts of a type where that is an item of a set, or a key of a dict."""

import json
from collections.abc import Container, Mapping
from enum import Enum
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, to_jsonable_python

from structout.python_types.constraints import constraints_checked_by
from structout.python_types.cores import Core, Definitions, changed

_UNHASHABLE = ("list", "deque", "set", "dict", "typed-dict", "ordered-dict", "counter")
_SCALARS = [{"type": kind} for kind in ("str", "float", "bool", "none")]


def as_key(core: Core, definitions: Definitions, config: Mapping[str, Any]) -> Core | None:
    """Each `Enum` and `Literal` becomes the texts that pydantic reads: "1" for an `IntEnum`, not for a plain one."""
    if core["type"] not in ("enum", "literal"):
        return definitions.narrow_inside(core, lambda inner: as_key(inner, definitions, config))
    members = core.get("members") or core["expected"]
    values = [member.value if isinstance(member, Enum) else member for member in members]
    if all(type(value) is str for value in values):
        return core
    keys: Any = {"type": "dict", "keys_schema": core}
    validator = SchemaValidator(keys, {"strict": config.get("strict", False)})
    texts = [one if isinstance(one, str) else json.dumps(one) for one in to_jsonable_python(values, fallback=str)]
    readable = [text for text in texts if _accepts(validator, json.dumps({text: 0}))]
    return {"type": "literal", "expected": readable} if readable else None


def _accepts(validator: SchemaValidator, text: str) -> bool:
    try:
        validator.validate_json(text)
    except ValidationError:
        return False
    return True


def as_item(core: Core, definitions: Definitions, unhashed: Container[str] = ()) -> Core | None:
    """The values that have a hash. `unhashed` names the fields that the hash of the class around them leaves out."""

    def hashable(inner: Core) -> Core | None:
        return as_item(inner, definitions, unhashed)

    match core["type"]:
        case kind if kind in _UNHASHABLE:
            return None
        case "any":
            return changed(core, type="union", choices=_SCALARS)
        case "function-after" | "function-wrap" | "chain" if not constraints_checked_by(core):
            return core  # It may turn a list into a tuple.
        case "model" | "dataclass" | "named-tuple" if not _hashes_its_fields(core["cls"]):
            return core if core["cls"].__hash__ else None
        case "dataclass-field" if core["name"] in unhashed:
            return core
        case "model" | "dataclass" | "model-field" | "dataclass-field" | "named-tuple-field":
            inner = as_item(core["schema"], definitions, _unhashed_fields(core.get("cls")))
            return inner and changed(core, schema=inner)
        case "model-fields":
            fields = {name: hashable(field) for name, field in core["fields"].items()}
            return changed(core, fields=fields) if all(fields.values()) else None
        case "tuple" | "dataclass-args" | "named-tuple":
            key = "items_schema" if core["type"] == "tuple" else "fields"
            members = list(map(hashable, core[key]))
            return changed(core, **{key: members}) if all(members) else None
    return definitions.narrow_inside(core, hashable)


def _hashes_its_fields(cls: type) -> bool:
    """Not so where the hash is that of `object`, or one that the class's author wrote."""
    method: object = cls.__hash__
    if code := getattr(method, "__code__", None):
        return bool(code.co_filename == "<string>") or method.__module__.startswith("pydantic.")
    return method is tuple.__hash__


def _unhashed_fields(cls: type | None) -> list[str]:
    fields = getattr(cls, "__dataclass_fields__", {})
    return [name for name, field in fields.items() if not (field.compare if field.hash is None else field.hash)]
