"""Positions with equal glimpses allow the same tokens, whatever their schemas and whatever the vocabulary."""

import json
from functools import cache
from random import Random

import pytest

from structout import GrammarError, LimitError, Limits
from structout.meter import Meter
from structout.position import start
from structout.position.glimpse import Glimpses, Prefixes
from structout.position.sight import sight_of
from structout.schema.compile import normalize
from structout.syntax.expr import Json
from tests.support.schemas import KEYS, WORDS, random_schema, random_value

LEAVES = [
    *({"type": kind} for kind in ("string", "integer", "number", "boolean")),
    *({"type": "string", **more} for more in ({"maxLength": 1}, {"minLength": 1}, {"pattern": "^a"})),
    {"type": "integer", "multipleOf": 3},
    True,
]
ALWAYS = [*(char.encode() for char in '{}[],:" \\abcx1230-.e'), b"true", b"false", b"null", "é".encode(), b"  "]
REPEATS = [b'":1,"a"', b'":1,"ab"', b'b":1,"a":', b'"a":1,"a"', b"[1,1]"]


def plain_schema(rng, depth=2):
    """Many of these are alike but for one detail, which a glimpse might miss."""
    roll = rng.random() if depth else 1
    if roll < 0.5:
        properties = {key: plain_schema(rng, depth - 1) for key in rng.sample([*KEYS, "é", ""], rng.randint(0, 3))}
        return {
            "type": "object",
            "properties": {key: False if rng.random() < 0.1 else value for key, value in properties.items()},
            "required": [key for key in properties if rng.random() < 0.4],
            "additionalProperties": rng.choice([False, False, True, *LEAVES[:2]]),
        }
    if roll < 0.75:
        bounds = {"minItems": rng.randint(0, 2), "maxItems": rng.choice([1, 2, 3, 99])}
        return {"type": "array", "items": plain_schema(rng, depth - 1), **bounds}
    return {"enum": rng.sample(WORDS, 2)} if rng.random() < 0.3 else rng.choice(LEAVES)


@cache
def roots():
    found = []
    for seed in range(600):
        rng = Random(seed)
        schema = random_schema(rng, 2) if seed % 3 == 0 else plain_schema(rng)
        try:
            with Meter(Limits(work=20_000)):
                found.append(Json(normalize(schema, ordered=rng.random() < 0.7).root, 2))
        except (GrammarError, LimitError):
            continue
    return found


def fragments(rng, longest, count):
    """Tokens that are cut from JSON texts at any byte."""
    tokens = set()
    while len(tokens) < count:
        layout = {"separators": rng.choice([(",", ":"), (", ", ": ")]), "ensure_ascii": rng.random() < 0.3}
        text = json.dumps(random_value(rng, 2, rng.choice(["object", "array"])), **layout).encode()
        begin = rng.randrange(len(text))
        tokens.add(text[begin : begin + rng.randint(2, longest)])
    return sorted(tokens)


@pytest.mark.parametrize(("longest", "count"), [(2, 60), (3, 25), (4, 150), (7, 40), (12, 150)])
def test_equal_glimpses_allow_equal_tokens(longest, count):
    rng = Random(longest)
    tokens = ALWAYS + fragments(rng, longest, count) + REPEATS * (longest > 4)
    sight, known, shared = sight_of(tokens), {}, 0
    for root in roots():
        glimpses, position, text = Glimpses(), start(root, max(map(len, tokens))), b""
        for _ in range(16):
            blurred = position.blurred()
            allowed = [token for token in tokens if blurred.feed(token)]
            if (glimpse := glimpses.of(blurred, sight)) is not None:
                first_root, first_text, first_allowed = known.setdefault(glimpse, (root, text, allowed))
                assert allowed == first_allowed, (text, first_text)
                shared += first_root is not root
            if isinstance(glimpse, Prefixes):
                assert allowed == [token for token in tokens if any(name.startswith(token) for name in glimpse)], text
            visible = [token for token in allowed if token.strip() and position.feed(token)]
            marks = [token for token in visible if token[-1:] in b'",]}']
            if not visible:
                break
            token = rng.choice(marks if marks and rng.random() < 0.5 else visible)
            position, text = position.feed(token), text + token
    assert shared > 1500


def test_a_token_that_holds_the_next_key_sees_the_key_so_far():
    token = b'":1,"a"'
    root = Json(normalize({"type": "object", "properties": {"ab": {}, "xb": {}}}).root, 0)
    in_a, in_x = (start(root).feed(text) for text in (b'{"a', b'{"x'))
    assert in_x.feed(token) and not in_a.feed(token)
    assert Glimpses().of(in_a, sight_of([token])) != Glimpses().of(in_x, sight_of([token]))
    assert Glimpses().of(in_a, sight_of([b'":1,"'])) == Glimpses().of(in_x, sight_of([b'":1,"']))
