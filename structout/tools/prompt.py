"""What a model is shown of its tools: by its chat template, or in plain messages where that knows no tools."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from structout.errors import GrammarError
from structout.specs.kinds import JsonSchema
from structout.specs.schemas import for_a_prompt
from structout.tools.definitions import ToolDefinition
from structout.tools.formats.table import CallFormat
from structout.tools.formats.writing import write_calls
from structout.tools.inlining import inline_refs, map_subschemas

_NULL = {"const": None}
_FOR_ALL_TYPES = ("enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not", "if")
_SHORT = 300
"""The longest question that is repeated after the results."""
_EXAMPLE = {"name": "tool_name", "arguments": {"argument_name": "value"}}


def shown_definition(tool: ToolDefinition) -> dict[str, Any]:
    """Templates take a description, a `type` and `properties` for granted."""
    try:
        spec = tool.schema if isinstance(tool.schema, JsonSchema) else JsonSchema(tool.schema)
    except GrammarError:  # Only the tools that may be called have been checked.
        spec = JsonSchema({})
    schema = for_a_prompt(spec.schema)
    schema = schema if isinstance(schema, dict) else {}
    description, parameters = _read_docstring(tool.description) if tool.is_python else (tool.description, {})
    if parameters:
        # A recursive model has its fields among the definitions.
        fields = _fields(schema) or _fields(schema.get("$defs", {}).get(tool.name, {}))
        for name in parameters.keys() & fields:
            if fields[name] is not False:
                fields[name].setdefault("description", parameters[name])
    schema = _with_common_fields(inline_refs(schema, spec.registry))
    schema = {"type": "object"} | _plain(schema)
    if tool.is_python:  # Pydantic puts the name and the docstring there.
        schema = {key: value for key, value in schema.items() if key not in ("title", "description")}
    function = {"name": tool.name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description of a function, and those of its parameters, in the style of Google, NumPy, Sphinx or Epydoc."""
    from docstring_parser import DocstringStyle, google, parse

    written, text = text, re.sub(r"(?m)^Keyword Arg(?:ument)?s:", "Params:", text)  # a title that the parser knows
    if re.match(r"(?:Args|Arguments|Parameters|Params):\n\S", text):  # On the first line, it has lost its indentation.
        text = text.replace("\n", "\n    ")
    parsed = parse("\n" + text)  # It dedents all lines but the first.
    if not parsed.params:
        return written, {}
    if parsed.style is DocstringStyle.GOOGLE:  # The parser drops the sections that it does not know, such as "Note:".
        titles = "|".join(section.title for section in google.DEFAULT_SECTIONS)
        description = re.sub(rf"(?m)^(?:{titles}):\s*\n(?:[ \t].*\n?|\n)*", "", text)
    else:
        notes = [one.description for one in parsed.meta if one.args[0].startswith(("note", "warning"))]
        description = "\n\n".join(part.strip() for part in (parsed.description, *notes) if part)
    described = ((name.strip(), one.description) for one in parsed.params for name in one.arg_name.split(","))
    return description.strip(), {name: " ".join(words.split()) for name, words in described if words}


def _with_common_fields(schema: dict[str, Any]) -> dict[str, Any]:
    """Arguments that are a union of objects would be shown as none, so the fields of all branches are listed too."""
    variants: dict[str, list[Any]] = {}
    for branch in _branches(schema):
        for name, field in _fields(branch).items():
            if field not in variants.setdefault(name, []):
                variants[name].append(field)
    fields = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in variants.items()}
    return schema | {"properties": fields | _fields(schema)}


def _plain(schema: Any, key: str | int = "") -> Any:
    """In the few keywords that the templates of gpt-oss, Gemma and Hermes understand. They show the rest as `any`."""
    if not isinstance(schema, dict):
        return schema
    schema = _without_union(map_subschemas(schema, lambda part, steps: _plain(part, steps[-1])))
    # Hermes' template never ends on the type "null".
    if (types := schema.get("type")) in ("null", ["null"]):
        schema = {key: value for key, value in schema.items() if key != "type"} | {"const": None}
    elif isinstance(types, list) and "null" in types:
        others = [one for one in types if one != "null"]
        schema |= {"type": others[0] if len(others) == 1 else others, "nullable": True}
        if isinstance(schema.get("enum"), list):
            schema["enum"] = [value for value in schema["enum"] if value is not None]
    if isinstance(schema.get("const"), str):
        schema |= {"type": "string", "enum": [schema.pop("const")]}
    if fields := _fields(schema):
        schema["properties"] = {name: field for name, field in fields.items() if field is not False}
    if schema.get("title") == str(key).title().replace("_", " "):  # Pydantic's, which only repeats the key
        del schema["title"]
    # gpt-oss's template adds such a default to a string.
    is_listed = "enum" in schema or "oneOf" in schema
    if is_listed and not isinstance(schema.get("default", ""), str) and (default := schema.pop("default")) is not None:
        schema["description"] = f"{schema.get('description', '')} Default: {json.dumps(default)}.".lstrip()
    return schema


def _without_union(schema: dict[str, Any]) -> dict[str, Any]:
    """Optional values are `nullable`, as transformers shows them. Unions of types or of constants become lists."""
    branches = _branches(schema)
    if not branches or len(branches) != len(schema.get("anyOf", ())):
        return schema
    own = {key: value for key, value in schema.items() if key != "anyOf"}
    if _NULL in branches and len(branches) > 1:
        branches, own = [branch for branch in branches if branch != _NULL], own | {"nullable": True}
    if len(branches) == 1 and branches[0].keys() & own.keys() <= {"title", "description", "default"}:
        return branches[0] | own
    # The keywords of one type say nothing about another, so branches of different types can share a schema.
    types, keys = [branch.get("type") for branch in branches], [key for branch in branches for key in branch]
    is_separate = all(keys.count(key) == 1 and key not in (*_FOR_ALL_TYPES, *own) for key in keys if key != "type")
    if is_separate and "type" not in own and all(isinstance(one, str) and types.count(one) == 1 for one in types):
        return {key: value for branch in branches for key, value in branch.items()} | {"type": types} | own
    if all(branch.get("type") == "string" and isinstance(branch.get("enum"), list) for branch in branches):
        return {"type": "string", "enum": [value for branch in branches for value in branch["enum"]]} | own
    return schema


def _fields(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool that is not strict may have a malformed schema."""
    return fields if isinstance(fields := schema.get("properties"), dict) else {}


def _branches(schema: dict[str, Any]) -> list[dict[str, Any]]:
    union = schema.get("anyOf") or schema.get("oneOf")
    return [branch for branch in union if isinstance(branch, dict)] if isinstance(union, list) else []


def plain_chat(
    chat: Iterable[Mapping[str, Any]], definitions: list[dict[str, Any]], form: CallFormat, *, may_answer: bool
) -> list[dict[str, Any]]:
    """The tools go into the system message, calls into the assistant's text, and their results into the user's."""
    tools = "\n".join(json.dumps(one["function"], ensure_ascii=False) for one in definitions)
    how = write_calls(form, [_EXAMPLE])
    system = f"You have these tools:\n{tools}\n\nTo call one, write:\n{how}\nIts result comes in the next message."
    messages: list[dict[str, Any]] = []
    previous, question = None, ""
    for message in chat:
        content, role = message.get("content") or "", message["role"]
        if role == "tool":
            if isinstance(content, list) and all(isinstance(part, Mapping) and "text" in part for part in content):
                content = "".join(part["text"] for part in content)
            result = f"Result of {message.get('name', 'the call')}: {content}"
            if previous != "tool":  # Many templates insist that user and assistant take turns.
                messages.append({"role": "user", "content": ""})
            messages[-1]["content"] = _joined(messages[-1]["content"], result, "\n")
        elif calls := message.get("tool_calls"):
            written = write_calls(form, [call.get("function", call) for call in calls])
            messages.append({"role": role, "content": _joined(content, written, "\n")})
        else:
            messages.append(dict(message))
        previous, question = role, content if role == "user" and isinstance(content, str) else question
    if previous == "tool" and may_answer:  # Without this, a model that never saw a tool writes one more result.
        request = "Now answer in plain words, unless you need another call"
        messages[-1]["content"] += f"\n\n{request}: {question}" if 0 < len(question) <= _SHORT else f"\n\n{request}."
    if not definitions:
        return messages
    if not messages or messages[0]["role"] not in ("system", "developer"):
        messages.insert(0, {"role": "system", "content": ""})
    messages[0]["content"] = _joined(messages[0]["content"], system, "\n\n")
    return messages


def _joined(content: Any, text: str, gap: str) -> Any:
    """A message's content is a text, or a list of parts."""
    if not content:
        return text
    return content + gap + text if isinstance(content, str) else [*content, {"type": "text", "text": gap + text}]
