"""The shared lexer, and the engine's native stack."""

import numpy as np
import pytest
from llguidance import LLParserLimits

from structout.backends import llguidance, load_backend
from structout.backends.protocol import EngineError
from structout.errors import GrammarError
from structout.pattern.terms import literal
from structout.specs import Regex
from structout.syntax.expr import Alternatives, Rule, Sequence
from structout.tokenizer import byte_tokenizer
from tests.support.engines import accepts, allowed, compiled

TOKENIZER = byte_tokenizer()
EXPONENTIAL = Regex("(a|b)*a(a|b){12}c")


def expected_after(text):
    return set(b"abc" if text[-13:-12] == b"a" else b"ab")


def test_cursors_outlive_the_lexer_that_they_share(monkeypatch):
    monkeypatch.setattr(llguidance, "_SHARED", LLParserLimits(max_lexer_states=100))
    _, program = compiled("llguidance", EXPONENTIAL, TOKENIZER)
    first_template, bystander = program.template, program.cursor()
    assert bystander.advance(list(b"ab")) == 2
    for text in np.random.default_rng(0).choice(list(b"ab"), (30, 20)).tolist():
        cursor = program.cursor()
        for length, byte in enumerate(text, 1):
            assert cursor.advance([byte]) == 1
            assert allowed(cursor, TOKENIZER) == expected_after(bytes(text[:length]))
            assert not cursor.can_end()
    assert program.template is not first_template
    bystander.retreat(1)
    assert bystander.advance(list(b"b" * 12 + b"c")) == 13
    assert bystander.can_end()


def test_a_cursor_past_its_own_limit_fails_visibly_and_alone(monkeypatch):
    for limits in ("_SHARED", "_PRIVATE"):
        monkeypatch.setattr(llguidance, limits, LLParserLimits(max_lexer_states=100))
    _, program = compiled("llguidance", EXPONENTIAL, TOKENIZER)
    greedy, bystander = program.cursor(), program.cursor()
    with pytest.raises(EngineError, match="limit"):
        for byte in np.random.default_rng(0).choice(list(b"ab"), 500).tolist():
            assert allowed(greedy, TOKENIZER) >= set(b"ab")
            assert greedy.advance([byte]) == 1
    assert allowed(bystander, TOKENIZER) == set(b"ab")
    assert accepts(program, b"a" * 13 + b"c")


def chain(length):
    rule = Rule("last", literal("c"))
    for _ in range(length):
        rule = Rule("link", Alternatives((Sequence((literal("a"), rule, literal(")"))), literal("b"))))
    return rule


def test_a_chain_that_would_overflow_the_native_stack_is_refused():
    engine = load_backend("llguidance", TOKENIZER)
    assert accepts(engine.compile(chain(150)), b"a" * 150 + b"c" + b")" * 150)
    with pytest.raises(GrammarError, match="chain of references"):
        engine.compile(chain(1500))
