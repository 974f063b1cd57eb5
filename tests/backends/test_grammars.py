"""Grammars with no lexer in mind, on the two engines that have a parser."""

import random
from itertools import product

import pytest

from structout.backends import load_backend
from structout.backends.greed import lexemes_to_split
from structout.errors import GrammarError
from structout.pattern.automaton import matches
from structout.pattern.parse import parse_whole
from structout.pattern.terms import Term, literal
from structout.schema.compile import normalize
from structout.specs import Ebnf
from structout.syntax.expr import Alternatives, Json, Loop, Rule, Sequence, children, walk
from tests.support.engines import accepts, awkward_tokenizer, compiled, wander

TOKENIZER = awkward_tokenizer()
PARSERS = ("llguidance", "xgrammar")
PATTERNS = ("a", "b", "ab", "a+", "a*", "b?", "a|ab", "(ab)+", "[ab]{1,2}", "é", "[aè]+", "a(bb)?", "ba*b")
LONGEST = 4
TEXTS = ["".join(chars) for length in range(LONGEST + 1) for chars in product("abéè", repeat=length)]


def random_expr(rng, rules=(), depth=3):
    kind = rng.randrange(5) if depth else 0
    if kind == 0:
        return rng.choice(rules) if rules and rng.random() < 0.5 else parse_whole(rng.choice(PATTERNS))
    parts = tuple(random_expr(rng, rules, rng.randrange(depth)) for _ in range(rng.randint(2, 3)))
    if kind == 1:
        return Loop(parts[0], *rng.choice([(0, None), (1, None), (0, 1), (2, 3)]))
    return Alternatives(parts) if kind == 2 else Sequence(parts)


def short_texts(root):
    """The language up to `LONGEST`, as the least fixed point of its equations."""
    known = {expr: {text for text in TEXTS if isinstance(expr, Term) and matches(expr, text)} for expr in walk(root)}

    def joined(parts):
        texts = {""}
        for part in parts:
            texts = {head + tail for head in texts for tail in known[part] if len(head + tail) <= LONGEST}
        return texts

    size = -1
    while size < (size := sum(map(len, known.values()))):
        for expr in reversed(known):
            if isinstance(expr, Loop):
                ways = [[expr.body] * count for count in range(expr.low, (expr.high or LONGEST) + 1)]
            else:
                ways = [expr.parts] if isinstance(expr, Sequence) else [[child] for child in children(expr)]
            known[expr].update(*map(joined, ways))
    return known[root]


@pytest.mark.parametrize("backend", PARSERS)
def test_random_recursive_grammars(backend):
    rng = random.Random(1)
    for _ in range(60):
        rules = [Rule("x"), Rule("y")]
        for rule in rules:
            rule.body = Alternatives((random_expr(rng, depth=1), random_expr(rng, rules)))
        program = load_backend(backend, TOKENIZER).compile(rules[0])
        assert program.exact
        assert {text for text in TEXTS if accepts(program, text.encode())} == short_texts(rules[0])


@pytest.mark.parametrize("backend", PARSERS)
def test_random_grammars_have_exact_masks(backend):
    rng = random.Random(2)
    for _ in range(100):
        root = random_expr(rng)
        wander(load_backend(backend, TOKENIZER).compile(root), root, TOKENIZER, rng, steps=6)


def test_only_greedy_lexemes_are_split():
    run, other = parse_whole("a+"), parse_whole("c+")
    assert lexemes_to_split(Sequence((run, literal("b"), other))) == {}
    assert lexemes_to_split(Sequence((run, literal("ab"), other))).keys() >= {run}
    assert other not in lexemes_to_split(Sequence((run, literal("ab"), other)))


@pytest.mark.parametrize(
    ("before", "after", "text"), [(".*", "", b'{a{"a":1}'), ("", "[0-9]a", b"123a"), ("1?", "", b"1")]
)
def test_text_that_could_run_into_json_is_left_to_xgrammar(before, after, text):
    root = Sequence((parse_whole(before), Json(normalize({}).root, 0), parse_whole(after)))
    with pytest.raises(GrammarError, match="greedy"):
        load_backend("llguidance", TOKENIZER).compile(root)
    assert accepts(load_backend("xgrammar", TOKENIZER).compile(root), text)


@pytest.mark.parametrize("backend", PARSERS)
def test_arithmetic(backend):
    grammar = 'root ::= root ws [-+] ws root | [0-9]+ ws | "(" ws root ws ")"\nws ::= " "*'
    _, program = compiled(backend, Ebnf(grammar), TOKENIZER)
    assert accepts(program, b"( 12  +(3 ) )- 4 ")
    assert not accepts(program, b"(1 2)")


@pytest.mark.parametrize("backend", PARSERS)
def test_a_recursive_grammar_is_wide_where_it_cannot_be_exact(backend):
    rule = Rule("x")
    rule.body = Alternatives((literal("a"), Sequence((literal("("), Loop(rule, 0, 10**9), literal(")")))))
    program = load_backend(backend, TOKENIZER).compile(rule)
    assert not program.exact
    assert accepts(program, b"(a(a))")


def test_outlines_refuses_recursion():
    with pytest.raises(GrammarError, match="recursive"):
        compiled("outlines", Ebnf('root ::= "(" root ")" | "a"'), TOKENIZER)
