"""A schema's normal form, less the values that a style cannot write or that a parser would read as others."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from structout.errors import LimitError
from structout.meter import current_meter, spend
from structout.pattern.charset import CharSet
from structout.pattern.search import never_runs_out, strings
from structout.pattern.terms import ANYTHING, Term, Words, both, chars, either, words
from structout.schema.form import Array, Extra, Item, Keyword, Node, Object, Property, Shape, String
from structout.schema.numbers import Number
from structout.tools.formats.declared_types import DeclaredTypes, Tags
from structout.tools.formats.styles import PYTHON, Style
from structout.tools.grammar.raw_strings import PADDED, QUOTED, lookalikes, quoted, regex, without

_LONGEST_REPEATED_KEY = 64
"""Where a member is closed by its key, as in `<city>Paris</city>`, a position must remember that key."""
_MOST_TAG_VALUES = 256


class Place(NamedTuple):
    """Where a value is written. A `style` of None is JSON, and `types` are known where a parser asks for them."""

    style: Style | None
    types: DeclaredTypes | None
    ruled_out: frozenset[str] = frozenset()
    """Those of the declared kinds that the parser does not expect here, because of the object's tags."""


class Spellable:
    """`excludes` are the texts that no string or key may hold. `for_server` says whose parser reads the output."""

    def __init__(self, excludes: Term, *, for_server: bool) -> None:
        self.styles: dict[Shape, Style | None] = {}
        """The style of each object and array."""
        self.depths: dict[Node, int] = {}
        """How deep the shallowest value of each node is. That value is of one of its first `shallow[node]` shapes."""
        self.shallow: dict[Node, int] = {}
        self.drops_unique = False
        """Whether an array has lost its `uniqueItems`."""
        self._excludes = excludes
        self.for_server = for_server
        self._has_json = True
        self._nodes: dict[object, Node] = {}
        self._pending: list[tuple[Node, Node, Place]] = []
        self._is_written: dict[tuple[Object, str], bool] = {}

    @property
    def lost_keys(self) -> list[str]:
        """The declared keys that cannot be written in any of the notations that their object has."""
        return list(dict.fromkeys(name for (_, name), is_written in self._is_written.items() if not is_written))

    def value(self, root: Node) -> Node | None:
        """For JSON. None if no value is left."""
        return self._finish(self._node(root, Place(None, None)))

    def arguments(self, root: Node, style: Style, types: DeclaredTypes) -> Node | None:
        self._has_json = not style.python_only
        asks = self.for_server or not style.is_typed
        place = Place(style, types if asks else None)
        objects = [self._object(shape, place) for shape in root.shapes if isinstance(shape, Object)]
        self._nodes[None] = node = Node(tuple(filter(None, objects)))
        return self._finish(node)

    def _node(self, node: Node, place: Place) -> Node:
        key = (node, place.style, place.types and place.types.identity, place.ruled_out)
        if key not in self._nodes:
            self._nodes[key] = Node()
            self._pending.append((self._nodes[key], node, place))
        return self._nodes[key]

    def _finish(self, root: Node) -> Node | None:
        """Narrow each node that is reached. Then find, shallowest first, those that still have a value."""
        for narrowed, node, place in self._pending:
            spend(4 + len(node.shapes))
            narrowed.shapes = tuple(filter(None, self._shapes(node, place)))
        waiting = list(self._nodes.values())
        shallow: dict[Node, list[Shape]] = {}
        for depth in range(current_meter().limits.depth + 1):
            found = {node: live for node in waiting if (live := [shape for shape in node.shapes if self._live(shape)])}
            if not found:
                break
            shallow |= found
            self.depths |= dict.fromkeys(found, depth)
            waiting = [node for node in waiting if node not in found]
        else:
            raise LimitError("the smallest arguments are nested too deeply", "depth")
        pruned = {node: list(dict.fromkeys([*first, *node.shapes])) for node, first in shallow.items()}
        for node, shapes in pruned.items():
            self.shallow[node] = len(shallow[node])
            node.fill(tuple(filter(None, map(self._live, shapes))))
        return root if root in self.depths else None

    # What a place can hold

    def _shapes(self, node: Node, place: Place) -> Iterator[Shape | None]:
        style = place.style
        kinds = place.types.kinds() if place.types else frozenset()
        for shape in node.shapes:
            if isinstance(shape, String):
                yield self._string(shape, node, style, kinds - place.ruled_out)
            elif style is None:
                yield self._container(shape, place) if isinstance(shape, Object | Array) else shape
            elif isinstance(shape, Number) and not style.is_typed:
                yield _number(shape, kinds)
            elif style.is_typed or kind_of(shape) in kinds:
                yield from self._nested(shape, place, kinds) if isinstance(shape, Object | Array) else [shape]

    def _string(self, shape: String, node: Node, style: Style | None, kinds: frozenset[str]) -> String | None:
        if style is None:
            return without(shape, self._excludes)
        if style.object and not style.is_typed:  # Containers start with markup there, and look like no string.
            kinds -= {"object", "array"}
        misread = lookalikes(frozenset(kind for kind in kinds if not _takes_all(node, kind)))
        if self.for_server and not _takes_all(node, "null"):
            misread = either(misread, regex(style.server_nulls))
        if shape.term is not ANYTHING or shape.min_length:  # Otherwise a shorter reading is valid too.
            if style.server_unquotes:
                misread = either(misread, regex(QUOTED))
            if style.server_strips and self.for_server:
                misread = either(misread, regex(PADDED))
        narrowed = without(shape, self._excludes, misread)
        return narrowed if narrowed and any(quoted(narrowed, quotes) for quotes in style.strings) else None

    def _nested(self, shape: Object | Array, place: Place, kinds: frozenset[str]) -> Iterator[Shape | None]:
        style = place.style
        assert style is not None
        if not style.object:
            if not style.python_only:
                yield self._container(shape, Place(None, None))
            if style.python_containers:
                yield self._container(shape, Place(PYTHON, None))
        elif style.is_typed:
            yield self._container(shape, place)
        # With no mark of their own, an empty string, array and object look alike, as do an item and a key "item".
        elif isinstance(shape, Array):
            yield self._array(replace(shape, min_items=max(shape.min_items, "string" in kinds)), place)
        else:
            least = max(shape.min_properties, not kinds.isdisjoint(("string", "array")))
            yield self._object(replace(shape, min_properties=least), place, ("item",) * ("array" in kinds))

    def _container(self, shape: Object | Array, place: Place) -> Shape | None:
        return self._object(shape, place) if isinstance(shape, Object) else self._array(shape, place)

    def _object(self, shape: Object, place: Place, unwritten: tuple[str, ...] = ()) -> Object | None:
        style, types = place.style, place.types
        unwritten += style.own_keys if style else ()
        # Servers' parsers look at no tag.
        doubtful = types.doubtful if types and not self.for_server else frozenset()
        tags = _tags(shape) if doubtful else {}
        properties = []
        for prop in shape.properties:
            spend(2)
            is_spelled = prop.name not in unwritten and (style is None or style.spell(prop.name) is not None)
            is_written = is_spelled and without(String(words([prop.name])), self._excludes) is not None
            self._note(shape, prop.name, is_written)
            if is_written:
                ruled_out = types.ruled_out(prop.name, tags) if types and prop.name in doubtful else frozenset()
                inner = Place(style, types and types.member(prop.name), ruled_out)
                properties.append(Property(prop.name, self._node(prop.node, inner), prop.required))
            elif prop.required:
                return None
        for extra in shape.extras:
            for name in extra.keys.term.texts if isinstance(extra.keys.term, Words) else ():
                is_written = name not in unwritten and self._keys(String(words([name])), style) is not None
                self._note(shape, name, is_written)
        inner = Place(style, types and types.member(None))
        extras = [
            Extra(keys, self._node(extra.node, inner), extra.meets)
            for extra in shape.extras
            if (keys := self._keys(extra.keys, style)) and (not extra.meets or never_runs_out(keys.term))
        ]
        # A parser reads a key's value by the type that any branch of the schema declares for it.
        reserved = {*shape.reserved, *unwritten, *(types.names() if types else ())}
        narrowed = replace(shape, properties=tuple(properties), extras=tuple(extras), reserved=tuple(sorted(reserved)))
        self.styles[narrowed] = style
        return narrowed

    def _note(self, shape: Object, key: str, is_written: bool) -> None:
        self._is_written[shape, key] = is_written or self._is_written.get((shape, key), False)

    def _keys(self, keys: String, style: Style | None) -> String | None:
        if style is None:
            return without(keys, self._excludes)
        keys = replace(keys, term=both(keys.term, regex(style.key)))
        if style.member.count("$key") > 1:
            keys = replace(keys, max_length=min(keys.max_length or _LONGEST_REPEATED_KEY, _LONGEST_REPEATED_KEY))
        return without(keys, either(self._excludes, chars(CharSet.of(style.entities))))

    def _array(self, shape: Array, place: Place) -> Array | None:
        style, types = place.style, place.types

        def items(ways: tuple[Item, ...], index: int | None) -> tuple[Item, ...]:
            inner = Place(style, types and types.item(index))
            return tuple(replace(item, node=self._node(item.node, inner)) for item in ways)

        if shape.unique and style and not all(map(_is_fresh_text, _shapes_in(shape))):
            if style is PYTHON and self._has_json:  # The same array can be written as JSON.
                return None
            self.drops_unique, shape = True, replace(shape, unique=False)
        listed = types.prefix_length() - len(shape.prefix) if types and shape.rest else 0
        prefix = tuple(items(ways, index) for index, ways in enumerate([*shape.prefix, *[shape.rest] * listed]))
        narrowed = replace(shape, prefix=prefix, rest=items(shape.rest, None))
        self.styles[narrowed] = style
        return narrowed

    # What is left of a shape, given the nodes that are known to have a value

    def _live(self, shape: Shape) -> Shape | None:
        if not isinstance(shape, Object | Array):
            return shape
        live = self._live_object(shape) if isinstance(shape, Object) else self._live_array(shape)
        if live:
            self.styles[live] = self.styles[shape]
        return live

    def _live_object(self, shape: Object) -> Object | None:
        spend(1 + len(shape.properties) // 4)
        if any(prop.required and prop.node not in self.depths for prop in shape.properties):
            return None
        properties = tuple(prop for prop in shape.properties if prop.node in self.depths)
        extras = tuple(extra for extra in shape.extras if extra.node in self.depths)
        if any(not any(extra.meets >> bit & 1 for extra in extras) for bit in range(shape.required_extras)):
            return None
        if (short := shape.min_properties - len(properties)) > 0:
            keys = [extra.keys for extra in extras if not extra.meets]
            if not _has_enough(keys, short, frozenset(shape.reserved)):
                return None
        if shape.max_properties is not None and shape.max_properties < shape.min_properties:
            return None
        return replace(shape, properties=properties, extras=extras)

    def _live_array(self, shape: Array) -> Array | None:
        spend(1 + len(shape.prefix))
        places = [*shape.prefix, shape.rest]
        live = [tuple(item for item in ways if item.node in self.depths) for ways in places]
        if live != places and any(bounds.low or bounds.high is not None for bounds in shape.contains):
            return None
        if () in live:
            live = live[: live.index(()) + 1]
            most = len(live) - 1 if shape.max_items is None else min(len(live) - 1, shape.max_items)
            shape = replace(shape, max_items=most)
        shape = replace(shape, prefix=tuple(live[:-1]), rest=live[-1])
        if shape.max_items is not None and shape.max_items < shape.min_items:
            return None
        if shape.unique and shape.min_items > 1:
            texts = [one for one in _shapes_in(shape) if isinstance(one, String)]
            if len(texts) == len(_shapes_in(shape)) and not _has_enough(texts, shape.min_items, frozenset()):
                return None
        return shape


def kind_of(shape: Shape) -> str:
    if isinstance(shape, Keyword):
        return "null" if shape.text == "null" else "boolean"
    return type(shape).__name__.lower()


def _tags(shape: Object) -> Tags:
    """The required keys that have only a few values."""
    tags = {}
    for prop in shape.properties:
        choices = [_few_values(one) for one in prop.node.shapes] if prop.required else []
        if choices and all(choices):
            tags[prop.name] = list(chain(*choices))
    return tags


def _few_values(shape: Shape) -> list[object]:
    """Empty if there are many."""
    if isinstance(shape, Keyword):
        return [json.loads(shape.text)]
    if isinstance(shape, Number) and (integer := _only_integer(shape)) is not None:
        return [integer]
    if isinstance(shape, String) and not never_runs_out(shape.term):
        texts: list[object] = list(islice(strings(shape.term, shape.min_length, shape.max_length), _MOST_TAG_VALUES))
        return texts if len(texts) < _MOST_TAG_VALUES else []
    return []


def _only_integer(shape: Number) -> int | None:
    return int(shape.low) if shape.low is not None and shape.low == shape.high and shape.low.denominator == 1 else None


def _number(shape: Number, kinds: frozenset[str]) -> Number | None:
    """Where only integers are declared, a parser takes `1.0` for a string."""
    if "number" in kinds and _only_integer(shape) is None:
        return shape
    whole = replace(shape, integer=True)
    return None if kinds.isdisjoint(("integer", "number")) or whole.is_empty else whole


def _takes_all(node: Node, kind: str) -> bool:
    """Whether it does no harm if a parser reads a string as a value of this kind."""
    match kind:
        case "null":
            return Keyword("null") in node.shapes
        case "boolean":
            return Keyword("true") in node.shapes and Keyword("false") in node.shapes
        case "integer" | "number":
            return Number() in node.shapes or Number(integer=kind == "integer") in node.shapes
    return node.is_common and any(isinstance(shape, Object) for shape in node.shapes)  # the node of any value


def _shapes_in(array: Array) -> list[Shape]:
    return [shape for item in chain(*array.prefix, array.rest) for shape in item.node.shapes]


def _is_fresh_text(shape: Shape) -> bool:
    """Whether its values have a spelling by which they can be compared."""
    return isinstance(shape, Keyword | String) or (isinstance(shape, Number) and shape.regular)


def _has_enough(shapes: list[String], count: int, taken: frozenset[str]) -> bool:
    """Whether they allow `count` different strings that are not `taken`."""
    if any(shape.max_length is None and never_runs_out(shape.term) for shape in shapes):
        return True
    found: set[str] = set()
    for shape in shapes:
        found.update(islice(strings(shape.term, shape.min_length, shape.max_length), count + len(taken)))
    return len(found - taken) >= count
