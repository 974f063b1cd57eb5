"""The spec of a turn in which a model may call tools."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from structout.errors import GrammarError
from structout.specs.kinds import JsonSchema, KeyOrder, flag
from structout.specs.snapshot import size_of
from structout.tools.definitions import ToolDefinition, UnreadableSchema, listed_tools, read_choice, read_definition
from structout.tools.formats.table import CallFormat, call_format
from structout.tools.parsing.calls import CallParser, Reply

_ANY_ARGUMENTS = {"type": "object"}


class Tool(NamedTuple):
    name: str
    arguments: JsonSchema


@dataclass(frozen=True, init=False)
class Tools:
    """Calls of `tools`, as the models of `format` write them.

    A tool is a definition as OpenAI, Anthropic or MCP write it, or a Python function. `choice` is "auto" (any text,
    with calls in it), "required" (only calls), "none" (no call), a tool's name (one call of it), or a `tool_choice`
    object. With `response`, a JSON value of that schema takes the place of free text. The other options are those of
    `JsonSchema`, for the arguments and the response. With `strict=False`, a tool that is malformed or is no function
    is loosened or left out, and the grammar reports that in `unenforced`.
    """

    tools: tuple[Tool, ...]
    """Those that may be called."""
    mode: Literal["auto", "required", "none"]
    parallel: bool
    format: str
    response: JsonSchema | None
    unenforced: tuple[tuple[str, str, str], ...] = field(repr=False)
    warnings: tuple[str, ...] = field(repr=False)
    _definitions: tuple[ToolDefinition, ...] = field(repr=False, compare=False)

    def __init__(
        self,
        tools: object,
        *,
        choice: str | Mapping[str, Any] | Callable[..., object] = "auto",
        parallel: bool = True,
        format: str = "hermes",
        response: object = None,
        key_order: KeyOrder = "auto",
        strict: bool = True,
        closed: bool = False,
        max_whitespace: int = 64,
    ) -> None:
        form = call_format(format)
        catalogue = _Catalogue(form, key_order=key_order, strict=strict, closed=closed, max_whitespace=max_whitespace)
        for index, tool in enumerate(listed_tools(tools)):
            catalogue.add(index, tool)
        mode, names, once = read_choice(choice, catalogue.definitions.keys(), strict=strict)
        if response is not None and mode == "required":
            raise GrammarError("a call is required, so the response schema would never apply; use the choice auto")
        chosen = tuple([Tool(name, catalogue.arguments(name)) for name in names])
        try:
            response = None if response is None else catalogue.schema(response)
        except GrammarError as error:
            raise _blamed("the response", error) from None
        definitions = tuple(catalogue.definitions.values())
        vars(self).update(
            tools=chosen,
            mode=mode,
            parallel=flag("parallel", parallel) and form.parallel and not once,
            format=format,
            response=response,
            unenforced=tuple(catalogue.unenforced),
            warnings=tuple([f'tool "{one.name}": {one.warning}' for one in definitions if one.warning]),
            _definitions=definitions,
        )

    @property
    def nbytes(self) -> int:
        response = self.response.nbytes if self.response else 0
        return response + sum(size_of(tool.name) + tool.arguments.nbytes for tool in self.tools)

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """All function tools that were given, in OpenAI's shape, for a chat template."""
        found = []
        for name, schema, description, _ in self._definitions:
            parameters = (schema if isinstance(schema, JsonSchema) else JsonSchema(schema)).schema
            described = {"description": description} if description else {}
            found.append({"type": "function", "function": {"name": name, **described, "parameters": parameters}})
        return found

    def parse(self, text: str) -> Reply:
        """The calls and the other content of a finished output, decoded with its markers and without its reasoning."""
        return self.stream()._whole(text)

    def stream(self) -> CallParser:
        """A parser for one output as it is written. Its `feed` and `finish` give lists of OpenAI's chat deltas."""
        return CallParser(call_format(self.format), self.tools, has_response=self.response is not None)


class _Catalogue:
    def __init__(self, form: CallFormat, **options: Any) -> None:
        JsonSchema(True, **options)  # A bad option is an error even where no schema is left to take it.
        self.definitions: dict[str, ToolDefinition] = {}
        self.unenforced: list[tuple[str, str, str]] = []
        self._form = form
        self._options = options

    def add(self, index: int, tool: object) -> None:
        try:
            try:
                definition = read_definition(tool)
            except UnreadableSchema as error:
                definition = ToolDefinition(error.name, self._loosened(error.name, error))
            self._check_name(definition.name)
        except GrammarError as error:
            if self._is_strict:
                raise _blamed(f"tool {index}", error) from None
            name = tool.get("name") if isinstance(tool, Mapping) else None
            owner = f'tool "{name}"' if isinstance(name, str) else f"tool {index}"
            self.unenforced.append(("tools", f"/{index}", f"{owner}: it is left out, because {error.reason}"))
        else:
            self.definitions[definition.name] = definition

    def _check_name(self, name: str) -> None:
        form = self._form
        if name in self.definitions:
            raise GrammarError(f'two tools are named "{name}"')
        if name.isascii() and name.isidentifier():
            return
        if any(marker in name for marker in form.markers):
            raise GrammarError(f'"{name}" holds one of the format\'s own markers')
        if not form.quotes_names and not re.fullmatch(f"{form.name}+", form.spell(name)):
            raise GrammarError(f'this format cannot write the name "{name}"')

    def arguments(self, name: str) -> JsonSchema:
        definition = self.definitions[name]
        try:
            schema = self.schema(definition.schema)
        except GrammarError as error:
            schema = self.schema(self._loosened(name, _blamed(f'tool "{name}"', error) if self._is_strict else error))
        self.definitions[name] = ToolDefinition(name, schema, definition.description, definition.warning)
        return schema

    @property
    def _is_strict(self) -> bool:
        return bool(self._options["strict"])

    def schema(self, source: object) -> JsonSchema:
        return source if isinstance(source, JsonSchema) else JsonSchema(source, **self._options)

    def _loosened(self, name: str, error: GrammarError) -> object:
        if self._is_strict:
            raise error from None
        reason = f'tool "{name}": any arguments are allowed, because {error.reason}'
        self.unenforced.append(("parameters", error.pointer or "", reason))
        return _ANY_ARGUMENTS


def _blamed(owner: str, error: GrammarError) -> GrammarError:
    """Say whose schema an error is about. Its pointer stays relative to that schema."""
    return GrammarError(f"{owner}: {error.reason}", error.pointer)
