"""What callers may pass in place of a spec."""

import re
from pathlib import Path
from typing import TypeAlias

from structout.specs.files import decode, document, notation, parse_document, read_bytes
from structout.specs.kinds import Choice, Ebnf, JsonSchema, Lark, Regex
from structout.specs.snapshot import plain_data
from structout.specs.tags import StructuralTag
from structout.specs.wrappers import is_structural_tag
from structout.tools.spec import Tools

Spec: TypeAlias = JsonSchema | Regex | Choice | Ebnf | Lark | StructuralTag | Tools


def as_spec(source: object) -> Spec:
    """A spec as it is; a compiled regex as a `Regex`; a file or a tag as what it is; else a `JsonSchema`."""
    if isinstance(source, Spec):
        return source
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


def load_spec(data: bytes, name: str = "") -> Spec:
    """The spec in the bytes of a file. Its kind follows from the suffix of `name`, or else from the content."""
    text = decode(data)
    match notation(text, name):
        case "gbnf":
            return Ebnf(text)
        case "lark":
            return Lark(text)
    return as_spec(parse_document(text, name))
