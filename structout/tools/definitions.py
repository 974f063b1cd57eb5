"""Tools and choices as OpenAI, Anthropic, MCP and Python write them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from structout.errors import GrammarError
from structout.specs.files import document
from structout.specs.kinds import JsonSchema, plain_text
from structout.specs.schemas import is_python_type
from structout.specs.snapshot import plain_data
from structout.specs.wrappers import ARGUMENT_KEYS, NO_ARGUMENTS
from structout.tools.functions import arguments_schema, docstring, function_name

MODES = ("auto", "required", "none")
_ANTHROPIC_MODES = {"auto": "auto", "any": "required", "none": "none"}
_DESCRIPTIVE_KEYS = {
    *("type", "name", "title", "description", "strict", "annotations", "icons", "_meta", "meta", "execution"),
    *("outputSchema", "output_schema", "response", "responseJsonSchema", "response_json_schema"),
    *("cache_control", "input_examples"),
}
_SCHEMA_WORDS = ("required", "additionalProperties")
"""Authors put these one level too high, where they can have only one meaning."""


class ToolDefinition(NamedTuple):
    name: str
    schema: object
    description: str = ""
    warning: str = ""
    doubt: str = ""
    """Why its schema cannot be read, if so. The tool can be called all the same."""
    is_python: bool = False
    """Whether it is a function or a class, whose description is its whole docstring."""


def is_omitted(value: object) -> bool:
    """None, or the SDKs' `omit` and `NOT_GIVEN`."""
    return value is None or type(value).__name__ in ("Omit", "NotGiven")


def listed_tools(source: object) -> Iterable[Any]:
    tools = _as_data(document(source))
    if isinstance(tools, Mapping):
        tools = tools.get("tools", [tools]) if tools.get("type") != "namespace" else [tools]
    return [tools] if isinstance(tools, str) or not isinstance(tools, Iterable) else tools


def _as_data(tool: Any) -> Any:
    """An SDK's object as a dict. A pydantic object that can be called is a function, and no definition."""
    return tool if callable(tool) else plain_data(tool)


def unwrapped(tool: Any) -> tuple[Mapping[str, Any], Any]:
    """The `{"type": "function", "function": ...}` around a tool, if it has one, and the tool itself."""
    # Here and below, `dict` comes first because a check for `Mapping` is slow, and a catalogue has hundreds of tools.
    if isinstance(tool := _as_data(tool), (dict, Mapping)) and not is_omitted(tool.get("function")):
        return tool, _as_data(tool["function"])
    return {}, tool


def read_definition(outer: Mapping[str, Any], tool: Any) -> ToolDefinition:
    if callable(tool):
        return ToolDefinition(_name(function_name(tool)), arguments_schema(tool), docstring(tool), is_python=True)
    if not isinstance(tool, (dict, Mapping)):
        raise GrammarError(f"a tool is a definition or a function, not a value of type {type(tool).__name__}")
    # PHP writes an empty object as [].
    schemas = [tool[key] for key in ARGUMENT_KEYS if key in tool and not is_omitted(tool[key]) and tool[key] != []]
    kind = tool.get("type")
    if not (is_omitted(kind) or kind == "function" or (kind == "custom" and schemas)):
        raise GrammarError(f"only function tools can be enforced, and this one's type is {kind!r}")
    name = _name(tool.get("name"))
    if stray := next((key for key in ARGUMENT_KEYS if not is_omitted(outer.get(key))), None):
        return ToolDefinition(name, None, doubt=f'"{stray}" belongs inside "function", and would be ignored beside it')
    if len(schemas) > 1:
        return ToolDefinition(name, None, doubt=f'"{name}" has two schemas for its arguments; keep one')
    description = text if isinstance(text := tool.get("description"), str) else ""
    if not schemas:
        # A misspelt "parameters" must not turn into a tool without arguments.
        if unknown := [key for key, value in tool.items() if key not in _DESCRIPTIVE_KEYS and _may_be_schema(value)]:
            doubt = f'"{name}" has "{unknown[0]}"; the schema of its arguments belongs under "parameters"'
            return ToolDefinition(name, None, doubt=doubt)
        return ToolDefinition(name, NO_ARGUMENTS, description)
    definition = ToolDefinition(name, schemas[0], description)
    strays = {word: place[word] for place in (outer, tool) for word in _SCHEMA_WORDS if place.get(word) is not None}
    return _with_strays(definition, strays) if strays else definition


def _with_strays(definition: ToolDefinition, strays: dict[str, Any]) -> ToolDefinition:
    schema = definition.schema
    if not isinstance(strays.get("required", []), list):
        del strays["required"]
    if not strays or not isinstance(schema, Mapping):
        return definition
    if isinstance(known := schema.get("required"), list) and "required" in strays:
        strays["required"] = known + [name for name in strays["required"] if name not in known]
    warning = f'"{next(iter(strays))}" stands beside its schema; it is read as part of that'
    return definition._replace(schema={**schema, **strays}, warning=warning)


def _may_be_schema(value: object) -> bool:
    if isinstance(value, str):
        return value.lstrip().startswith("{")
    if isinstance(value, (list, tuple)):  # as in a list of parameters
        return any(isinstance(member, Mapping) for member in value)
    return isinstance(value, (Mapping, JsonSchema)) or is_python_type(value)


def _name(name: object) -> str:
    if not name:
        raise GrammarError("a tool needs a name")
    return plain_text("a tool's name", name)


def read_choice(choice: Any, names: Collection[str], *, strict: bool) -> tuple[str, Collection[str], bool]:
    """The mode, the tools that it applies to, and whether there may be only one call."""
    once = False
    if isinstance(choice := _as_data(choice), Mapping):
        once, kind = choice.get("disable_parallel_tool_use") is True, choice.get("type")
        if kind == "allowed_tools":
            choice, names = _allowed_tools(choice.get("allowed_tools") or choice, names, strict)
        elif isinstance(kind, str) and kind in _ANTHROPIC_MODES:
            choice = _ANTHROPIC_MODES[kind]
    if choice not in MODES:
        return "required", [_chosen_name(choice, names)], True
    if choice == "required" and not names:
        raise GrammarError("a call is required, but there are no tools that can be enforced")
    return choice, [] if choice == "none" else names, once


def _allowed_tools(allowed: Any, names: Collection[str], strict: bool) -> tuple[str, Collection[str]]:
    if not isinstance(allowed, Mapping) or not isinstance(allowed.get("tools"), (list, tuple)):
        raise GrammarError('a choice of type "allowed_tools" needs a list of "tools"')
    if (mode := allowed.get("mode")) not in ("auto", "required"):
        raise GrammarError('the mode of "allowed_tools" must be "auto" or "required"')
    entries = [entry for entry in map(plain_data, allowed["tools"]) if strict or not _is_no_function(entry)]
    return mode, dict.fromkeys(_chosen_name(entry, names) for entry in entries)


def _is_no_function(entry: object) -> bool:
    return isinstance(entry, Mapping) and entry.get("type", "function") != "function"


def _chosen_name(choice: Any, names: Collection[str]) -> str:
    if isinstance(choice, Mapping):
        choice = choice.get("function") or choice
    name = choice.get("name") if isinstance(choice, Mapping) else function_name(choice) if callable(choice) else choice
    if not isinstance(name, str):
        raise GrammarError('the choice must be "auto", "required", "none" or the name of a function tool')
    if name not in names:
        raise GrammarError(f'the choice is "{name}", but no tool has that name')
    return name
