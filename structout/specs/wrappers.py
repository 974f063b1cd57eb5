"""Schemas as APIs wrap them. Read as a schema, a wrapper has no known keyword and so would allow everything."""

from collections.abc import Mapping
from typing import Any

from structout.errors import GrammarError
from structout.specs.files import document
from structout.specs.snapshot import MAX_NESTING, too_deep

ARGUMENT_KEYS = ("parameters", "inputSchema", "input_schema", "parametersJsonSchema", "parameters_json_schema")
NO_ARGUMENTS = {"type": "object", "additionalProperties": False}

_SCHEMA_KEYS = ("response_format", "json_schema", "schema", "guided_json", "function", *ARGUMENT_KEYS)
# These have other uses too, so they wrap only what is an object or a list.
_OUTER_KEYS = ("text", "format", "output_format", "output_config", "structured_outputs", "json", "tools", "functions")
_WRAPPER_TYPES = ("json_schema", "json_object", "function")
_CONSTRAINTS = frozenset(
    """
    $dynamicRef $recursiveRef $ref additionalItems additionalProperties allOf anyOf const contains dependencies
    dependentRequired dependentSchemas enum exclusiveMaximum exclusiveMinimum if items maxItems maxLength maxProperties
    maximum minItems minLength minProperties minimum multipleOf not oneOf pattern patternProperties prefixItems
    properties propertyNames required type unevaluatedItems unevaluatedProperties uniqueItems
    """.split()  # noqa: SIM905
)


def unwrap(value: Any) -> Any:
    """The schema inside a request, a `response_format` or a tool's definition. A schema is returned as it is."""
    for _ in range(MAX_NESTING):
        if (inner := _inside(value)) is value:
            return value
        value = inner
    raise too_deep()


def is_structural_tag(value: object) -> bool:
    if not isinstance(value, (dict, Mapping)):
        return False
    kind = value.get("type")
    return kind == "structural_tag" or (kind is None and "structures" in value and "triggers" in value)


def _inside(value: Any) -> Any:
    if isinstance(value, str):
        return document(value)
    if isinstance(value, (list, tuple)) and value and all(map(_wrapped_keys, value)):
        if len(value) > 1:
            raise GrammarError(f"this is a list of {len(value)} tools, not one schema; pass it to Tools(...)", "")
        return value[0]
    if not isinstance(value, Mapping):
        return value
    if is_structural_tag(value):
        raise GrammarError("this is a structural tag, not a schema; pass it to StructuralTag(...)", "")
    kind = value.get("type")
    if kind == "text" and len(value) == 1:
        raise GrammarError('a response_format of type "text" holds no schema', "/type")
    match _wrapped_keys(value):
        case [key]:
            return _function(value[key]) if key == "function" else value[key]
        case [first, second, *_]:
            raise GrammarError(f'both "{first}" and "{second}" hold a schema; pass one, or call from_openai(...)', "")
    if kind == "json_object":
        return {"type": "object"}
    if kind == "function":
        return NO_ARGUMENTS
    if kind == "json_schema" or ({"name", "strict"} <= value.keys() and _CONSTRAINTS.isdisjoint(value)):
        raise GrammarError('this response_format has no "schema"', "")
    return value


def _function(definition: Any) -> Any:
    return definition if _wrapped_keys(definition) or not isinstance(definition, Mapping) else NO_ARGUMENTS


def _wrapped_keys(value: Any) -> list[str]:
    """The keys under which `value` holds a schema, unless it is a schema itself."""
    if not isinstance(value, Mapping):
        return []
    if value.get("type") not in _WRAPPER_TYPES and not _CONSTRAINTS.isdisjoint(value):
        return []
    inner = [key for key in _SCHEMA_KEYS if value.get(key) is not None]
    return inner + [key for key in _OUTER_KEYS if isinstance(value.get(key), (Mapping, list)) and value[key]]
