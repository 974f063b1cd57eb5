"""A text of a grammar, derived from its expression."""

from math import inf
from operator import index
from random import Random

from structout.core.positions.position import LONGEST_CLOSING
from structout.inspection.language import Language
from structout.inspection.strings import StringSampler, too_long
from structout.inspection.values import ValueSampler
from structout.meter import Meter, spend
from structout.pattern.terms import Term
from structout.syntax.expr import Alternatives, Expr, Json, Loop, Rule, Sequence, walk

_FREE_CHOICES = 16


def sample(language: Language, seed: int) -> str:
    """The first choices are free; the later ones take the shortest way out, which ends any recursion."""
    rng = Random(str(index(seed)))  # An integer would lose its sign.
    strings = StringSampler(rng, language.glossary)
    text, pending, choices, has_looped = "", [language.root], 0, False
    with Meter(language.limits):
        sizes = _least_sizes(language.root)
        while pending:
            spend()
            if len(text) > LONGEST_CLOSING or sizes[pending[-1]] > 4 * LONGEST_CLOSING:
                raise too_long()
            match expr := pending.pop():
                case Term():
                    text += strings.text(expr, text[-1:])
                case Json(node, max_whitespace):
                    text += ValueSampler(rng, strings, max_whitespace).value(node)
                case Sequence(parts):
                    pending += reversed(parts)
                case Rule(_, body):
                    pending.append(body)
                case Alternatives(options):
                    choices += 1
                    most = min(map(sizes.__getitem__, options)) + (1000 if choices <= _FREE_CHOICES else 0)
                    fitting = [option for option in options if sizes[option] <= most]
                    # A bare term would make a dull start: the leaf of a tree, or a turn without a call.
                    rich = [option for option in fitting if choices == 1 and not isinstance(option, Term)]
                    pending.append(rng.choice(rich or fitting))
                case Loop(body, low, high):
                    choices += 1
                    is_free = choices <= _FREE_CHOICES and sizes[body] < 1000
                    count = low + (rng.choice((0, 0, 1, 2) if has_looped else (1, 1, 2)) if is_free else 0)
                    has_looped = True
                    pending += [body] * (count if high is None else min(count, high))
    return text


def _least_sizes(root: Expr) -> dict[Expr, float]:
    """The characters and steps in the smallest derivation of each expression, so a part of one is always smaller."""
    exprs = list(walk(root))[::-1]
    sizes = dict.fromkeys(exprs, inf)

    def least(expr: Expr) -> float:
        match expr:
            case Term():
                return min(expr.min_length, 2**53)
            case Sequence(parts):
                return sum(map(sizes.__getitem__, parts))
            case Alternatives(options):
                return min(map(sizes.__getitem__, options))
            case Loop(body, low):
                return low and min(low, 2**53) * sizes[body]
            case Rule(_, body):
                return sizes[body]
        return 1

    improved = True
    while improved:
        spend(len(exprs))
        improved = False
        for expr in exprs:
            if (size := 1.0 + least(expr)) < sizes[expr]:
                sizes[expr], improved = size, True
    return sizes
