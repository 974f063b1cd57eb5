"""Python functions and classes as tools: what they are called, what they are for, and running them."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from structout.errors import StructoutError
from structout.specs.schemas import is_python_type, python_schema_text
from structout.tools.reply import Reply, ToolCall


def function_name(function: Any) -> str:
    inner = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
    if inner is not None and not hasattr(function, "__name__"):
        return function_name(inner)
    return getattr(function, "__name__", type(function).__name__)


def arguments_schema(function: Any) -> object:
    if is_python_type(function):
        return python_schema_text(function)
    from structout.python_types.functions import Signature

    signature = Signature.of(function)
    text = python_schema_text(signature.arguments_type())
    if not signature.bound or not (schema := json.loads(text))["additionalProperties"]:
        return text
    # By way of **kwargs, the model could replace a value that a partial has bound.
    schema["properties"] |= dict.fromkeys(sorted(signature.bound), False)
    return schema


def docstring(function: Any) -> str:
    """Not one that a class has inherited, that `dataclass` has made up, or that is about `partial` itself."""
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return docstring(function.func)
    if function.__doc__ == partial.__doc__ and hasattr(function, "__wrapped__"):
        return docstring(function.__wrapped__)
    if isinstance(function, type):
        text = vars(function).get("__doc__")
    else:
        text = (inspect.ismethod(function.__call__) and function.__call__.__doc__) or function.__doc__
    is_written = isinstance(text, str) and not text.startswith(f"{function_name(function)}(")
    return inspect.cleandoc(text or "") if is_written else ""


def run(functions: Mapping[str, Any], reply: Reply) -> list[dict[str, Any]]:
    calls = _validated(functions, reply)
    for call, _ in calls:
        if _is_async(functions[call.name]):
            raise _needs_await(call)
    messages = []
    for call, make in calls:
        if inspect.iscoroutine(result := make()):  # from an async function behind a plain decorator
            result.close()
            raise _needs_await(call)
        messages.append(_message(call, result))
    return messages


async def arun(functions: Mapping[str, Any], reply: Reply) -> list[dict[str, Any]]:
    messages = []
    for call, make in _validated(functions, reply):
        result = make()
        messages.append(_message(call, await result if inspect.isawaitable(result) else result))
    return messages


def _validated(functions: Mapping[str, Any], reply: Reply) -> list[tuple[ToolCall, Callable[[], Any]]]:
    """All calls are checked before any is made, so that a bad one does not leave a reply half carried out."""
    if not isinstance(reply, Reply):
        raise TypeError(f"pass the reply that tools.parse or hosts.generate gave, not a {type(reply).__name__}")
    for call in reply.calls:
        if call.name not in functions:
            raise StructoutError(f'cannot run "{call.name}": it is none of the Python functions that may be called')
    return [(call, _bound(functions[call.name], json.dumps(call.arguments))) for call in reply.calls]


def _bound(function: Any, arguments: str) -> Callable[[], Any]:
    from structout.python_types.functions import Signature
    from structout.python_types.schema import adapter_for

    if not is_python_type(function):
        return Signature.of(function).bind(function, arguments)
    instance = adapter_for(function).validate_json(arguments)
    return lambda: instance


def _is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _needs_await(call: ToolCall) -> TypeError:
    return TypeError(f'"{call.name}" is async; write await tools.arun(reply)')


def _message(call: ToolCall, result: object) -> dict[str, Any]:
    from pydantic_core import to_json

    def as_list(value: Any) -> Any:
        if not hasattr(value, "tolist"):  # as the arrays and numbers of numpy and torch do
            raise TypeError(f'the result of "{call.name}" is not JSON: it has a value of type {type(value).__name__}')
        return value.tolist()

    # Written again with the spaces that templates put into JSON, and that models are therefore used to.
    content = json.dumps(json.loads(to_json(result, inf_nan_mode="strings", fallback=as_list)), ensure_ascii=False)
    return {"role": "tool", "tool_call_id": call.tool_call_id, "name": call.name, "content": content}
