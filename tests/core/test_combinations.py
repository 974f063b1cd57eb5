"""Drafts, rollback, forks, reasoning, bad words, budgets and tools at once, against a plain reference.

The reference is a new matcher, from a manager that caches nothing, that takes one token at a time and never goes back.
Each finished text is also judged without any matcher.
"""

import json
import random
import re

import numpy as np
import pytest

from structout import Choice, DraftTree, Ebnf, Limits, Reasoning, Regex, StructuredOutputManager, Tools
from tests.support.awkward import awkward
from tests.support.models import RandomModel, allows
from tests.support.validation import why_invalid

NOTE = {
    "type": "object",
    "properties": {"kind": {"enum": ["ink", "pen"]}, "tags": {"items": {"type": "string"}, "uniqueItems": True}},
    "required": ["kind"],
}
TOOLS = Tools([{"name": "note", "parameters": NOTE}], choice="required")
NESTED = Ebnf('root ::= "[" root* "]" | "ink" | "pen"')
PATTERN = r"(ink|pen|[0-9 ])+"


def is_nested(text):
    while (shorter := re.sub(r"ink|pen|\[x*\]", "x", text)) != text:
        text = shorter
    return text == "x"


JUDGES = {
    "schema": (NOTE, lambda text: why_invalid(NOTE, text) is None),
    "regex": (Regex(PATTERN), re.compile(PATTERN).fullmatch),
    "choice": (Choice(["ink", "pen", "pencil"]), {"ink", "pen", "pencil"}.__contains__),
    "nested": (NESTED, is_nested),
    "tools": (
        TOOLS,
        lambda text: (
            (calls := TOOLS.parse(text).calls)
            and not any(why_invalid(NOTE, json.dumps(call.arguments)) for call in calls)
        ),
    ),
}
CASES = [
    (kind, backend)
    for kind in JUDGES
    for backend in ("auto", "llguidance", "xgrammar", "outlines")
    if (kind, backend) != ("nested", "outlines")
]


@pytest.fixture(scope="module")
def managers():
    made = {
        (special, cached): StructuredOutputManager(
            awkward(special), synchronous=True, limits=Limits() if cached else Limits(mask_cache_bytes=0)
        )
        for special in (True, False)
        for cached in (True, False)
    }
    yield made
    for manager in made.values():
        manager.close()


def random_options(rng, kind):
    options = {}
    if rng.random() < 0.7:
        options["reasoning"] = Reasoning(opened=rng.random() < 0.6, budget=rng.choice([0, 2, 5]))
    if rng.random() < 0.5:
        options["bad_words"] = ["ink", "a"]
    if rng.random() < 0.6:
        options["max_tokens"] = 75 if kind == "tools" else 26
    return options


@pytest.mark.parametrize(("kind", "backend"), CASES)
@pytest.mark.parametrize("seed", range(3))
def test_every_row_equals_the_reference(managers, kind, backend, seed):
    rng = random.Random(f"{kind} {backend} {seed}")
    special = seed != 0 and (kind, backend) != ("tools", "outlines")  # outlines cannot name a special token
    tokenizer, model = awkward(special), RandomModel(awkward(special))
    (spec, is_valid), options = JUDGES[kind], random_options(rng, kind)
    manager, plain = managers[special, True], managers[special, False]

    def reference(tokens):
        """Its mask after `tokens`, and whether it took them all; it stops at the first that it refuses."""
        matcher = plain.grammar_init(spec, backend=backend, **options).result()
        taken = all(matcher.accept(token) for token in tokens)
        return matcher.bitmask(), taken

    matcher = manager.grammar_init(spec, backend=backend, **options).result()
    for _ in range(10):
        paths, tokens, parents = [matcher.tokens], [], []
        rows = [reference(matcher.tokens)[0]]
        for _ in range(rng.randrange(4)):
            parent = len(paths) - 1 if rng.random() < 0.7 else rng.randrange(len(paths))
            token = model.choose(rows[parent], rng) if rng.random() < 0.8 else rng.choice([-1, 0, 10**6, 97])
            tokens.append(token)
            parents.append(parent - 1)
            paths.append((*paths[parent], token))
            rows.append(reference(paths[-1])[0])
        mask = manager.grammar_bitmask([matcher], [DraftTree(tokens, parents)])
        assert not mask.failed, matcher.error
        assert np.array_equal(mask.numpy(), rows), (options, tokenizer.decode(matcher.tokens))

        draft = rng.choice(paths)[len(matcher.tokens) :]
        assert (matcher.validate(draft) == len(draft)) == reference(matcher.tokens + draft)[1]
        assert matcher.accept(draft[: matcher.validate(draft)])
        for token in matcher.forced_tokens():
            assert allows(matcher.bitmask(), token)
            assert matcher.accept(token)
        if rng.random() < 0.3:
            matcher = matcher.fork()
        if rng.random() < 0.3:
            matcher.rollback(rng.randint(0, min(3, len(matcher.tokens))))

    model.write(matcher, rng, closing=0.8, limit=2000)
    assert matcher.finished, matcher.error
    assert len(matcher.tokens) <= options.get("max_tokens", 3000)
    text = tokenizer.decode(matcher.tokens[:-1])
    if (reasoning := options.get("reasoning")) and (reasoning.opened or text.startswith("<think>")):
        text = text.split("</think>", 1)[1].lstrip("\t\r\n" if kind == "regex" else None)
    assert is_valid(text), text
    assert "bad_words" not in options or not re.search(r"(?<![\w\\])(ink|a)(?![\w\\])", text), text
