"""Specs written after public bug reports on other engines; `source` names each report."""

import json
from pathlib import Path

import pytest

import structout
from tests.support.awkward import awkward
from tests.support.grammars import masks_let_through

CASES = json.loads((Path(__file__).parent / "data" / "reported-cases.json").read_bytes())
KINDS = {
    "json_schema": structout.JsonSchema,
    "regex": structout.Regex,
    "choice": structout.Choice,
    "gbnf": structout.Ebnf,
    "lark": structout.Lark,
}


@pytest.mark.parametrize("backend", ["auto", "llguidance", "xgrammar", "outlines"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_reported_case(case, backend):
    grammar = structout.compile(KINDS[case["kind"]](case["spec"]), awkward(), backend=backend)
    for verdict, texts in ((True, case["accept"]), (False, case["reject"])):
        for text in texts:
            assert masks_let_through(grammar, text) == verdict, text
            assert grammar.matches(text) == verdict, text
