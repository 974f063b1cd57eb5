"""The JSON Schema of a Python type, by way of pydantic."""

import json
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonRef, JsonSchemaValue
from pydantic_core import SchemaError

from structout.errors import GrammarError
from structout.specs.snapshot import too_deep

_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of")
_DOUBLE_DIGITS = 15
_HEX = "[0-9a-fA-F]"
_KEYS_BY_TYPE: dict[str, JsonSchemaValue] = {
    "integer": {"pattern": "^(0|-?[1-9][0-9]*)$"},
    "number": {"pattern": r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"},
    "boolean": {"enum": ["true", "false"]},
}
_NAIVE_DATETIME = (
    r"^(?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)"
    r"T([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?$"
)
_switched_on: list[object] = []


def schema_of(annotation: Any) -> JsonSchemaValue:
    try:
        return adapter_for(annotation).json_schema(schema_generator=_FaithfulSchemas)
    except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError, NameError, TypeError) as error:
        name = getattr(annotation, "__name__", "the type")
        raise GrammarError(f"{name} has no JSON Schema: {str(error).splitlines()[0]}") from error
    except RecursionError:
        raise too_deep() from None


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    if isinstance(annotation, TypeAdapter):
        return annotation
    try:
        return TypeAdapter(annotation)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    # On Python 3.11 pydantic refuses `typing.TypedDict`, because it cannot see the config of such a class's bases.
    # The fields are all there, and no public switch reaches the classes that are nested in others.
    from pydantic._internal import _generate_schema

    _switched_on.append(annotation)  # The last thread to leave switches it off.
    _generate_schema._SUPPORTS_TYPEDDICT = True
    try:
        return TypeAdapter(annotation)
    finally:
        _switched_on.pop()
        _generate_schema._SUPPORTS_TYPEDDICT = bool(_switched_on)


class _FaithfulSchemas(GenerateJsonSchema):
    """Pydantic's own schemas allow some values that its validators refuse, and keys that they drop."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _closed(super().typed_dict_schema(schema))

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        union = super().tagged_union_schema(schema)
        if "discriminator" in union:  # The tag picks the class, so its default is never used.
            union["required"] = [union["discriminator"]["propertyName"]]
        return union

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        mapping = super().dict_schema(schema)
        if "patternProperties" in mapping:
            mapping.setdefault("additionalProperties", False)
        keys = self.generate_inner(schema["keys_schema"]) if "keys_schema" in schema else {}
        if "$ref" in keys:
            keys = self.get_schema_from_definitions(JsonRef(keys["$ref"])) or {}
        if isinstance(kind := keys.get("type"), str) and kind in _KEYS_BY_TYPE:
            texts = [json.dumps(key) for key in keys.get("enum", ())]
            mapping["propertyNames"] = {"enum": texts} if texts else dict(_KEYS_BY_TYPE[kind])
        return mapping

    counter_schema = ordered_dict_schema = dict_schema

    def uuid_schema(self, schema: Any) -> JsonSchemaValue:
        uuid = super().uuid_schema(schema)
        if version := schema.get("version"):  # Pydantic names it in a format of its own, which is an annotation.
            uuid["pattern"] = f"^{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}$"
        return uuid

    def datetime_schema(self, schema: Any) -> JsonSchemaValue:
        if schema.get("tz_constraint") == "naive":  # The format "date-time" always has an offset.
            return {"type": "string", "pattern": _NAIVE_DATETIME}
        return super().datetime_schema(schema)

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        number = super().decimal_schema(schema)["anyOf"][0]
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if digits is not None or places is not None:
            fitting = _digit_splits(digits, places, _DOUBLE_DIGITS)
            number["anyOf"] = [_decimal_number(*split) for split in fitting]
        if any(schema.get(bound) is not None for bound in _BOUNDS):  # No keyword bounds the value of a string.
            return dict(number)
        texts = "|".join(_decimal_text(*split) for split in _digit_splits(digits, places, 100))
        return {"anyOf": [number, {"type": "string", "pattern": f"^-?({texts})$"}]}


def _digit_splits(digits: int | None, places: int | None, most_places: int) -> list[tuple[int | None, int | None]]:
    """The ways to share a decimal's digits: how many may stand before the point, and how many after it."""
    if digits is None:
        return [(None, places)]
    afters = range(min(digits, most_places) + 1) if places is None else [min(places, digits)]
    return [(digits - after, after) for after in afters]


def _decimal_number(before: int | None, after: int | None) -> JsonSchemaValue:
    size = {} if before is None else {"exclusiveMinimum": -(10**before), "exclusiveMaximum": 10**before}
    return size | {"multipleOf": float(f"1e-{min(after or 0, _DOUBLE_DIGITS)}")}


def _decimal_text(before: int | None, after: int | None) -> str:
    whole = "0" if before == 0 else f"(0|[1-9][0-9]{{0,{'' if before is None else before - 1}}})"
    fraction = "" if after == 0 else rf"(\.[0-9]{{1,{after or ''}}})"
    return whole + fraction + ("?" if fraction and before != 0 else "")


def _closed(schema: JsonSchemaValue) -> JsonSchemaValue:
    """A model should not spend tokens on keys that are dropped."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
