"""Judges for the grammar readers, and faulty input for them."""

import re
from functools import partial

import lark
import numpy as np

import structout
from structout.core.positions.recognizer import Recognizer
from structout.errors import GrammarError, LimitError
from structout.pattern.automaton import derive
from structout.pattern.terms import NOTHING, Term
from structout.syntax.expr import Alternatives, Loop, Rule, Sequence, walk
from tests.support.models import allows, flags


def rule_names(expr):
    return sorted(part.name for part in walk(expr) if isinstance(part, Rule))


def lark_accepts(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


def recognizer_of(expr):
    """Whether structout's own recogniser takes a text."""
    start = Recognizer(expr).start
    return lambda text: (end := start.feed(text.encode())) is not None and end.can_end


def accepts(root, text):
    """By the definition: the least sets of places where each rule can end, for each place where it starts."""
    known = {}

    def ends(expr, starts):
        match expr:
            case Term():
                return {end for start in starts for end in term_ends(expr, start)}
            case Sequence(parts):
                for part in parts:
                    starts = ends(part, starts)
                return starts
            case Alternatives(options):
                return set().union(*(ends(option, starts) for option in options))
            case Loop(body, low, high):
                found = set()
                for count in range(low + len(text) + 1 if high is None else high + 1):
                    found |= starts if count >= low else set()
                    if not (starts := ends(body, starts) - found):
                        break
                return found
        return set().union(*(known.setdefault((expr, start), set()) for start in starts))

    def term_ends(term, start):
        for end in range(start, len(text) + 1):
            if term.nullable:
                yield end
            if end == len(text) or (term := derive(term, text[end])) is NOTHING:
                break

    while True:
        before = dict(known)
        result = ends(root, {0})
        for rule, start in reversed(list(known)):
            known[rule, start] = ends(rule.body, {start})
        if known == before:
            return len(text) in result


def mutants(rng, sources, pieces, count):
    for _ in range(count):
        text = rng.choice(sources)
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(text))
            text = text[:at] + rng.choice(["", rng.choice(pieces)]) + text[at + rng.choice([0, 0, 1, 1, 5]) :]
        yield text


def read_or_refuse(read, text):
    """The expression, of which every part has a text; or None if the text is refused in the proper way."""
    try:
        expr = read(text)
    except (GrammarError, LimitError):
        return None
    except Exception as error:
        raise AssertionError(repr(text)) from error
    assert expr is NOTHING or NOTHING not in walk(expr), text
    return expr


def masks_let_through(grammar, text):
    matcher = grammar.matcher()
    tokens = [*grammar.tokenizer.encode_fragment(text), min(grammar.tokenizer.stop_tokens)]
    return all(allows(matcher.bitmask(), token) and matcher.accept(token) for token in tokens)


def judge_of(grammar):
    """Lark for a grammar that it can load, and otherwise the grammar's own reading of a whole text."""
    try:
        parser = lark.Lark(grammar.spec.text) if isinstance(grammar.spec, structout.Lark) else None
    except (lark.LarkError, re.error):
        parser = None
    return partial(lark_accepts, parser) if parser else grammar.matches


def random_text(grammar, rng, max_tokens, **options):
    """What a model writes that likes short tokens, and stops only when it must. Without a budget it may not end."""
    matcher, pieces = grammar.matcher(max_tokens=max_tokens, **options), grammar.tokenizer.pieces
    stops = grammar.tokenizer.stop_tokens
    for _ in range(max_tokens or 40):
        tokens = np.flatnonzero(flags(matcher.bitmask()))
        assert matcher.error is None
        short = tokens[tokens < rng.choice((94, 256, 2000, len(pieces)))]
        choices = short if len(short) else tokens
        token = min((int(choices[rng.randrange(len(choices))]) for _ in range(2)), key=stops.__contains__)
        assert matcher.accept(token)
        if matcher.finished:
            return b"".join(pieces[token] for token in matcher.tokens[:-1]).decode()
    assert max_tokens is None
    return None
