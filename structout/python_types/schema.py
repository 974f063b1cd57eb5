"""The JSON Schema of a Python type: the values that pydantic validates, read from its core schema."""

from collections.abc import Iterator
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import PydanticSerializationError, SchemaError

from structout.errors import GrammarError, pointer, too_deep
from structout.python_types.checks import LEFT_TO_PYTHON, PythonCheck
from structout.python_types.generator import SchemaGenerator

_NO_SCHEMA = (PydanticUserError, PydanticSerializationError, SchemaError, NameError, TypeError)
_switched_on: list[object] = []
"""An entry for each thread that needs pydantic to take `typing.TypedDict`."""


def schema_of(annotation: Any) -> dict[str, Any]:
    try:
        adapter = adapter_for(annotation)
        adapter.rebuild()  # It may have been deferred.
        schema = SchemaGenerator(adapter._config or {}).generate(adapter.core_schema)
    except _NO_SCHEMA as error:
        name = getattr(annotation, "__name__", "the type")
        raise GrammarError(f"{name} has no JSON Schema: {str(error).splitlines()[0]}") from error
    except RecursionError:
        raise too_deep() from None
    if checks := dict.fromkeys(_take_checks(schema, (), None)):
        schema[LEFT_TO_PYTHON] = [check._asdict() for check in checks]
    return schema


def _take_checks(value: Any, path: tuple[str | int, ...], field: tuple[str | int, ...] | None) -> Iterator[PythonCheck]:
    """Take the checks out of the subschemas that they were noted in, and name the `field` of each."""
    if isinstance(value, dict) and isinstance(value.get(LEFT_TO_PYTHON), tuple):
        owner = f"{field[-1]}: " if field else ""
        for check in value[LEFT_TO_PYTHON]:
            yield check._replace(reason=owner + check.reason, pointer=pointer(*field or ()))
        del value[LEFT_TO_PYTHON]
    if isinstance(value, dict | list):
        is_named = path[-1:] in (("properties",), ("$defs",)) and path != field
        for step, member in list(value.items() if isinstance(value, dict) else enumerate(value)):
            yield from _take_checks(member, (*path, step), (*path, step) if is_named else field)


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
