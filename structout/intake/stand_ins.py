"""What callers may pass in place of a spec."""

import re
from pathlib import Path
from typing import TypeAlias

from structout.specs.files import decode, document, notation, parse_document, read_bytes
from structout.specs.kinds import Choice, Ebnf, JsonSchema, Lark, Regex
from structout.specs.schemas import schema_text
from structout.specs.snapshot import plain_data
from structout.specs.tags import StructuralTag
from structout.specs.wrappers import is_structural_tag
from structout.tools.functions import arguments_schema
from structout.tools.spec import Tool, Tools

Spec: TypeAlias = JsonSchema | Regex | Choice | Ebnf | Lark | StructuralTag | Tools

_CLOCK_CHECK = '"now_op"'
"""The note that the schema of a type has if its values must lie in the future."""


def as_spec(source: object) -> Spec:
    """The spec that `source` stands for. All but a spec, a compiled regex, a file or a tag is taken for a schema."""
    if isinstance(source, Spec):
        return _up_to_date(source)
    if isinstance(source, re.Pattern):
        return Regex(source)
    if isinstance(source, Path):
        return load_spec(read_bytes(source), source.name)
    if isinstance(source, (bytes, bytearray)):
        return load_spec(bytes(source))
    # Other text stays text, which is the quickest to recognise when it comes again.
    maybe_tag = isinstance(source, str) and '"structur' in source
    if is_structural_tag(document(source) if maybe_tag else plain_data(source)):
        return StructuralTag(source)
    return JsonSchema(source)


def _up_to_date(spec: Spec) -> Spec:
    """A program may keep a spec for months, and the values of a type such as `FutureDate` go by the clock."""
    if isinstance(spec, JsonSchema):
        return _read_again(spec)
    if not isinstance(spec, Tools):
        return spec
    tools = tuple([Tool(name, _read_again(schema, spec._functions.get(name))) for name, schema in spec.tools])
    response = spec.response and _read_again(spec.response)
    return spec if (tools, response) == (spec.tools, spec.response) else spec._with(tools=tools, response=response)


def _read_again(spec: JsonSchema, function: object = None) -> JsonSchema:
    if (function is None and spec.python_type is None) or _CLOCK_CHECK not in spec.text:
        return spec
    return spec._with(text=schema_text(arguments_schema(function) if function else spec.python_type))


def load_spec(data: bytes, name: str = "") -> Spec:
    """The spec in the bytes of a file. Its kind follows from the suffix of `name`, or else from the content."""
    text = decode(data)
    match notation(text, name):
        case "gbnf":
            return Ebnf(text)
        case "lark":
            return Lark(text)
    return as_spec(parse_document(text, name))
