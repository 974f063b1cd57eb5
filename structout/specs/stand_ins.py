"""What callers may pass in place of a spec."""

import re
from pathlib import Path
from typing import TypeAlias

from structout.specs.files import decode, notation, parse_document, read_bytes
from structout.specs.kinds import Choice, Ebnf, JsonSchema, Lark, Regex

Spec: TypeAlias = JsonSchema | Regex | Choice | Ebnf | Lark


def as_spec(source: object) -> Spec:
    """A spec as it is; a compiled regex as a `Regex`; a file by what it holds; anything else as a `JsonSchema`."""
    if isinstance(source, Spec):
        return source
    if isinstance(source, re.Pattern):
        return Regex(source)
    if isinstance(source, Path):
        return load_spec(read_bytes(source), source.name)
    return JsonSchema(source)


def load_spec(data: bytes, name: str = "") -> Spec:
    """The spec in the bytes of a file. Its kind follows from the suffix of `name`, or else from the content."""
    text = decode(data)
    match notation(text, name):
        case "gbnf":
            return Ebnf(text)
        case "lark":
            return Lark(text)
    return as_spec(parse_document(text, name))
