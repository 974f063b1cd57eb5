"""The normal form of a JSON Schema: unions of simple typed shapes, with no logic left in them.

The form stands for a set of texts, and not only of values: each class says how its values are written. The position
follows exactly that set, and a backend prints exactly that set or says that it printed a wider one.

Everything here is satisfiable: a node has a shape, and every shape, property, extra and item has a value.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from structout.pattern.terms import ANYTHING, Term
from structout.schema.numbers import Number
from structout.specs.kinds import KeyOrder


@dataclass(eq=False, slots=True)
class Node:
    """A value of any of `shapes`, which may overlap. Nodes form cycles where the schema is recursive."""

    shapes: tuple["Shape", ...] = field(default=(), repr=False)
    is_common: bool = False
    """Whether all schemas share it, as they do a plain string."""


@dataclass(frozen=True, slots=True)
class Keyword:
    """`null`, `true` or `false`."""

    text: str


@dataclass(frozen=True, slots=True)
class String:
    """A string of `term`, with a length in characters.

    A character is written raw where JSON allows that. The quote, the backslash and control characters have their
    short escapes. All that is not printable ASCII (U+0020 to U+007E) may be written `\\uXXXX` in either case, or as
    a pair of those; a lone surrogate may not. Only in a value whose term is `ANYTHING` may printable ASCII be written
    so too, and `/` as `\\/`: elsewhere a needless escape would only give a model a way around a word it must write.
    """

    term: Term = ANYTHING
    min_length: int = 0
    max_length: int | None = None


class ContainsBounds(NamedTuple):
    """How many items of an array must count towards one `contains`."""

    low: int
    high: int | None


class Item(NamedTuple):
    """One way to fill a place in an array. Bit `i` of `counts` says that it counts towards `contains[i]`."""

    node: Node
    counts: int = 0


@dataclass(frozen=True, eq=False, slots=True)
class Array:
    """An array whose place `i` takes one of `prefix[i]`, and whose later places take one of `rest`.

    Without `contains` a place has one `Item`. `max_items` is exact: if `rest` is empty, it is `len(prefix)`.
    With `unique`, any choice of distinct items can still reach `min_items` and the `low` of each `contains`.
    """

    prefix: tuple[tuple[Item, ...], ...] = ()
    rest: tuple[Item, ...] = ()
    min_items: int = 0
    max_items: int | None = None
    contains: tuple[ContainsBounds, ...] = ()
    unique: bool = False


class Property(NamedTuple):
    name: str
    node: Node
    required: bool


class Extra(NamedTuple):
    """Undeclared keys and their value. With bit `i` of `meets`, such a member is the object's required extra `i`."""

    keys: String
    node: Node
    meets: int = 0


@dataclass(frozen=True, eq=False, slots=True)
class Object:
    """An object of `properties` and `extras`, in which no key is repeated.

    With a `key_order` of "schema", the properties come in their order and the extras after them. With "auto" that holds
    for the required properties, and the optional ones may stand anywhere. With "any", all may mix.

    An extra's key is never one of `reserved`, whatever its `keys` say. `reserved` is sorted, and holds the names of
    the properties and the names that are forbidden.

    A required extra is "some undeclared key has such a value", which negation gives rise to, and each must be met.
    The extras that meet none have disjoint keys. Those that meet some lie within them, and have keys to spare.
    """

    properties: tuple[Property, ...] = ()
    extras: tuple[Extra, ...] = ()
    reserved: tuple[str, ...] = ()
    min_properties: int = 0
    max_properties: int | None = None
    required_extras: int = 0
    key_order: KeyOrder = "schema"


Shape: TypeAlias = Keyword | Number | String | Array | Object

ANY_VALUE = Node(is_common=True)
ANY_MEMBERS = (Extra(String(), ANY_VALUE),)
"""Most objects have just these extras. Sharing them spares the garbage collector three objects for each."""
TRUE_VALUE, FALSE_VALUE, NULL = Keyword("true"), Keyword("false"), Keyword("null")
ANY_VALUE.shapes = (
    *(Object(extras=ANY_MEMBERS), Array(rest=(Item(ANY_VALUE),))),
    *(String(), Number(), TRUE_VALUE, FALSE_VALUE, NULL),
)


class Unenforced(NamedTuple):
    """A keyword that `strict=False` dropped."""

    keyword: str
    pointer: str
    reason: str
