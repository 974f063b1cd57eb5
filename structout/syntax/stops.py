"""Grammars that name one of the model's stop tokens."""

from collections.abc import Set
from functools import cache

from structout.errors import GrammarError
from structout.meter import spend
from structout.pattern.terms import EMPTY, NOTHING, Term
from structout.syntax.expr import Alternatives, Expr, Loop, Sequence, Special, loop, walk
from structout.syntax.rules import any_of, in_order


def end_at_stop_tokens(root: Expr, stop_tokens: Set[int]) -> Expr:
    """Where a marker is a stop token, as Harmony's `<|call|>` is, the text ends in front of it.

    The matcher keeps stop tokens to itself and allows them where the text may end, so a grammar that waited for one
    would be a dead end. Texts that have to go on after one are left out.
    """
    if not any(isinstance(expr, Special) and expr.token in stop_tokens for expr in walk(root)):
        return root

    @cache
    def unstopped(expr: Expr) -> Expr:
        """The texts of `expr` that have no stop token."""
        spend(4)
        match expr:
            case Special(token) if token in stop_tokens:
                return NOTHING
            case Sequence(parts):
                return in_order(map(unstopped, parts))
            case Alternatives(options):
                return any_of(map(unstopped, options))
            case Loop(body, low, high):
                return loop(unstopped(body), low, high)
        return expr

    @cache
    def stopped(expr: Expr) -> Expr:
        """The texts of `expr` whose only stop token comes last, without it."""
        match expr:
            case Special(token) if token in stop_tokens:
                return EMPTY
            case Sequence(parts):
                last = max((at for at, part in enumerate(parts) if not nullable(part)), default=0)
                endings = []
                for at in range(last, len(parts)):
                    spend(at)
                    endings.append(in_order([*map(unstopped, parts[:at]), stopped(parts[at])]))
                return any_of(endings)
            case Alternatives(options):
                return any_of(map(stopped, options))
            case Loop(body, low, high):
                return in_order([loop(unstopped(body), max(low - 1, 0), high and high - 1), stopped(body)])
        return NOTHING

    @cache
    def nullable(expr: Expr) -> bool:
        match expr:
            case Sequence(parts):
                return all(map(nullable, parts))
            case Alternatives(options):
                return any(map(nullable, options))
            case Loop(body, low):
                return low == 0 or nullable(body)
        return isinstance(expr, Term) and expr.nullable

    if (ended := any_of([unstopped(root), stopped(root)])) is NOTHING:
        raise GrammarError("the output would have to go on after one of the model's stop tokens")
    return ended
