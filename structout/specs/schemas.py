"""All that may stand for a JSON Schema, as one compact text."""

from collections.abc import Mapping
from typing import Any, get_origin

from structout.errors import GrammarError
from structout.python_types.checks import AS_WRITTEN, DECIMAL, LEFT_TO_PYTHON
from structout.specs.files import document
from structout.specs.recent import TYPE_BYTES, is_hashable, recent_specs, remembered
from structout.specs.snapshot import snapshot
from structout.specs.wrappers import unwrap

_TYPE_LIKE = ("NewType", "TypeAliasType", "TypeAdapter")
_READABLE = 200


@remembered
def schema_text(source: object) -> str:
    if is_python_type(source):
        return python_schema_text(source)
    schema = unwrap(document(source))
    if not isinstance(schema, (dict, Mapping, bool)):
        raise GrammarError(f"a JSON Schema is an object or a boolean, not {_describe(schema)}", "")
    return snapshot(schema)


def is_python_type(source: object) -> bool:
    if isinstance(source, (dict, str)):  # Most specs are, and `get_origin` is slow.
        return False
    return isinstance(source, type) or get_origin(source) is not None or type(source).__name__ in _TYPE_LIKE


def python_schema_text(annotation: object) -> str:
    def read() -> str:
        from structout.python_types.schema import schema_of

        return snapshot(schema_of(annotation))

    if not is_hashable(annotation):
        return read()
    return recent_specs.recall((python_schema_text, annotation), read, lambda text: TYPE_BYTES + len(text))


def for_a_prompt(schema: Any) -> Any:
    """A schema without what a type's schema has only for the compiler: its notes, and patterns too long to read."""
    if isinstance(schema, list):
        return [for_a_prompt(member) for member in schema]
    if not isinstance(schema, dict):
        return schema
    shown = {key: for_a_prompt(value) for key, value in schema.items() if key not in (LEFT_TO_PYTHON, DECIMAL)}
    if isinstance(shown.get("pattern"), str):
        shown["pattern"] = readable_pattern(shown)
        shown.pop(AS_WRITTEN, None)
        if shown["pattern"] is None:
            del shown["pattern"]
    return shown


def readable_pattern(schema: Mapping[str, Any]) -> str | None:
    """A subschema's pattern as its author wrote it, before a type's was translated. None if it is too long to read."""
    if isinstance(written := schema.get(AS_WRITTEN), str):
        return written
    return schema["pattern"] if len(schema["pattern"]) <= _READABLE else None


def _describe(value: object) -> str:
    if isinstance(value, (list, tuple, set, frozenset)):
        return "a list; write Choice(options) for one of some texts, and Tools(tools) for tool calls"
    if hasattr(value, "get_vocab"):
        return "a tokenizer, which comes second"
    if callable(value):
        return "a function; write Tools([function]) for a call of it"
    if type(value).__module__.startswith("structout."):
        return f"a {type(value).__name__}"
    if hasattr(value, "model_json_schema") or hasattr(value, "__dataclass_fields__"):
        return f"an instance of {type(value).__name__}; pass the class"
    return "None" if value is None else f"a value of type {type(value).__name__}"
