import random
from itertools import product

import pytest

from structout.errors import GrammarError, LimitError
from structout.limits import Limits
from structout.meter import Meter
from structout.pattern.terms import NOTHING, Term, Words, literal
from structout.syntax.expr import Alternatives, Loop, Rule, Sequence, walk
from structout.syntax.gbnf import read_gbnf
from structout.syntax.rules import simplify
from tests.support.grammars import accepts, rule_names

TEXTS = ["".join(chars) for length in range(5) for chars in product("ab", repeat=length)]


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        ('root ::= "a" root | "b"', "aab", "aba"),
        ('root ::= "a" ("," root)?', "a,a,a", "a,"),
        ('root ::= root? "a"', "aaa", ""),
        ('root ::= root "+" root | "-" root | root "!" | root | "1"', "-1!+--1+1!!", "1-1"),
        ('root ::= root root | "a" | ', "aaa", "b"),
        ('root ::= "a" odd | ""\nodd ::= "a" root | "b" odd', "abbaaa", "abb"),
        ('root ::= odd "a" | ""\nodd ::= root "a" | odd "b"', "abbaaa", "abb"),
        ('root ::= "a" endless* | "(" root endless\nendless ::= "x" endless', "a", "ax"),
    ],
)
def test_recursion_that_is_not_real_leaves_no_rule(text, good, bad):
    expr = read_gbnf(text)
    assert isinstance(expr, Term)
    assert accepts(expr, good)
    assert not accepts(expr, bad)


def test_real_recursion_keeps_its_rule():
    expr = read_gbnf('root ::= pair+\npair ::= open pair* ")"\nopen ::= "("')
    assert rule_names(expr) == ["pair"]
    assert [text for text in ["()(()())", "(()"] if accepts(expr, text)] == ["()(()())"]


def chained(body, length):
    rules = [f"r{i} ::= {body.replace('NEXT', f'r{i + 1}')}" for i in range(length)]
    return "\n".join(["root ::= r0", *rules, f'r{length} ::= "z"'])


@pytest.mark.parametrize("body", ["NEXT NEXT", '"a" NEXT "b" | "c" NEXT'])
def test_a_rule_that_would_be_copied_without_end_keeps_its_name(body):
    assert 1 < len(rule_names(read_gbnf(chained(body, 60)))) < 10


def test_a_long_chain_of_rules_stays_shallow():
    expr = read_gbnf(chained('"a" NEXT | "b"', 3000))
    assert len(rule_names(expr)) < 100
    assert accepts(expr, "a" * 120 + "b")


def test_a_long_cycle_of_rules_is_read():
    expr = read_gbnf(chained('"a" NEXT | "b"', 2000).replace('"z"', "root"))
    assert accepts(expr, "aab")


def test_many_literals_are_one_list_of_words():
    expr = read_gbnf("root ::= word\nword ::= " + " | ".join(f'"w{i}"' for i in range(20_000)))
    assert isinstance(expr, Words)
    assert len(expr.texts) == 20_000


def test_rewriting_is_metered():
    with Meter(Limits(work=10_000)), pytest.raises(LimitError) as caught:
        read_gbnf(chained("NEXT NEXT", 60))
    assert caught.value.limit == "work"


def random_grammar(rng):
    rules = [Rule(f"r{i}") for i in range(rng.randint(1, 4))]

    def expr(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice(rules) if rng.random() < 0.35 else literal(rng.choice(["a", "b", "a", "b", "ab", ""]))
        parts = tuple(expr(depth - 1) for _ in range(rng.randint(2, 3)))
        counts = rng.choice([(0, 1), (0, 1), (0, None), (1, None), (2, 3)])
        return rng.choice([Sequence(parts), Sequence(parts[:2]), Alternatives(parts), Loop(parts[0], *counts)])

    for rule in rules:
        rule.body = Alternatives((expr(2), expr(1)))
    return rules[0]


def check_random_grammar(seed):
    root = random_grammar(random.Random(seed))
    expected = [text for text in TEXTS if accepts(root, text)]
    try:
        simple = simplify(root)
    except GrammarError:
        assert expected == [], seed
        return "no text"
    assert [text for text in TEXTS if accepts(simple, text)] == expected, seed
    assert NOTHING not in walk(simple), seed
    for rule in (part for part in walk(simple) if isinstance(part, Rule)):
        assert rule in walk(rule.body), seed
    return "recursive" if rule_names(simple) else "regular"


def test_random_grammars_keep_their_language():
    assert set(map(check_random_grammar, range(250))) == {"no text", "recursive", "regular"}
