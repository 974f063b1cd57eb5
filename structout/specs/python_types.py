"""The JSON Schema of a Python type, by way of pydantic."""

from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaError

from structout.errors import GrammarError
from structout.specs.snapshot import too_deep


def schema_of(annotation: Any) -> JsonSchemaValue:
    try:
        adapter = annotation if isinstance(annotation, TypeAdapter) else _adapter(annotation)
        return adapter.json_schema(schema_generator=_ClosedObjects)
    except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError, NameError, TypeError) as error:
        name = getattr(annotation, "__name__", "the type")
        raise GrammarError(f"{name} has no JSON Schema: {str(error).splitlines()[0]}") from error
    except RecursionError:
        raise too_deep() from None


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    # On Python 3.11 pydantic refuses `typing.TypedDict`, because it cannot see the config of such a class's bases.
    # The fields are all there, and no public switch reaches the classes that are nested in others.
    from pydantic._internal import _generate_schema

    _generate_schema._SUPPORTS_TYPEDDICT = True
    try:
        return TypeAdapter(annotation)
    finally:
        _generate_schema._SUPPORTS_TYPEDDICT = False


class _ClosedObjects(GenerateJsonSchema):
    """Pydantic drops unknown keys by default, so its schemas allow them. A model should not spend tokens on those."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _closed(super().typed_dict_schema(schema))


def _closed(schema: JsonSchemaValue) -> JsonSchemaValue:
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
