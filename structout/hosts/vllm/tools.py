"""A request's tools, as vLLM's grammars and then its parsers should see them. The prompt has been rendered by then."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from structout.errors import StructoutError
from structout.specs.wrappers import NO_ARGUMENTS
from structout.tools.formats.declared_types import ALL_KINDS, DeclaredTypes
from structout.tools.inlining import inline_refs


def adjust_request(theirs: Callable[..., Any], parser: Any, request: Any) -> Any:
    """vLLM builds the constraint in `theirs`, and leaves out the schema of each tool that is not `strict`."""
    functions = [getattr(tool, "function", tool) for tool in request.tools or () if tool.type == "function"]
    given = [(function.strict, function.parameters) for function in functions]
    if _must_call(request.tool_choice):
        for function in functions:
            function.strict = True
            function.parameters = _of_an_object(function.parameters)
    if answer := getattr(getattr(request, "response_format", None), "json_schema", None):
        answer.strict = True  # Without that, Mistral's grammar takes any JSON.
    request = theirs(parser, request)
    for function, (strict, schema) in zip(functions, given, strict=True):
        function.strict, function.parameters = strict, schema and _with_types(schema)
    return request


def _must_call(choice: Any) -> bool:
    return getattr(choice, "mode", choice) not in (None, "none", "auto")  # `allowed_tools` has a mode.


def _of_an_object(schema: dict[str, Any] | None) -> dict[str, Any]:
    return dict(NO_ARGUMENTS) if schema is None else {"type": "object"} | schema


def _with_types(schema: dict[str, Any]) -> Any:
    """The same schema, with a `type` on each argument.

    By that alone the parsers tell 1 from "1". They follow no `$ref`, read no `const`, and take all else for a string.
    """
    with suppress(StructoutError):  # If the schema is to be enforced, the engine will say what is wrong with it.
        schema = inline_refs(schema)
    declared = DeclaredTypes.of(schema)
    if not isinstance(properties := schema.get("properties", {}), dict):
        return schema
    in_branches: dict[str, Any] = {name: {} for name in sorted(declared.names() - properties.keys())}
    return _typed(schema | {"properties": properties | in_branches}, declared)


def _typed(schema: Any, declared: DeclaredTypes) -> Any:
    if not isinstance(schema, dict):
        return schema
    typed, kinds = dict(schema), declared.kinds()
    if "type" not in schema or (kinds != ALL_KINDS and schema.get("nullable")):
        typed["type"] = sorted(kinds)
    if isinstance(properties := schema.get("properties"), dict):
        typed["properties"] = {name: _typed(member, declared.member(name)) for name, member in properties.items()}
    if "items" in schema:
        typed["items"] = _typed(schema["items"], declared.item(None))
    return typed
