"""A request's tools, as vLLM's grammars and then its parsers should see them."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.parser.harmony import HarmonyParser
from vllm.sampling_params import StructuredOutputsParams
from vllm.tool_parsers.utils import get_function_tools

from structout.errors import StructoutError
from structout.hosts.serving.tools import CANNOT_REQUIRE, as_arguments
from structout.hosts.vllm.hooks import TOOLS_TAG
from structout.tools.formats.declared_types import ALL_KINDS, DeclaredTypes
from structout.tools.inlining import inline_refs

OWN_FORMATS = {
    "dots": "dots",
    "gemma4": "gemma_4",
    "inkling": "inkling",
    "k2_horizon": "k2_horizon",
    "minimax_m3": "minimax_m3",
    "poolside_v1": "glm_4_7",
    **dict.fromkeys(("muse", "muse_glimmer", "musespark"), "muse"),
}
"""Tool parsers for which vLLM builds no constraint, even if a call is required, with structout's format for each."""


def adjust_request(theirs: Callable[..., Any], parser: Any, request: Any, own_format: str | None = None) -> Any:
    """vLLM builds the constraint in `theirs`, and leaves out the schema of each tool that is not `strict`."""
    tools = [member for tool in request.tools or () for member in (tool.tools if tool.type == "namespace" else [tool])]
    functions = [getattr(tool, "function", tool) for tool in tools if tool.type == "function"]
    given = [(function.strict, function.parameters) for function in functions]
    mode = getattr(request.tool_choice, "mode", request.tool_choice)  # `allowed_tools` has a mode.
    if must_call := functions and mode not in (None, "none", "auto") and not request._grammar_from_parser:
        for function in functions:
            function.strict, function.parameters = True, as_arguments(function.parameters)
        # As with vLLM's own tags, the calls take the place of any other constraint.
        request.structured_outputs = None
        setattr(request, "response_format" if hasattr(request, "response_format") else "text", None)
    if answer := getattr(getattr(request, "response_format", None), "json_schema", None):
        answer.strict = True  # Without that, Mistral's grammar takes any JSON.
    request = theirs(parser, request)
    if must_call and request.extract_structured_outputs() is None:
        request.structured_outputs = _required_calls(request, own_format)
    for function, (strict, schema) in zip(functions, given, strict=True):
        function.strict, function.parameters = strict, schema
        # gpt-oss writes JSON, so it needs no types. And only its prompt is yet to be rendered, so it would show them.
        if schema and isinstance(schema, dict) and not isinstance(parser, HarmonyParser):
            function.parameters = _with_types(schema)
    return request


def _required_calls(request: Any, format: str | None) -> StructuredOutputsParams:
    choice, template_options = request.tool_choice, request.chat_template_kwargs or {}
    # vLLM reads no calls back under `allowed_tools`. K2-Horizon has two more notations, which structout lacks.
    if format is None or hasattr(choice, "mode") or template_options.get("tool_call_format", "xml") != "xml":
        raise VLLMValidationError(CANNOT_REQUIRE, parameter="tool_choice")
    functions = [getattr(tool, "function", tool) for tool in get_function_tools(request.tools)]
    arguments = {
        "tools": [{"name": function.name, "parameters": function.parameters} for function in functions],
        "choice": choice if isinstance(choice, str) else choice.model_dump(),
        "parallel": request.parallel_tool_calls is not False,
        "format": format,
    }
    return StructuredOutputsParams(structural_tag=f"{TOOLS_TAG}{json.dumps(arguments)}")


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
