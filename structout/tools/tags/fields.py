"""The fields of a structural tag's parts, checked as they are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from structout.errors import GrammarError, pointer
from structout.specs.kinds import plain_text

_JSON_NAMES = {str: "a string", int: "an integer", bool: "a boolean", list: "a list", dict: "an object"}
_LAYOUT_FIELDS = {
    *("format", "structures", "elements", "content", "tags", "rules"),
    *("value", "begin", "end", "separator", "triggers", "excludes", "token", "trigger_tokens", "exclude_tokens"),
}
_REQUIRED: Any = object()


class Field:
    """A JSON value that knows its pointer, and which of its own fields nobody has asked for."""

    def __init__(self, value: Any, at: str = "") -> None:
        self.value = value
        self.at = at
        self._asked: set[str] = set()

    def error(self, reason: str) -> GrammarError:
        return GrammarError(reason, self.at)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give an error about this field's own content its pointer in the tag."""
        try:
            yield
        except GrammarError as error:
            raise GrammarError(error.reason, self.at + (error.pointer or "")) from None

    def of(self, *kinds: type) -> Any:
        if type(self.value) not in kinds:
            raise self.error(f"expected {' or '.join(map(_JSON_NAMES.__getitem__, kinds))}")
        return self.value

    def get(self, name: str, default: Any = _REQUIRED) -> "Field":
        self._asked.add(name)
        if (value := self.of(dict).get(name)) is None and default is _REQUIRED:
            raise self.error(f'"{name}" is missing')
        return Field(default if value is None else value, self.at + pointer(name))

    def items(self, *, at_least_one: bool = False) -> list["Field"]:
        if not self.of(list) and at_least_one:
            raise self.error("the list must not be empty")
        return [Field(item, f"{self.at}/{index}") for index, item in enumerate(self.value)]

    def text(self, *, may_be_empty: bool = True) -> str:
        if not self.of(str) and not may_be_empty:
            raise self.error("the string must not be empty")
        return plain_text("the string", self.value, self.at)

    def count(self, least: int = 0) -> int:
        if (number := int(self.of(int))) < least:
            raise self.error(f"expected {least} or more")
        return number

    def finish(self) -> None:
        """Refuse what was not asked for: a misspelt field must not be dropped in silence."""
        for name, value in self.value.items():
            if name not in self._asked and value is not None:
                raise GrammarError(f'"{name}" is not a field of this format', self.at + pointer(name))


def tokens_in(tag: Any) -> Iterator[str | int]:
    """The ids and names by which it refers to tokens as such."""
    for fields in _formats_in(tag):
        found = [*_listed(fields.get("trigger_tokens")), *_listed(fields.get("exclude_tokens"))]
        found.append(fields.get("token"))
        found += _triggers_of_rules(fields) if fields.get("type") == "token_dispatch" else []
        yield from (token for token in found if type(token) in (str, int))


def _triggers_of_rules(fields: dict[str, Any]) -> list[Any]:
    return [rule[0] for rule in _listed(fields.get("rules")) if _listed(rule)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _formats_in(tag: Any) -> Iterator[dict[str, Any]]:
    pending = [tag]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield value
            pending += [member for name, member in value.items() if name in _LAYOUT_FIELDS]
        else:
            pending += _listed(value)


def texts_in(tag: Any) -> Iterator[str]:
    """The strings that lay the output out, as opposed to those in its schemas and grammars."""
    for fields in _formats_in(tag):
        values = [value for name, value in fields.items() if name in _LAYOUT_FIELDS] + _triggers_of_rules(fields)
        yield from (text for value in values for text in _listed(value) or [value] if isinstance(text, str))
        if isinstance(pattern := fields.get("pattern"), str):
            yield pattern.replace("\\", "")
