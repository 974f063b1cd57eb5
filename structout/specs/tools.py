"""The spec of a turn in which a model may call tools."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from structout.errors import GrammarError
from structout.specs.call_formats import call_format
from structout.specs.call_parser import CallParser, Reply
from structout.specs.files import document
from structout.specs.kinds import JsonSchema, KeyOrder, flag, plain_text
from structout.specs.schemas import is_python_type, python_schema_text
from structout.specs.snapshot import plain_data, size_of
from structout.specs.wrappers import ARGUMENT_KEYS, NO_ARGUMENTS

_MODES = ("auto", "required", "none")
_DESCRIPTIVE_KEYS = {"type", "name", "title", "description", "strict", "annotations", "icons", "outputSchema", "_meta"}


class Tool(NamedTuple):
    name: str
    arguments: JsonSchema


@dataclass(frozen=True, init=False)
class Tools:
    """Calls of `tools`, as the models of `format` write them.

    A tool is a definition as OpenAI, Anthropic or MCP write it, or a Python function. `choice` is "auto" (any text,
    with calls in it), "required" (only calls), "none" (no call), a tool's name (one call of it), or OpenAI's
    `tool_choice` object. With `response`, a JSON value of that schema takes the place of free text. The other options
    are those of `JsonSchema`, for the arguments and the response.
    """

    tools: tuple[Tool, ...]
    """Those that may be called."""
    mode: Literal["auto", "required", "none"]
    parallel: bool
    format: str
    response: JsonSchema | None

    def __init__(
        self,
        tools: object,
        *,
        choice: str | Mapping[str, Any] | Callable[..., object] = "auto",
        parallel: bool = True,
        format: str = "hermes",
        response: object = None,
        key_order: KeyOrder = "schema",
        strict: bool = True,
        closed: bool = False,
        max_whitespace: int = 64,
    ) -> None:
        options: dict[str, Any] = {
            "key_order": key_order,
            "strict": strict,
            "closed": closed,
            "max_whitespace": max_whitespace,
        }
        JsonSchema(True, **options)  # A bad option is an error even where no schema is left to take it.
        schemas = _schemas_by_name(tools, call_format(format).markers)
        mode, names, once = _read_choice(plain_data(choice), schemas.keys())
        if response is not None and mode == "required":
            raise GrammarError("a call is required, so the response schema would never apply; use the choice auto")
        chosen = []
        for name in names:
            with blaming(f'tool "{name}"'):
                chosen.append(Tool(name, _as_schema(schemas[name], options)))
        if response is not None:
            with blaming("the response"):
                response = _as_schema(response, options)
        parallel = flag("parallel", parallel) and not once
        vars(self).update(tools=tuple(chosen), mode=mode, parallel=parallel, format=format, response=response)

    @property
    def nbytes(self) -> int:
        response = self.response.nbytes if self.response else 0
        return response + sum(size_of(tool.name) + tool.arguments.nbytes for tool in self.tools)

    def parse(self, text: str) -> Reply:
        """The calls and the other content of a finished output, decoded with its markers and without its reasoning."""
        parser = CallParser(call_format(self.format), (tool.name for tool in self.tools))
        return parser.calls_or_json(text) if self.response else parser.text_and_calls(text)


@contextmanager
def blaming(owner: str) -> Iterator[None]:
    """Say whose schema an error is about. Its pointer stays relative to that schema."""
    try:
        yield
    except GrammarError as error:
        raise GrammarError(f"{owner}: {error.reason}", error.pointer) from None


def _as_schema(source: object, options: dict[str, Any]) -> JsonSchema:
    return source if isinstance(source, JsonSchema) else JsonSchema(source, **options)


def _schemas_by_name(source: object, markers: tuple[str, ...]) -> dict[str, object]:
    tools = plain_data(document(source))
    if isinstance(tools, Mapping):
        tools = tools.get("tools", [tools])
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        tools = [tools]
    schemas: dict[str, object] = {}
    for index, tool in enumerate(tools):
        with blaming(f"tool {index}"):
            name, schema = _read_definition(plain_data(tool))
        if name in schemas:
            raise GrammarError(f'two tools are named "{name}"')
        if any(marker in name for marker in markers):
            raise GrammarError(f'tool "{name}": the name holds one of the format\'s own markers')
        schemas[name] = schema
    return schemas


def _read_definition(tool: Any) -> tuple[str, object]:
    if isinstance(tool, Mapping) and "function" in tool:
        if stray := next((key for key in ARGUMENT_KEYS if tool.get(key) is not None), None):
            raise GrammarError(f'"{stray}" belongs inside "function", and would be ignored beside it')
        tool = plain_data(tool["function"])
    if callable(tool):
        return _name(getattr(tool, "__name__", None)), python_schema_text(tool)
    if not isinstance(tool, Mapping):
        raise GrammarError(f"a tool is a definition or a function, not a value of type {type(tool).__name__}")
    schemas = [tool[key] for key in ARGUMENT_KEYS if tool.get(key) is not None]
    if (kind := tool.get("type", "function")) != "function" and not (kind == "custom" and schemas):
        raise GrammarError(f"only function tools can be enforced, and this one's type is {kind!r}")
    name = _name(tool.get("name"))
    if len(schemas) > 1:
        raise GrammarError(f'"{name}" has two schemas for its arguments; keep one')
    # A misspelt "parameters" must not turn into a tool without arguments.
    unknown = [key for key, value in tool.items() if key not in _DESCRIPTIVE_KEYS and _may_be_schema(value)]
    if not schemas and unknown:
        raise GrammarError(f'"{name}" has "{unknown[0]}"; the schema of its arguments belongs under "parameters"')
    return name, schemas[0] if schemas else NO_ARGUMENTS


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


def _read_choice(choice: Any, names: Collection[str]) -> tuple[str, Collection[str], bool]:
    """The mode, the tools that it applies to, and whether exactly one call is asked for."""
    if isinstance(choice, Mapping) and choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools", choice)
        if not isinstance(allowed, Mapping) or not isinstance(allowed.get("tools"), (list, tuple)):
            raise GrammarError('a choice of type "allowed_tools" needs a list of "tools"')
        if (choice := allowed.get("mode")) not in ("auto", "required"):
            raise GrammarError('the mode of "allowed_tools" must be "auto" or "required"')
        names = dict.fromkeys(_chosen_name(entry, names) for entry in allowed["tools"])
    if choice not in _MODES:
        return "required", [_chosen_name(choice, names)], True
    if choice == "required" and not names:
        raise GrammarError("a call is required, but there are no tools")
    return choice, [] if choice == "none" else names, False


def _chosen_name(choice: Any, names: Collection[str]) -> str:
    if isinstance(choice, Mapping):
        choice = choice.get("function", choice)
    name = choice.get("name") if isinstance(choice, Mapping) else getattr(choice, "__name__", choice)
    if not isinstance(name, str):
        raise GrammarError('the choice must be "auto", "required", "none" or the name of a function tool')
    if name not in names:
        raise GrammarError(f'the choice is "{name}", but no tool has that name')
    return name
