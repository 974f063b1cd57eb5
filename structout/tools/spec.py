"""The spec of a turn in which a model may call tools."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from structout.errors import GrammarError
from structout.specs.kinds import JsonSchema, KeyOrder, flag
from structout.specs.snapshot import size_of
from structout.tools import functions, prompt
from structout.tools.definitions import ToolDefinition, listed_tools, read_choice, read_definition, unwrapped
from structout.tools.formats.table import CallFormat, call_format
from structout.tools.parsing.calls import CallParser
from structout.tools.reply import CallIds, Reply

Chat: TypeAlias = Iterable[Mapping[str, Any]]

_DEFAULT_FORMAT = "hermes"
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
    is loosened or left out, and the grammar reports that in `unenforced`. Without a `format`, `hosts.generate` detects
    the model's, and all else takes "hermes".
    """

    tools: tuple[Tool, ...]
    """Those that may be called."""
    mode: Literal["auto", "required", "none"]
    parallel: bool
    format: str
    response: JsonSchema | None
    unenforced: tuple[tuple[str, str, str], ...] = field(repr=False)
    warnings: tuple[str, ...] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    """Those by which a call is told from free text. They include the tools that may not be called."""
    has_format: bool = field(repr=False, compare=False)
    """Whether the caller chose the format."""
    is_for_server: bool = field(repr=False)
    _descriptions: tuple[str, ...] = field(repr=False)
    """Compared, so that a cached grammar's spec never shows a model an older description."""
    _definitions: tuple[ToolDefinition, ...] = field(repr=False, compare=False)
    _functions: Mapping[str, Any] = field(repr=False, compare=False)

    def __init__(
        self,
        tools: object,
        *,
        choice: str | Mapping[str, Any] | Callable[..., object] = "auto",
        parallel: bool = True,
        format: str | None = None,
        response: object = None,
        key_order: KeyOrder = "auto",
        strict: bool = True,
        closed: bool = False,
        max_whitespace: int = 64,
    ) -> None:
        form = call_format(_DEFAULT_FORMAT if format is None else format)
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
            raise _blamed(error, "the response") from None
        definitions = tuple(catalogue.definitions.values())
        vars(self).update(
            tools=chosen,
            mode=mode,
            parallel=flag("parallel", parallel) and form.parallel and not once,
            format=format or _DEFAULT_FORMAT,
            response=response,
            unenforced=tuple(catalogue.unenforced),
            warnings=tuple([f'tool "{one.name}": {one.warning}' for one in definitions if one.warning]),
            names=tuple(names if mode == "required" else catalogue.definitions),
            has_format=format is not None,
            is_for_server=False,
            _descriptions=tuple([catalogue.definitions[name].description for name in names]),
            _definitions=definitions,
            _functions={name: catalogue.functions[name] for name in names if name in catalogue.functions},
        )

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves the functions out, since another process may not have them."""
        return vars(self) | {"_functions": {}}

    def __copy__(self) -> "Tools":
        return self

    def __deepcopy__(self, memo: object) -> "Tools":
        return self

    def _with(self, **fields: object) -> "Tools":
        changed = object.__new__(Tools)
        vars(changed).update(vars(self), **fields)
        return changed

    def with_format(self, format: str) -> "Tools":
        form = call_format(format)
        for name in self.names:
            _check_name(name, form)
        return self._with(format=format, has_format=True, parallel=self.parallel and form.parallel)

    def for_server(self) -> "Tools":
        """For an output that a server's parser will read. The grammar leaves out what that would misread."""
        return self._with(is_for_server=True)

    def without_functions(self) -> "Tools":
        """For a cache. Equal specs share a grammar, which must not hand one caller the functions of another."""
        return self._with(_functions={}) if self._functions else self

    @property
    def nbytes(self) -> int:
        response = self.response.nbytes if self.response else 0
        return response + sum(size_of(tool.name) + tool.arguments.nbytes for tool in self.tools)

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """All function tools that were given, for a chat template: in OpenAI's shape, with `$ref`s written out."""
        shown: list[dict[str, Any]] = json.loads(self._shown)
        return shown

    @cached_property
    def _shown(self) -> str:
        """As text, so that each turn of a chat gets its own copy at little cost."""
        return json.dumps([prompt.shown_definition(tool) for tool in self._definitions])

    def plain_chat(self, chat: Chat) -> list[dict[str, Any]]:
        """For a chat template that knows no tools: the chat with the tools, the calls and their results as text."""
        may_answer = self.mode != "required" and self.response is None
        return prompt.plain_chat(chat, self.definitions, call_format(self.format), may_answer=may_answer)

    def parse(self, text: str, chat: Chat = ()) -> Reply:
        """The calls and the other content of a finished output, decoded with its markers and without its reasoning.

        Some models write their calls' ids. Given the `chat` so far, an id that it already has is replaced.
        """
        return self.stream(chat).whole(text)

    def stream(self, chat: Chat = ()) -> CallParser:
        """A parser for one output as it is written. Its `feed` and `finish` give lists of OpenAI's chat deltas."""
        form = call_format(self.format)
        return CallParser(form, self.tools, self.names, CallIds(form, chat), has_response=self.response is not None)

    def run(self, reply: Reply) -> list[dict[str, Any]]:
        """Make the reply's calls in their order, and give a `tool` message for each, with its result as JSON text.

        First all arguments are validated into the functions' own types. A function's exception reaches the caller.
        """
        return functions.run(self._functions, reply)

    async def arun(self, reply: Reply) -> list[dict[str, Any]]:
        """`run`, for tools of which some are async."""
        return await functions.arun(self._functions, reply)


class _Catalogue:
    def __init__(self, form: CallFormat, **options: Any) -> None:
        JsonSchema(True, **options)  # A bad option is an error even where no schema is left to take it.
        self.definitions: dict[str, ToolDefinition] = {}
        self.functions: dict[str, Any] = {}
        self.unenforced: list[tuple[str, str, str]] = []
        self._form = form
        self._options = options
        self._is_strict = options["strict"]

    def add(self, index: int, tool: object) -> None:
        outer, tool = unwrapped(tool)
        try:
            definition = read_definition(outer, tool)
            if doubt := definition.doubt:
                definition = ToolDefinition(definition.name, self._loosened(definition.name, GrammarError(doubt)))
            if definition.name in self.definitions:
                raise GrammarError(f'two tools are named "{definition.name}"')
            _check_name(definition.name, self._form)
        except GrammarError as error:
            if self._is_strict:
                raise _blamed(error, f"tool {index}") from None
            name = tool.get("name") if isinstance(tool, Mapping) else None
            owner = f'tool "{name}"' if isinstance(name, str) else f"tool {index}"
            self.unenforced.append(("tools", f"/{index}", f"{owner}: it is left out, because {error.reason}"))
        else:
            self.definitions[definition.name] = definition
            if callable(tool):
                self.functions[definition.name] = tool

    def arguments(self, name: str) -> JsonSchema:
        definition = self.definitions[name]
        try:
            schema = self.schema(definition.schema)
        except GrammarError as error:
            schema = self.schema(self._loosened(name, _blamed(error, f'tool "{name}"') if self._is_strict else error))
        self.definitions[name] = definition._replace(schema=schema)
        return schema

    def schema(self, source: object) -> JsonSchema:
        return source if isinstance(source, JsonSchema) else JsonSchema(source, **self._options)

    def _loosened(self, name: str, error: GrammarError) -> object:
        if self._is_strict:
            raise error from None
        reason = f'tool "{name}": any arguments are allowed, because {error.reason}'
        self.unenforced.append(("parameters", error.pointer or "", reason))
        return _ANY_ARGUMENTS


def _blamed(error: GrammarError, owner: str) -> GrammarError:
    """Say whose schema an error is about. Its pointer, if it has one, stays relative to that schema."""
    return GrammarError(f"{owner}: {error.reason}", error.pointer)


def _check_name(name: str, form: CallFormat) -> None:
    if name.isascii() and name.isidentifier():
        return
    if any(marker in name for marker in form.markers):
        raise GrammarError(f'"{name}" holds one of the format\'s own markers')
    if not form.quotes_names and not re.fullmatch(f"{form.name}+", form.spell(name)):
        raise GrammarError(f'this format cannot write the name "{name}"')
