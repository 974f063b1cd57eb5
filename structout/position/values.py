"""The frame before a JSON value, and what the frames of one document share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from structout.lazy import lazy
from structout.limits import spend
from structout.pattern.terms import ANYTHING, literal
from structout.position.arrays import ArrayPlan
from structout.position.leaves import Numeral, Quoted, Text, after_gap
from structout.position.objects import ObjectPlan
from structout.position.stack import Cells, Frame, Position, joined, shortest_of, union
from structout.schema.form import Array, Keyword, Node, Object, Shape, String
from structout.schema.numbers import Number

OPENERS = {String: b'"', Array: b"[", Object: b"{"}
_BARE = b""
"""Numbers and keywords have no opening byte of their own."""


class Layout:
    """The frames of one JSON document's nodes, each made when it is first needed."""

    def __init__(self, max_whitespace: int, cells: Cells) -> None:
        self.max_whitespace = max_whitespace
        self._cells = cells
        self._values: dict[Node, Value] = {}
        self._frames: dict[Shape, Frame] = {}
        self._examples: dict[Node, bytes | None] = {}

    def value(self, node: Node) -> "Value":
        return self._values.get(node) or self._values.setdefault(node, Value(self, node))

    def alone(self, node: Node) -> Position:
        """The position before a text that is one value of `node`."""
        return self._cells.end.push(self.value(node))

    def inside(self, shape: Shape) -> Frame:
        """The frame after the opening byte of `shape`."""
        return self._frames.get(shape) or self._frames.setdefault(shape, self._make_frame(shape))

    def _make_frame(self, shape: Shape) -> Frame:
        match shape:
            case String(term, low, high):
                return Quoted(term, low, high, lax=term is ANYTHING)
            case Object():
                return ObjectPlan(shape, self).opened
            case Array():
                return ArrayPlan(shape, self).opened
            case Number():
                return Text(shape.term) if shape.regular else Numeral(shape)
            case Keyword(text):
                return Text(literal(text))

    def example(self, node: Node) -> bytes | None:
        """A short value of `node`."""
        if node not in self._examples:
            self._examples.update(self._find_examples(node))
        return self._examples[node]

    def _find_examples(self, root: Node) -> dict[Node, bytes | None]:
        # Nodes form cycles, so examples improve until none does. A draft keeps the unfinished ones from other threads.
        draft = Layout(self.max_whitespace, Cells(self._cells.reach))
        parents = parents_within(root)
        examples = draft._examples = {node: self._examples.get(node) for node in parents}
        pending = [node for node in parents if node not in self._examples]
        while pending:
            outdated: dict[Node, None] = {}
            for node in reversed(pending):
                outdated.pop(node, None)
                draft._cells.clear()
                spend(4 * len(node.shapes))
                best = shortest_of(
                    joined([OPENERS.get(type(s), _BARE), draft.inside(s).closing()]) for s in node.shapes
                )
                if best and len(best) < len(examples[node] or best + b" "):
                    examples[node] = best
                    outdated.update(dict.fromkeys(parents[node]))
            pending = list(reversed(outdated))
        return examples


class Value(Frame):
    """Before a value. There is one of these for each node, so identity compares them."""

    def __init__(self, layout: Layout, node: Node) -> None:
        self.layout = layout
        self.node = node

    @lazy
    def _by_opener(self) -> dict[bytes, list[Shape]]:
        shapes = defaultdict(list)
        for shape in self.node.shapes:
            shapes[OPENERS.get(type(shape), _BARE)].append(shape)
        return dict(shapes)

    def read(self, data: bytes, below: Position) -> Position | None:
        first, layout = data[:1], self.layout
        if first not in b'"[{':
            return union([layout.inside(shape).read(data, below) for shape in self._by_opener.get(_BARE, ())])
        frames = map(layout.inside, self._by_opener.get(first, ()))
        if first == b'"':
            return union([below.run(frame, data[1:]) for frame in frames])
        return union([after_gap(layout.max_whitespace, frame, data[1:], below) for frame in frames])

    def closing(self) -> bytes | None:
        return self.layout.example(self.node)

    def choices(self) -> Iterable[bytes]:
        bare = (self.layout.inside(shape).choices() for shape in self._by_opener.get(_BARE, ()))
        return chain(filter(None, self._by_opener), *bare)


def children(shape: Shape) -> Iterator[Node]:
    if isinstance(shape, Object):
        yield from (prop.node for prop in shape.properties)
        yield from (extra.node for extra in shape.extras)
    elif isinstance(shape, Array):
        yield from (item.node for item in chain(*shape.prefix, shape.rest))


def parents_within(root: Node) -> dict[Node, list[Node]]:
    """Every node under `root`, outermost first, with the nodes that hold it."""
    parents: dict[Node, list[Node]] = {root: []}
    pending = [root]
    for node in pending:
        for child in dict.fromkeys(chain.from_iterable(map(children, node.shapes))):
            if child not in parents:
                pending.append(child)
            parents.setdefault(child, []).append(node)
    return parents
