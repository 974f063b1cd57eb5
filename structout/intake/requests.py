"""The fields of servers' requests as a spec. A field that would have no effect on the output is an error."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from structout.errors import GrammarError, pointer
from structout.intake.stand_ins import Spec
from structout.keywords import CONSTRAINTS
from structout.specs.files import document, is_gbnf
from structout.specs.kinds import Choice, Ebnf, JsonSchema, KeyOrder, Lark, Regex, flag, plain_text
from structout.specs.schemas import is_python_type
from structout.specs.snapshot import plain_data
from structout.specs.tags import StructuralTag
from structout.tools.definitions import is_omitted, listed_tools, read_choice, unwrapped
from structout.tools.formats.table import call_format
from structout.tools.spec import Tools

_ANY_OBJECT = {"type": "object"}
_SCHEMA_FIELDS = ("name", "description", "schema", "strict")
_OTHER_SERVERS_FIELDS = (
    *("structured_outputs", "json_schema", "schema", "regex", "grammar", "ebnf", "structural_tag"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "guided_whitespace_pattern"),
    *("json", "json_object", "choice", "format"),
)
_LONG_FIELDS = ("response_format", "tool_choice", "parallel_tool_calls", "text_format", "output_config")
_FORMAT_HOLDERS = ("text", "output_config")
_FORMAT_FIELDS = ("response_format", "text/format", "text_format", "output_config/format", "output_format")
_KNOWN_FIELDS = {
    *_LONG_FIELDS,
    *_FORMAT_HOLDERS,
    *("output_format", "tools", "functions", "function_call"),
    # These hold the client's own data, under any names.
    *("messages", "input", "system", "prompt", "metadata", "extra_headers", "extra_query", "chat_template_kwargs"),
}
_ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output")
_CONSTRAINING_NAME = re.compile(
    r"(?i)schema|grammar|regex|guided|ebnf|structur|constrain|response_?(?:model|mime|format)|tool_?config"
)
_CONSTRAINING_TYPES = ("json_schema", "json_object", "structural_tag", "grammar", "regex")
_VLLM_KINDS = ("json", "json_object", "structural_tag", "regex", "choice", "grammar")
_VLLM_OPTIONS = ("disable_any_whitespace", "whitespace_pattern", "disable_additional_properties")
_BLANKS = " \t\n\r"
_WHITESPACE_RUN = re.compile(
    r"(?:\[(?P<members>[^\]]+)\]|(?P<one>\\[stnr]|\s))(?:(?P<any>\*)|\?|\{0?,(?P<most>[0-9]{1,9})\})"
)


def from_openai(request: object, *, format: str | None = None, strict: bool = True) -> Spec | None:
    """The spec for an OpenAI or Anthropic request, or for a `response_format` alone; None if it has none.

    `format` is the model's tool format, as for `Tools`, and `strict` is as for `JsonSchema`.
    """
    if format is not None:
        call_format(format)
    if request is None:
        return None
    if is_python_type(request) or "type" in (fields := _fields(request, "a request")):
        return _response_format(request, "", strict)
    if "extra_body" in fields:  # OpenAI's client merges this into the request.
        fields |= _fields(fields.pop("extra_body"), "extra_body")
    _refuse_strays(fields, "")

    for holder in _FORMAT_HOLDERS:
        if isinstance(held := plain_data(fields.get(holder)), Mapping):
            _refuse_strays({name: value for name, value in held.items() if name != "format"}, f"/{holder}")
            if not is_omitted(held.get("format")):
                fields[f"{holder}/format"] = held["format"]
    where = _one_of(fields, _FORMAT_FIELDS)
    response = _response_format(fields[where], f"/{where}", strict) if where else None

    tools = fields.get(_one_of(fields, ("tools", "functions")), [])
    tools = _with_added_tools(tools, fields.get("input"))
    choice = fields.get(_one_of(fields, ("tool_choice", "function_call")), "auto")
    parallel = flag("parallel_tool_calls", fields.get("parallel_tool_calls", "functions" not in fields))
    if not tools and read_choice(choice, (), strict=strict)[0] != "required":
        return response
    if isinstance(response, StructuralTag):
        raise GrammarError("a structural tag lays out the whole output, so the tools would be ignored", "/tools")
    return Tools(tools, choice=choice, parallel=parallel, format=format, response=response, strict=strict)


def _with_added_tools(tools: object, items: object) -> object:
    """The Responses API lets items of the `input` bring more tools. One that is defined again replaces the earlier."""
    for item in map(plain_data, items if isinstance(items, list | tuple) else ()):
        if isinstance(item, Mapping) and item.get("type") in _ITEMS_WITH_TOOLS and item.get("tools"):
            added = list(listed_tools(item["tools"]))
            names = list(filter(None, map(_name_of, added)))
            tools = [tool for tool in listed_tools(tools or []) if _name_of(tool) not in names] + added
    return tools


def _name_of(tool: object) -> object:
    definition = unwrapped(tool)[1]
    return definition.get("name") if isinstance(definition, Mapping) else None


def _refuse_strays(fields: Mapping[str, Any], at: str) -> None:
    """A request has many fields that are not ours to judge, so only those that were meant to constrain are errors."""
    for name, value in fields.items():
        name, place = str(name), at + pointer(name)
        if is_omitted(value) or (not at and name in _KNOWN_FIELDS):
            continue
        if name in _OTHER_SERVERS_FIELDS:
            raise GrammarError(f'"{name}" is not an OpenAI field and would be ignored; see from_vllm', place)
        if name in CONSTRAINTS:
            raise GrammarError(f'"{name}" is part of a schema, not of a request; pass it to JsonSchema', place)
        if not at and (meant := _likely_field(name[:64])):
            raise GrammarError(f'"{name}" would be ignored; did you mean "{meant[0]}"?', place)
        if _looks_like_a_constraint(name, value, 2):
            raise GrammarError(f'"{name}" looks like a constraint and would be ignored; use "response_format"', place)


def _looks_like_a_constraint(name: str, value: object, depth: int) -> bool:
    if is_omitted(value) or value is False:
        return False
    if _CONSTRAINING_NAME.search(name) or is_python_type(value):
        return True
    if not isinstance(value := plain_data(value), Mapping):
        return False
    if value.get("type") in _CONSTRAINING_TYPES or isinstance(value.get("properties"), Mapping):
        return True
    return depth > 0 and any(_looks_like_a_constraint(str(key), member, depth - 1) for key, member in value.items())


@lru_cache(1024)
def _likely_field(name: str) -> list[str]:
    return get_close_matches(name.lower(), _LONG_FIELDS, 1, 0.88)


def _response_format(source: object, at: str, strict: bool) -> JsonSchema | StructuralTag | None:
    if is_python_type(source):
        return JsonSchema(source, strict=strict)
    fields = _fields(source, "a response_format")
    match fields.get("type"):
        case "text":
            _allow_only(fields, ["type"], at)
            return None
        case "json_object":
            _allow_only(fields, ["type", "schema"], at)  # llama.cpp's clients put a schema here
            return JsonSchema(fields.get("schema", _ANY_OBJECT), strict=strict)
        case "json_schema":
            if "json_schema" in fields:
                _allow_only(fields, ["type", "json_schema"], at)
                fields, at = _fields(fields["json_schema"], "json_schema"), f"{at}/json_schema"
            if "schema" not in fields:
                raise GrammarError('the schema belongs under "schema"', at)
            _allow_only(fields, ["type", *_SCHEMA_FIELDS], at)
            return JsonSchema(fields["schema"], strict=strict)
        case "structural_tag":
            return StructuralTag(source, strict=strict)
    raise GrammarError('the type must be "text", "json_object", "json_schema" or "structural_tag"', f"{at}/type")


def from_vllm(structured_outputs: object, *, strict: bool = True, key_order: KeyOrder = "auto") -> Spec | None:
    """The spec for vLLM's `structured_outputs`, as a dict or as its own object; None if that asks for nothing."""
    if structured_outputs is None:
        return None
    fields = vllm_fields(structured_outputs)
    kind = _one_of(fields, _VLLM_KINDS)
    # A server adds its own settings to each request, also where there is no JSON for them to apply to.
    _allow_only(fields, [kind, *_VLLM_OPTIONS] if kind else [], "")

    options: dict[str, Any] = {"strict": strict, "key_order": key_order}
    if "disable_additional_properties" in fields:
        options["closed"] = flag("disable_additional_properties", fields["disable_additional_properties"])
    value = fields.get(kind)
    if kind in ("json", "json_object", "structural_tag") or (kind == "grammar" and "%json" in str(value)):
        options |= _whitespace(fields)
    blanks = options.pop("blanks", "")

    match kind:
        case "json":
            return JsonSchema(value, **options)._with(blanks=blanks)
        case "json_object" if flag(kind, value):
            return JsonSchema(_ANY_OBJECT, **options)._with(blanks=blanks)
        case "structural_tag":
            return StructuralTag(value, **options)._with(blanks=blanks)
        case "regex":
            return Regex(fields[kind])
        case "choice":
            return Choice(fields[kind])
        case "grammar":
            return grammar_spec(value, blanks=blanks, **options)
    return None


def grammar_spec(grammar: object, *, blanks: str = "", **options: Any) -> Spec:
    """A server's grammar, which is GBNF or Lark. The options are those of `JsonSchema`, for any `%json` in it."""
    text = plain_text("a grammar", grammar, "/grammar").lstrip("\ufeff")
    if is_gbnf(text):
        return Ebnf(text)
    if "%json" not in text:
        return Lark(text)
    # `Lark` takes no options, but a tag does.
    tag = {"type": "grammar", "syntax": "lark", "grammar": text}
    spec = StructuralTag(tag, **options)._with(blanks=blanks)
    return Lark(text) if spec == StructuralTag(tag) else spec


def vllm_fields(structured_outputs: object) -> dict[str, Any]:
    """Those that are set. A field at its default asks for nothing, even if it is newer than structout."""
    fields = _fields(structured_outputs, "structured_outputs")
    if dataclasses.is_dataclass(structured_outputs):
        for field in dataclasses.fields(structured_outputs):
            default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            if fields.get(field.name) == default:
                fields.pop(field.name, None)
    # False is what vLLM's switches hold when they are not set; for "json" it is a schema.
    return {name: value for name, value in fields.items() if value is not False or name == "json"}


def _whitespace(fields: Mapping[str, Any]) -> dict[str, Any]:
    pattern = plain_text("whitespace_pattern", fields.get("whitespace_pattern", r"\s*"), "/whitespace_pattern")
    if flag("disable_any_whitespace", fields.get("disable_any_whitespace", False)) or not pattern:
        return {"max_whitespace": 0}
    if (run := _WHITESPACE_RUN.fullmatch(pattern)) and (blanks := _blanks_in(run["members"] or run["one"])):
        bound = {} if run["any"] else {"max_whitespace": int(run["most"] or 1)}
        return bound if blanks == _BLANKS else bound | {"blanks": blanks}
    raise GrammarError(
        r'only the amount of whitespace and its characters can be set; write [ \t\n\r]{0,N}, or "" for none',
        "/whitespace_pattern",
    )


def _blanks_in(members: str) -> str:
    """Those of JSON's blanks that the inside of a class has; "" if it has anything else."""
    spellings = {
        char: (r"\s", char, repr(char)[1:-1], rf"\x{ord(char):02x}", rf"\x{ord(char):02X}") for char in _BLANKS
    }
    rest = re.sub("|".join(re.escape(spelling) for each in spellings.values() for spelling in each), "", members)
    return "" if rest else "".join(char for char, each in spellings.items() if any(one in members for one in each))


def _fields(source: object, what: str) -> dict[str, Any]:
    """The fields that are set."""
    fields = document(source)
    if declared := getattr(type(fields), "model_fields", None):
        # Not `model_dump`, which would copy the messages as well, and use up those that are iterators.
        aliases = {name: field.alias for name, field in declared.items()}
        fields = {aliases.get(name) or name: value for name, value in fields}
    elif not isinstance(fields, Mapping):
        if callable(fields) or isinstance(fields, Spec) or not hasattr(fields, "__dict__"):
            raise GrammarError(f"{what} is an object, not a value of type {type(fields).__name__}")
        fields = {name: value for name, value in vars(fields).items() if not name.startswith("_")}
    return {name: value for name, value in fields.items() if not is_omitted(value)}


def _one_of(fields: Mapping[str, Any], names: Collection[str]) -> str:
    """The one of `names` that is set, or "" if none is."""
    given = [name for name in names if name in fields]
    if len(given) > 1:
        raise GrammarError(f'"{given[0]}" and "{given[1]}" are both set, and only one can apply', f"/{given[1]}")
    return given[0] if given else ""


def _allow_only(fields: Mapping[str, Any], names: Collection[str], at: str) -> None:
    for name in fields:
        if name not in names:
            raise GrammarError(f'"{name}" has no meaning here and would be ignored', at + pointer(name))
