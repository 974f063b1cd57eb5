"""The specs that describe one text. Each keeps its own copy of what it was given, and compares by that."""

import json
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from enum import Enum
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, get_args, get_origin

from structout.errors import GrammarError
from structout.specs.files import decode, read_bytes
from structout.specs.schemas import is_python_type, schema_text
from structout.specs.snapshot import size_of, snapshot

KeyOrder: TypeAlias = Literal["auto", "schema", "any"]
_KEY_ORDERS = get_args(KeyOrder)


@dataclass(frozen=True, init=False)
class JsonSpec:
    """A spec that is kept as JSON text, with the options for the schemas in it."""

    text: str
    key_order: KeyOrder
    strict: bool
    closed: bool
    max_whitespace: int
    blanks: str = field(default="", repr=False)
    """The only characters that whitespace may have, as a server's `whitespace_pattern` can ask; "" for all."""

    def _set_options(self, key_order: KeyOrder, strict: bool, closed: bool, max_whitespace: int) -> None:
        if key_order not in _KEY_ORDERS:
            raise GrammarError(f'key_order must be "auto", "schema" or "any", not {key_order!r}')
        if isinstance(max_whitespace, bool) or not isinstance(max_whitespace, (int, Integral)) or max_whitespace < 0:
            raise GrammarError(f"max_whitespace must be a whole number, 0 or more, not {max_whitespace!r}")
        vars(self).update(
            key_order=key_order,
            strict=flag("strict", strict),
            closed=flag("closed", closed),
            max_whitespace=int(max_whitespace),
        )

    def _with(self, **fields: object) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **fields)
        return changed


@dataclass(frozen=True, init=False)
class JsonSchema(JsonSpec):
    """A JSON value that `schema` accepts: a dict, a bool, JSON text, a JSON or YAML file, or a Python type.

    `key_order` says which keys keep the schema's order: the required ones ("auto"), all ("schema") or none ("any").
    With `strict=False`, a keyword that cannot be enforced is dropped and reported instead of refused. `closed` forbids
    undeclared keys wherever the schema is silent about them. `max_whitespace` bounds each gap between two JSON tokens.
    `registry` maps the URIs that `$ref` may name to their schemas; nothing is ever fetched.
    """

    _registry: str = ""
    python_type: Any = field(default=None, compare=False, repr=False)
    """The type that it was made from, if any. A pickle leaves it out, since another process may not have it."""

    def __init__(
        self,
        schema: object,
        *,
        key_order: KeyOrder = "auto",
        strict: bool = True,
        closed: bool = False,
        max_whitespace: int = 64,
        registry: Mapping[str, Any] | None = None,
    ) -> None:
        self._set_options(key_order, strict, closed, max_whitespace)
        vars(self).update(
            text=schema_text(schema),
            _registry="" if registry is None else _registry_text(registry),
            python_type=schema if is_python_type(schema) else None,
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"python_type": None}

    def __copy__(self) -> "JsonSchema":
        return self

    def __deepcopy__(self, memo: object) -> "JsonSchema":
        return self

    @property
    def schema(self) -> Any:
        """A new copy each time."""
        return json.loads(self.text)

    @property
    def registry(self) -> dict[str, Any] | None:
        return json.loads(self._registry) if self._registry else None

    @property
    def nbytes(self) -> int:
        return size_of(self.text) + size_of(self._registry)


def _registry_text(registry: Mapping[str, Any]) -> str:
    if not isinstance(registry, Mapping):
        raise GrammarError(f"registry must map URIs to schemas; it is a {type(registry).__name__}")
    # A `referencing.Registry` is such a mapping, with each schema inside a resource.
    return snapshot({uri: getattr(schema, "contents", schema) for uri, schema in registry.items()}) if registry else ""


@dataclass(frozen=True, init=False)
class Regex:
    """A text that `pattern` matches as a whole. A compiled pattern means what it does to `re`."""

    pattern: str
    flags: int
    """Those of a compiled pattern, which always has some."""

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        text, flags = (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
        vars(self).update(pattern=plain_text("a regex", text), flags=flags)

    @property
    def nbytes(self) -> int:
        return size_of(self.pattern)


@dataclass(frozen=True, init=False)
class Choice:
    """One of `options`, exactly as written. They may be an `Enum` or a `Literal` of strings."""

    options: tuple[str, ...]

    def __init__(self, options: Iterable[str | Enum]) -> None:
        if get_origin(options) is Literal:
            options = get_args(options)
        if isinstance(options, (str, bytes)) or not isinstance(options, Iterable):
            raise GrammarError(f"Choice takes a list of strings, not one {type(options).__name__}")
        texts = [plain_text("a choice", option.value if isinstance(option, Enum) else option) for option in options]
        if not texts:
            raise GrammarError("Choice needs at least one option")
        vars(self).update(options=tuple(sorted(texts) if isinstance(options, Set) else texts))

    @property
    def nbytes(self) -> int:
        return size_of("\n".join(self.options))


@dataclass(frozen=True, init=False)
class _GrammarText:
    text: str

    def __init__(self, text: str | Path) -> None:
        source = decode(read_bytes(text)) if isinstance(text, Path) else text
        vars(self).update(text=plain_text("a grammar", source).lstrip("\ufeff"))

    @property
    def nbytes(self) -> int:
        return size_of(self.text)


@dataclass(frozen=True, init=False)
class Ebnf(_GrammarText):
    """A text of a GBNF grammar, which starts at the rule `root`."""


@dataclass(frozen=True, init=False)
class Lark(_GrammarText):
    """A text of a Lark grammar, which starts at the rule `start`."""


def flag(name: str, value: object) -> bool:
    if value is not True and value is not False:
        raise GrammarError(f"{name} must be true or false, not a value of type {type(value).__name__}")
    return value


def plain_text(what: str, value: object, pointer: str | None = None) -> str:
    """`value` as a true `str`, if it is a string that a model could write."""
    if not isinstance(value, str):
        raise GrammarError(f"{what} must be a string, not a value of type {type(value).__name__}", pointer)
    if not value.isascii() and (half := re.search("[\ud800-\udfff]", value)):
        raise GrammarError(f"{what} holds U+{ord(half[0]):04X}, half of a surrogate pair, which is no text", pointer)
    return str.__str__(value)
