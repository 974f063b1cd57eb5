"""The shared lexer, and the engine's native stack."""

from itertools import pairwise

import numpy as np
import pytest
from llguidance import LLParserLimits

from structout.backends import llguidance, load_backend
from structout.backends.engine import LaggingCursor
from structout.backends.protocol import EngineError
from structout.core.masks.vocabulary import Vocabulary
from structout.errors import GrammarError
from structout.limits import Limits
from structout.pattern.terms import literal
from structout.specs import Regex
from structout.syntax.expr import Alternatives, Rule, Sequence
from structout.tokenizer import byte_tokenizer
from tests.support.engines import accepts, allowed, compiled, tokens_of

TOKENIZER = byte_tokenizer()
EXPONENTIAL = Regex("(a|b)*a(a|b){12}c")


def expected_after(text):
    return set(b"abc" if text[-13:-12] == b"a" else b"ab")


def test_a_full_lexer_costs_one_mask_and_is_replaced(monkeypatch, logged_faults):
    monkeypatch.setattr(llguidance, "_LIMITS", LLParserLimits(max_lexer_states=100))
    _, program = compiled("llguidance", EXPONENTIAL, TOKENIZER)
    missed = []
    for text in np.random.default_rng(0).choice(list(b"ab"), (30, 20)).tolist():
        cursor = LaggingCursor(program, Vocabulary(TOKENIZER, TOKENIZER.vocab_size), Limits())
        for length in range(len(text) + 1):
            row = cursor.mask_after(text[:length])
            missed.append(row is None)
            assert row is None or tokens_of(row) == expected_after(bytes(text[:length]))
    assert any(missed) and not any(map(all, pairwise(missed)))
    assert len(logged_faults.take()) == sum(missed)


def test_a_cursor_past_the_limit_fails_visibly(monkeypatch):
    monkeypatch.setattr(llguidance, "_LIMITS", LLParserLimits(max_lexer_states=100))
    _, program = compiled("llguidance", EXPONENTIAL, TOKENIZER)
    greedy = program.cursor()
    with pytest.raises(EngineError, match="limit"):
        for byte in np.random.default_rng(0).choice(list(b"ab"), 500).tolist():
            assert allowed(greedy, TOKENIZER) >= set(b"ab")
            assert greedy.advance([byte]) == 1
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
