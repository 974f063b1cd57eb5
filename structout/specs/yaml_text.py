"""YAML as a way to write JSON.

PyYAML's loaders follow YAML 1.1, where `no` is false, `12:30` is 750 and `2024-01-01` is a date, and they recurse.
So only its parser is used, and values are built here by the rules of YAML 1.2.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from structout.errors import GrammarError, too_deep
from structout.specs.snapshot import MAX_NESTING

_CONSTANTS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
# Digits after a leading zero stay text: they are a postcode far more often than a number.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
# Text that is copied from a web page has these. YAML takes them for letters, which turns a keyword into an unknown one.
_NO_BREAK_SPACE = re.compile(r"^ *+(?:-|[\w$]++:)?\xa0", re.MULTILINE)
_STANDARD_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", _STANDARD_TAG + "str"}
_JSON_TAGS = {None, *_TEXT_TAGS, *(_STANDARD_TAG + name for name in ("null", "bool", "int", "float", "seq", "map"))}
_MAX_MERGED = 1_000_000


def parse_yaml(text: str) -> Any:
    """An alias shares its anchor's value, so a bomb of them stays small until `snapshot` refuses it."""
    if pasted := _NO_BREAK_SPACE.search(text):
        line = text.count("\n", 0, pasted.start()) + 1
        raise GrammarError(f"not valid YAML at line {line}: a no-break space stands where YAML needs a plain one")
    try:
        return _Builder(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))).document()
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):
            raise too_deep() from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = error.problem
        if re.match(r" *\t", "".join(text.split("\n")[line - 1 : line])):
            cause = "YAML is indented with spaces, not tabs"
        raise GrammarError(f"not valid YAML at line {line}: {cause}") from None
    except yaml.YAMLError as error:
        raise GrammarError(f"not valid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise too_deep() from None


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Any] = {}
        self._merged = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                if found is not None:
                    raise _fault(event, "a second document starts here; a file holds one spec")
                found = value
        return found

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _fault(event, f"*{event.anchor} is not a finished value; write a recursive schema with $ref")
            return self._anchors[event.anchor]
        if event.tag not in _JSON_TAGS:
            raise _fault(event, f"the tag {event.tag} has no meaning in JSON")
        if depth > MAX_NESTING:
            raise too_deep()
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            for item in self._until_end():
                value.append(self._value(item, depth + 1))
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        own_keys = set()
        for key in self._until_end():
            if not isinstance(key, yaml.ScalarEvent):
                raise _fault(key, "a key must be plain text")
            value = self._value(next(self._events), depth)
            if key.value == "<<" and not key.style:
                self._merge(key, members, value if isinstance(value, list) else [value])
            elif key.value in own_keys:
                raise _fault(key, f'the key "{key.value}" is repeated; keep one')
            else:
                own_keys.add(key.value)
                members[key.value] = value
        return members

    def _merge(self, event: Any, members: dict[str, Any], sources: list[Any]) -> None:
        for source in sources:
            if not isinstance(source, dict):
                raise _fault(event, "<< merges only mappings")
            self._merged += 1 + len(source)
            if self._merged > _MAX_MERGED:
                raise _fault(event, f"<< has copied more than {_MAX_MERGED:,} keys; share them with $ref")
            for key, value in source.items():
                members.setdefault(key, value)

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        return text
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _NOT_FINITE.fullmatch(text):
        raise _fault(event, f"JSON has no {text}")
    try:
        return int(text, 0) if _INTEGER.fullmatch(text) else float(text) if _FLOAT.fullmatch(text) else text
    except ValueError:
        raise _fault(event, "an integer has too many digits") from None


def _fault(event: Any, cause: str) -> GrammarError:
    return GrammarError(f"not valid YAML at line {event.start_mark.line + 1}: {cause}")
