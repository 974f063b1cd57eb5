"""From the bytes of a file to its text, and from that to what it holds."""

import json
import re
from pathlib import Path
from typing import Any, Literal, TypeAlias

from structout.errors import GrammarError
from structout.specs.json_text import parse_json
from structout.specs.snapshot import MAX_BYTES, too_large

Notation: TypeAlias = Literal["json", "yaml", "gbnf", "lark"]

_SUFFIXES: dict[str, Notation] = {
    ".json": "json",
    ".jsonc": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".gbnf": "gbnf",
    ".ebnf": "gbnf",
    ".lark": "lark",
}
_OPENING = r"(?:\s++|#[^\n]*+|//[^\n]*+|/\*(?s:.*?)\*/)*+"
_OPENS_AS_JSON = re.compile(_OPENING + r'(?:[{\[]|".*"\s*\Z)')
# Stricter, because a string such as "[a-z]+" is far more likely a regex than broken JSON.
_IS_JSON_TEXT = re.compile("\ufeff*" + _OPENING + r'(?:\{|\[\s*+[{"\]]|"\{|(?:true|false)\s*\Z)')
_OPENS_AS_GBNF = re.compile(_OPENING + r"[\w.-]++(?:\[[^\]\n]*+\])?\s*+::=")
_FENCED = re.compile(r"(\s*+)```[\w-]*+ *+\n(.*\n)```", re.DOTALL)
_LARK_START = re.compile(r"^[ \t]*+[?!]?start(?:\.-?\d+|\[[^\]\n]*+\])?[ \t]*+:", re.MULTILINE)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise GrammarError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def decode(data: bytes) -> str:
    """The text of a spec's file."""
    if len(data) > MAX_BYTES:
        raise too_large()
    return text_of_file(data)


def text_of_file(data: bytes) -> str:
    """UTF-8, 16 or 32, with or without a byte order mark, and with any system's line ends.

    A Markdown fence around it all, as it comes from a chat, is dropped. Lines keep their numbers.
    """
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        name = encoding.removesuffix("-sig").upper()
        raise GrammarError(f"line {line} is not valid {name}; save the file as UTF-8") from None
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    fenced = _FENCED.fullmatch(text.rstrip())
    return f"{fenced[1]}\n{fenced[2]}" if fenced else text


def is_gbnf(text: str) -> bool:
    """A GBNF grammar opens with `name ::=`, and a Lark one cannot. Further on, `::=` may be a literal in either."""
    return bool(_OPENS_AS_GBNF.match(text))


def notation(text: str, name: str = "") -> Notation:
    """What the file's name says that it holds, or else what it looks like."""
    if by_name := _SUFFIXES.get(Path(name).suffix.lower()):
        return by_name
    if _OPENS_AS_JSON.match(text):
        return "json"
    return "gbnf" if is_gbnf(text) else "lark" if _LARK_START.search(text) else "yaml"


def parse_document(text: str, name: str = "") -> Any:
    """The JSON value in a JSON or YAML file."""
    if not text.strip():
        raise GrammarError("the file is empty")
    if notation(text, name) == "json":
        return parse_json(text)
    from structout.specs.yaml_text import parse_yaml

    if not isinstance(value := parse_yaml(text), (dict, list, bool)):
        raise GrammarError("the file holds no JSON or YAML object, no GBNF grammar and no Lark grammar")
    return value


def document(source: object) -> Any:
    """The JSON value that `source` stands for: that of a file, of bytes or of JSON text, or else `source` itself."""
    if isinstance(source, Path):
        return parse_document(decode(read_bytes(source)), source.name)
    if isinstance(source, (bytes, bytearray)):
        return parse_document(decode(bytes(source)))
    if not isinstance(source, str):
        return source
    if not _IS_JSON_TEXT.match(source):
        raise GrammarError(
            "a plain string must be JSON text; write Regex(pattern) for a regex, Choice(options) for fixed texts, "
            "Ebnf(text) or Lark(text) for a grammar, and Path(name) for a file"
        )
    return parse_json(source)
