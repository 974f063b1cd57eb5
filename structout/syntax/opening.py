"""The space with which a SentencePiece model opens its text, and which decoding drops."""

from structout.pattern import terms
from structout.pattern.automaton import derive, is_live
from structout.pattern.terms import ANYTHING, Term
from structout.syntax.expr import Alternatives, Expr, Json, Loop, Rule, Sequence, Special, loop, sequence, walk

_SPACE = terms.literal(" ")


def with_opening_space(root: Expr) -> Expr:
    """The texts that decode to one of `root`, for a tokenizer that drops a leading space."""
    if not _may_start_with_space(root):
        return sequence(loop(_SPACE, 0, 1), root)
    if isinstance(root, Term):
        unspaced = terms.both(root, terms.negate(terms.concat(_SPACE, ANYTHING)))
        return terms.either(terms.concat(_SPACE, root), unspaced)
    # The space that the grammar allows serves as the opening one. This is where free text comes first.
    return root


def _may_start_with_space(root: Expr) -> bool:
    spaced: set[Expr] = set()
    nullable: set[Expr] = set()
    exprs = list(walk(root))[::-1]
    known = -1
    while known < (known := len(spaced) + len(nullable)):
        for expr in exprs:
            match expr:
                case Term():
                    is_spaced, is_nullable = is_live(derive(expr, " ")), expr.nullable
                case Json() | Special():
                    continue
                case Alternatives(options):
                    is_spaced, is_nullable = not spaced.isdisjoint(options), not nullable.isdisjoint(options)
                case Sequence(parts):
                    solid = next((at for at, part in enumerate(parts) if part not in nullable), len(parts))
                    is_spaced, is_nullable = not spaced.isdisjoint(parts[: solid + 1]), solid == len(parts)
                case Loop(body, low):
                    is_spaced, is_nullable = body in spaced, body in nullable or not low
                case Rule(_, body):
                    is_spaced, is_nullable = body in spaced, body in nullable
            spaced.update([expr] * is_spaced)
            nullable.update([expr] * is_nullable)
    return root in spaced
