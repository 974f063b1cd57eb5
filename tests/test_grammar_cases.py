"""Grammars written after public reports and real files; `source` names each, and `why` says what it shows."""

import json
import random
from pathlib import Path

import pytest

import structout
from tests.support.grammars import judge_of, masks_let_through, random_text
from tests.support.tokenizers import llama3

CASES = json.loads((Path(__file__).parent / "data" / "grammar-cases.json").read_bytes())
KINDS = {"gbnf": structout.Ebnf, "lark": structout.Lark}

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])


def test_texts_pass_token_by_token(case):
    grammar = structout.compile(KINDS[case["kind"]](case["spec"]), llama3())
    for verdict, texts in ((True, case["accept"]), (False, case["reject"])):
        for text in texts:
            assert masks_let_through(grammar, text) == verdict, text
            assert grammar.matches(text) == bool(grammar.explain(text)) == verdict, text


def test_samples_and_budgeted_answers_are_valid(case):
    grammar = structout.compile(KINDS[case["kind"]](case["spec"]), llama3())
    is_valid, rng = judge_of(grammar), random.Random(case["id"])
    for text in grammar.sample(0), grammar.sample(1), random_text(grammar, rng, 14), random_text(grammar, rng, 20):
        assert is_valid(text), text
