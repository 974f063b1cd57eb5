"""What the mask cache must know of a grammar's positions."""

from typing import NamedTuple

from structout.pattern.terms import ANYTHING
from structout.position.leaves import Quoted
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


def survey(root: Expr) -> Survey:
    nodes = _nodes(root)
    if not any(_is_finite(shape) for node in nodes for shape in node.shapes):
        return Survey(False, False)
    rivals = (sum(isinstance(shape, kind) for shape in node.shapes) for node in nodes for kind in (Array, Object))
    return Survey(True, sum(isinstance(expr, Json) for expr in walk(root)) > 1 or max(rivals) > 1)


def _nodes(root: Expr) -> list[Node]:
    return [node for expr in walk(root) if isinstance(expr, Json) for node in parents_within(expr.node)]


def _is_finite(shape: Shape) -> bool:
    if isinstance(shape, Object):
        return not all(is_endless(extra.keys) for extra in shape.extras)
    return isinstance(shape, Array) and shape.unique


def is_in_free_string(position: Position) -> bool:
    """Whether plain characters lead to a position that depends only on their number."""
    tops = (branch.top if isinstance(branch, Stack) else None for branch in position.branches)
    return all(isinstance(top, Quoted) and top.term is ANYTHING and not top.pending for top in tops)
