"""A request's tools, as vLLM's grammars and then its parsers should see them."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from vllm.parser.harmony import HarmonyParser
from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers.utils import get_function_tools

from structout.errors import StructoutError
from structout.hosts.vllm.hooks import TOOLS_TAG
from structout.specs.wrappers import NO_ARGUMENTS
from structout.tools.formats.declared_types import ALL_KINDS, DeclaredTypes
from structout.tools.inlining import inline_refs

OWN_FORMATS = {"gemma4": "gemma_4", "minimax_m3": "minimax_m3"}
"""Tool parsers for which vLLM builds no constraint, even if a call is required, with structout's format for each."""


def adjust_request(theirs: Callable[..., Any], parser: Any, request: Any, own_format: str | None = None) -> Any:
    """vLLM builds the constraint in `theirs`, and leaves out the schema of each tool that is not `strict`."""
    tools = [member for tool in request.tools or () for member in (tool.tools if tool.type == "namespace" else [tool])]
    functions = [getattr(tool, "function", tool) for tool in tools if tool.type == "function"]
    functions = [function for function in functions if isinstance(function.parameters, dict | None)]
    given = [(function.strict, function.parameters) for function in functions]
    if _must_call(request.tool_choice):
        for function in functions:
            function.strict = True
            function.parameters = _of_an_object(function.parameters)
    if answer := getattr(getattr(request, "response_format", None), "json_schema", None):
        answer.strict = True  # Without that, Mistral's grammar takes any JSON.
    request = theirs(parser, request)
    if own_format and functions and _must_call(request.tool_choice):
        _require_calls(request, own_format)
    for function, (strict, schema) in zip(functions, given, strict=True):
        function.strict, function.parameters = strict, schema
        # gpt-oss writes JSON, so it needs no types. And only its prompt is yet to be rendered, so it would show them.
        if schema and not isinstance(parser, HarmonyParser):
            function.parameters = _with_types(schema)
    return request


def _must_call(choice: Any) -> bool:
    return getattr(choice, "mode", choice) not in (None, "none", "auto")  # `allowed_tools` has a mode.


def _require_calls(request: Any, format: str) -> None:
    """As with vLLM's own tags, the calls take the place of any other constraint."""
    functions = [getattr(tool, "function", tool) for tool in get_function_tools(request.tools)]
    choice = request.tool_choice
    arguments = {
        "tools": [{"name": function.name, "parameters": function.parameters} for function in functions],
        "choice": choice if isinstance(choice, str) else choice.model_dump(),
        "parallel": request.parallel_tool_calls is not False,
        "format": format,
    }
    request.structured_outputs = StructuredOutputsParams(structural_tag=f"{TOOLS_TAG}{json.dumps(arguments)}")
    setattr(request, "response_format" if hasattr(request, "response_format") else "text", None)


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
