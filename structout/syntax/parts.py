"""What tool calls are made of where an expression falls short.

No context-free grammar of a sane size keeps keys in any order from repeating, and none is shared between catalogues.
The core has a frame for each of these; `context_free` gives the engines an expression in their place.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from structout.memos import Memos, owner
from structout.pattern.terms import EMPTY, Term, concat
from structout.schema.form import Array, Node, Object
from structout.syntax.expr import Json, Special

TOKEN_CHARS = 256
"""In a *key*, each character is a byte of the text or, from this one on, stands for a token."""


@dataclass(frozen=True, eq=False, slots=True)
class Counted:
    """From `low` to `high` characters of `term`."""

    term: Term
    low: int = 0
    high: int | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Spaced:
    """A JSON value whose whitespace is made of `blanks` alone."""

    value: Json
    blanks: str


@dataclass(frozen=True, eq=False, slots=True)
class KeyAgain:
    """The undeclared key of the member that it closes."""


@dataclass(eq=False, slots=True)
class OneOf:
    """Any of `options`. Each cycle passes through one of these, but not through its first `shallow` options alone."""

    options: list["Parts"] = field(default_factory=list, repr=False)
    shallow: int | None = None

    def __post_init__(self) -> None:
        owner().adopt(self)

    def cut(self) -> None:
        self.options = []


@dataclass(frozen=True, eq=False, slots=True)
class Switch:
    """One of some sorted keys, none of them empty, and then its sequel."""

    keys: tuple[str, ...]
    sequels: tuple["Parts", ...]


class FreshText(NamedTuple):
    """A key or an item whose `text` must differ from those before it."""

    before: "Parts"
    text: Counted
    after: "Parts"


@dataclass(frozen=True, eq=False, slots=True)
class Members:
    """The members of an object, each after `lead`, and then `close`."""

    shape: Object
    lead: "Parts"
    separator: "Parts"
    close: "Parts"
    declared: Switch
    places: tuple[int, ...]
    """The property that each key of `declared` names."""
    undeclared: tuple[tuple[FreshText, ...], ...]
    """The ways to write each of the shape's extras."""
    reserved: tuple[str, ...]
    depths: dict[Node, int] = field(repr=False)
    """How deep the shallowest value of each node is."""


@dataclass(frozen=True, eq=False, slots=True)
class Items:
    """The items of an array, and then `close`. If they must be unique they are `fresh`, and otherwise `values`."""

    shape: Array
    separator: "Parts"
    close: "Parts"
    values: dict[Node, "Parts"]
    fresh: dict[Node, tuple[FreshText, ...]]


@dataclass(eq=False, slots=True)
class Shared:
    """Parts that many grammars have. The core keeps their frames here."""

    parts: "Parts"
    names_tokens: bool
    memos: Memos = field(repr=False)
    """The owner of its nodes and terms."""
    frames: Any = field(default=None, repr=False)


Part: TypeAlias = Term | Special | Json | Counted | Spaced | KeyAgain | OneOf | Switch | Members | Items | Shared
Parts: TypeAlias = tuple[Part, ...]


def in_a_row(*parts: Part) -> Parts:
    """The parts, with neighbouring terms as one."""
    row: list[Part] = []
    for part in parts:
        if row and isinstance(part, Term) and isinstance(row[-1], Term):
            row[-1] = concat(row[-1], part)
        elif part is not EMPTY:
            row.append(part)
    return tuple(row)


def key_of(text: str) -> str:
    return text if text.isascii() else text.encode().decode("latin-1")


def switch_of(sequels: dict[str, Parts]) -> Switch:
    keys = tuple(sorted(sequels))
    return Switch(keys, tuple([sequels[key] for key in keys]))
