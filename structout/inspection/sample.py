"""A text of a grammar, derived from its expression."""

from collections.abc import Iterator
from math import inf
from operator import index
from random import Random

from structout.core.positions.closings import LONGEST_CLOSING
from structout.core.positions.position import Position
from structout.inspection.language import Language
from structout.inspection.strings import StringSampler, too_long
from structout.inspection.values import ValueSampler
from structout.meter import spend
from structout.pattern.automaton import matches
from structout.pattern.terms import Term
from structout.syntax.expr import Alternatives, Expr, Json, Lexed, Loop, Rule, Sequence, Special, Terminal, Tokens, walk

_FREE_CHOICES = 16


def sample(language: Language, seed: int) -> str:
    """The first choices are free; the later ones take the shortest way out, which ends any recursion."""
    rng = Random(str(index(seed)))  # An integer would lose its sign.
    strings = StringSampler(rng, language.glossary)
    with language.meter():
        pieces = _pieces(language, rng, strings)
        has_lexer = any(isinstance(expr, Lexed) for expr in walk(language.root))
        return _as_lexed(pieces, language.start) if has_lexer else language.mended("".join(pieces))


def _as_lexed(pieces: Iterator[str], position: Position) -> str:
    """A lexer may read two terminals as one. They get a separator, or else the text ends in the shortest way."""
    text = b""
    for piece in pieces:
        is_glued = text[-1:].isalnum() and piece[:1].isalnum()
        tries = [(gap + piece).encode() for gap in ((" ", "", "\n") if is_glued else ("", " ", "\n"))]
        if not (taken := next(((data, after) for data in tries if (after := position.feed(data))), None)):
            break
        text, position = text + taken[0], taken[1]
    if (closing := position.closing()) is None:
        raise too_long()
    return (text + closing).decode()


def _pieces(language: Language, rng: Random, strings: StringSampler) -> Iterator[str]:
    last, length, pending, choices, has_looped = "", 0, [language.root], 0, False
    ignored = {one for expr in walk(language.root) if isinstance(expr, Lexed) for one in expr.ignored}
    sizes = _least_sizes(language.root)
    while pending:
        spend()
        if length > LONGEST_CLOSING or sizes[pending[-1]] > 4 * LONGEST_CLOSING:
            raise too_long()
        piece = ""
        match expr := pending.pop():
            case Term():
                piece = strings.text(expr, last)
            case Special() | Tokens():
                piece = strings.text(language.written(expr), last)
            case Terminal():
                piece = _match_of(expr, strings, last)
            case Loop(body) if ignored.issuperset(body.options if isinstance(body, Alternatives) else [body]):
                pass
            case Json(node, max_whitespace):
                piece = ValueSampler(rng, strings, max_whitespace).value(node)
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
        if piece:
            last, length = piece[-1], length + len(piece)
            yield piece


def _match_of(terminal: Terminal, strings: StringSampler, before: str) -> str:
    terms = [reading.term for reading in terminal.readings]
    text = strings.text(terminal.body, before) if isinstance(terminal.body, Term) else ""
    return text if any(matches(term, text) for term in terms) else strings.text(terms[0], before)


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
