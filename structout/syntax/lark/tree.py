"""A Lark grammar as it is written. What its terminals mean depends on its dialect, which only the whole text tells."""

from dataclasses import dataclass, field
from typing import TypeAlias

from structout.syntax.expr import Expr


@dataclass(slots=True, unsafe_hash=True)
class Name:
    """A use of a terminal, a rule or, with `arguments`, a template. `module` is empty but in Lark's own grammars."""

    text: str
    module: str
    offset: int = field(compare=False)
    arguments: tuple["Node", ...] = ()


@dataclass(slots=True, unsafe_hash=True)
class Literal:
    """A string or a regex, with its escapes as they are written."""

    is_regex: bool
    text: str
    flags: str
    offset: int = field(compare=False)


@dataclass(slots=True, unsafe_hash=True)
class Range:
    low: Literal
    high: Literal


@dataclass(slots=True, eq=False)
class Extension:
    """One of llguidance's values: `%json`, `%regex` or a token."""

    expr: Expr
    offset: int


@dataclass(slots=True, eq=False)
class Group:
    """Its parts in a row if the `operator` is a space; else any (`|`), all (`&`) or none (`~`) of them."""

    operator: str
    parts: list["Node"]
    offset: int


@dataclass(slots=True, eq=False)
class Count:
    body: "Node"
    low: int
    high: int | None


Node: TypeAlias = Name | Literal | Range | Extension | Group | Count


@dataclass(slots=True, eq=False)
class Definition:
    name: Name
    body: Node
    parameters: tuple[str, ...] = ()
    is_lazy: bool = False
    suffix: Node | None = None
    max_tokens: int | None = None

    @property
    def is_lexeme(self) -> bool:
        """Whether it is a rule that llguidance reads as a terminal."""
        return self.is_lazy or self.max_tokens is not None


@dataclass(slots=True, eq=False)
class Module:
    definitions: dict[str, Definition] = field(default_factory=dict)
    aliases: dict[tuple[str, str], str] = field(default_factory=dict)
    """For each module and name that it imports: what it calls that."""
    ignored: list[Node] = field(default_factory=list)
    options: dict[str, bool] = field(default_factory=dict)
    is_llguidance: bool = False


def is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()
