"""What the mask cache must know of a grammar's positions."""

from typing import NamedTuple

from structout.pattern.terms import ANYTHING
from structout.position.arrays import Distinct
from structout.position.leaves import Gap, Quoted
from structout.position.objects import is_endless
from structout.position.stack import Position, Stack
from structout.position.values import parents_within
from structout.schema.form import Array, Node, Object, Shape
from structout.syntax.expr import Expr, Json, walk


def needs_memory(root: Expr) -> bool:
    """Whether an engine alone would let a key or an item be repeated."""
    shapes = (shape for node in _nodes(root) for shape in node.shapes)
    return any(shape.extras if isinstance(shape, Object) else _is_finite(shape) for shape in shapes)


class Survey(NamedTuple):
    finite: bool
    """Some array has unique items, or some object may run out of keys."""
    memory_decides: bool
    """A repeat may rule out one reading of a text and leave another, which an engine would not know."""
    max_whitespace: int
    """The width of a gap, if the grammar is a JSON value and no more; else 0."""


def survey(root: Expr) -> Survey:
    nodes, width = _nodes(root), root.max_whitespace if isinstance(root, Json) else 0
    if not any(_is_finite(shape) for node in nodes for shape in node.shapes):
        return Survey(False, False, width)
    rivals = (sum(isinstance(shape, kind) for shape in node.shapes) for node in nodes for kind in (Array, Object))
    return Survey(True, sum(isinstance(expr, Json) for expr in walk(root)) > 1 or max(rivals) > 1, width)


def _nodes(root: Expr) -> list[Node]:
    return [node for expr in walk(root) if isinstance(expr, Json) for node in parents_within(expr.node)]


def _is_finite(shape: Shape) -> bool:
    if isinstance(shape, Object):
        return not all(is_endless(extra.keys) for extra in shape.extras)
    return isinstance(shape, Array) and shape.unique


def is_in_free_string(position: Position) -> bool:
    """Whether plain characters lead to a position that depends only on their number."""
    for branch in position.branches:
        top = branch.top if isinstance(branch, Stack) else None
        if not (isinstance(top, Quoted) and top.term is ANYTHING and not top.pending):
            return False
    return True


def whitespace_room(position: Position, max_whitespace: int) -> int:
    """The longest run of whitespace that, in a token without a quote, does just what one space would."""
    room = max_whitespace
    for top in (front.top for front in position.fronts() if room):
        if top.shadows() is not None:
            return 0
        if isinstance(top, Gap | Distinct):
            room = min(room, top.room) if isinstance(top, Gap) else whitespace_room(top.item, room)
    return room
