"""Types and schemas as their authors meant them; `source` names the report that each was written after."""

import json
import re
from datetime import date, timedelta
from pathlib import Path
from typing import Annotated

import pydantic
import pytest

import structout
from tests.support.awkward import awkward
from tests.support.grammars import masks_let_through

CASES = json.loads((Path(__file__).parent / "data" / "author-cases.json").read_bytes())
NAMES = {"Annotated": Annotated, "date": date, "timedelta": timedelta, "re": re} | {
    name: getattr(pydantic, name) for name in ("BeforeValidator", "EmailStr", "Field", "HttpUrl")
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("backend", ["auto", "llguidance", "xgrammar", "outlines"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_author_case(case, backend):
    spec = eval(case["spec"], dict(NAMES)) if case["kind"] == "python" else case["spec"]
    if case["kind"] == "openai_request":
        spec = structout.from_openai(spec, strict=False)
    grammar = structout.compile(spec, awkward(special_markers=False), backend=backend)
    assert bool(grammar.warnings) == case.get("warns", False)
    for verdict, texts in ((True, case["accept"]), (False, case["reject"])):
        for text in texts:
            assert masks_let_through(grammar, text) == verdict, text
            assert grammar.matches(text) == verdict, text
            assert bool(grammar.explain(text)) == verdict, text
