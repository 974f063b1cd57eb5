"""What structout changes in how SGLang's HTTP server reads a request."""

from functools import cache
from typing import Any

from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat

from structout.hosts.serving.hooks import wrap
from structout.hosts.serving.tools import CANNOT_REQUIRE, as_arguments


@cache
def take_over() -> None:
    """Each of its APIs builds the constraint of a request's tools in these two."""
    wrap(OpenAIServingChat, "_effective_tools", _effective_tools)
    wrap(OpenAIServingChat, "_process_messages", _process_messages)


def _must_call(request: Any) -> bool:
    return request.tool_choice not in (None, "none", "auto")


def _effective_tools(theirs: Any, server: Any, request: Any) -> Any:
    """Copies, so that the prompt still shows the tools as the client sent them."""
    tools = theirs(server, request)
    return (
        [tool.model_copy(update={"function": _strict(tool.function)}) for tool in tools]
        if _must_call(request)
        else tools
    )


def _strict(function: Any) -> Any:
    return function.model_copy(update={"strict": True, "parameters": as_arguments(function.parameters)})


def _process_messages(theirs: Any, server: Any, request: Any, *arguments: Any, **options: Any) -> Any:
    result = theirs(server, request, *arguments, **options)
    if _must_call(request) and result.tool_call_constraint is None and server._effective_tools(request):
        raise ValueError(CANNOT_REQUIRE)  # SGLang answers 400 with the text.
    return result
