"""`constrain_logits`: a JSON value ends where the model ends it."""

import pickle
import random

import numpy as np
import pytest
import torch

import structout
from structout import JsonSchema, Reasoning, Regex, StructuredOutputManager, apply_bitmask, constrain_logits
from structout.kernels import lend_scores
from structout.matcher import masks_of
from tests.support.models import RandomModel
from tests.support.tokenizers import smollm

STOP = "</s>"
PIECES = [
    *(chr(code) for code in range(32, 127)),
    *["\n", '",', '"}', '"],', '"]', '"]}', ')",', ')"', '"The', " Riverside", "é", ' ["', " [],", " []", ",\n", STOP],
]
TOKENIZER = structout.Tokenizer([piece.encode() for piece in PIECES], stop_tokens=[PIECES.index(STOP)])
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def record(**properties):
    return JsonSchema({"type": "object", "properties": properties, "required": list(properties)}, closed=True)


def after(spec, text, **options):
    matcher = structout.compile(spec, TOKENIZER).matcher(**options)
    assert matcher.accept([PIECES.index(char) for char in text])
    return matcher


def wishes(scores):
    logits = torch.full((1, len(PIECES)), -20.0)
    for piece, score in scores.items():
        logits[0, PIECES.index(piece)] = score
    return logits


def raised(matcher, scores):
    """The logits in which `constrain_logits` differs from `apply_bitmask`."""
    mask, ours, plain = masks_of([matcher]), wishes(scores), wishes(scores)
    constrain_logits(ours, mask)
    apply_bitmask(plain, mask)
    return {PIECES[token]: ours[0, token].item() for token in torch.nonzero(ours[0] != plain[0]).flatten().tolist()}


@pytest.mark.parametrize(
    ("spec", "text", "scores", "expected"),
    [
        (record(a=INTEGER), '{"a":5', {",": 3, "0": 2, "\n": 1}, {"\n": 3}),
        (record(a=INTEGER), '{"a":5', {STOP: 3, "0": 2, "}": 1}, {"}": 3}),
        (record(a=INTEGER, b=INTEGER), '{"a":5', {"}": 3, "0": 2, ",": 1}, {",": 3}),
        (record(a={"type": "number", "maximum": 100}), '{"a":25', {",": 3, ".": 2, "}": 1}, {"}": 3}),
        (INTEGER, "5", {",": 3, "0": 2, STOP: 1}, {STOP: 3}),
        (record(a=TEXT), '{"a":"x', {'",': 3, " Riverside": 2, '"': 1}, {'"': 3}),
        (record(a=TEXT), '{"a":"x', {'",': 3, " Riverside": 2, '"}': 1, '"': 0}, {'"}': 3}),
        (record(a=TEXT), '{"a":"(x', {')",': 3, "y": 2, ")": 1, ')"': 0}, {")": 3}),
        (record(a={**TEXT, "maxLength": 40}), '{"a":"x', {'",': 3, "y": 2, '"': 1}, {'"': 3}),
        (record(a={"enum": ["x", "xy"]}), '{"a":"x', {'",': 3, "y": 2, '"': 1}, {'"': 3}),
        (record(a={"type": "array", "items": TEXT}), '{"a":["x', {'"],': 3, '",': 2, '"]': 1}, {'"]': 3}),
        (record(a={"type": "array", "items": TEXT}), '{"a":', {" [],": 3, ' ["': 2, " []": 1}, {" []": 3}),
        (set[str], '["x","y', {'"}': 3, "z": 2, '"]': 1}, {'"]': 3}),
        (set[int], "[1,2", {"}": 3, "0": 2, "]": 1}, {"]": 3}),
        (dict[str, int], '{"k":1,"l":2', {"]": 3, "0": 2, "}": 1}, {"}": 3}),
    ],
)
def test_a_refused_ending_lends_its_score_to_the_likeliest_allowed_one(spec, text, scores, expected):
    assert raised(after(spec, text), scores) == expected


@pytest.mark.parametrize(
    ("spec", "text", "scores"),
    [
        (record(a=TEXT), '{"a":"x', {'"The': 3, "y": 2, '"': 1}),
        (record(a={**TEXT, "pattern": "^[A-Za-z ]+$"}), '{"a":"Jos', {"é": 3, "e": 2, '"': 1}),
        (record(a={**TEXT, "minLength": 5}), '{"a":"(x', {')",': 3, '",': 3, "y": 2, ")": 1}),
        (record(a=TEXT), '{"a":"x', {STOP: 3, "y": 2, '"': 1}),
        (record(a=TEXT), '{"a":"x\\', {'",': 3, '"': 1}),
        (record(a=TEXT), '{"a', {'",': 3, '"': 1}),
        (record(a={"type": "number"}), '{"a":5.', {",": 3, "0": 2}),
        (record(a=TEXT), '{"a":"x', {'",': 1, '"': 2}),
        (Regex(r"\d+\n?"), "5", {",": 3, "0": 2, "\n": 1, STOP: 1}),
        (Regex(r'"[a-z]+"'), '"x', {'",': 3, "y": 2, '"': 1}),
    ],
)
def test_other_refused_tokens_are_only_masked(spec, text, scores):
    assert raised(after(spec, text), scores) == {}


def test_requests_with_one_mask_and_other_stop_tokens_have_their_own_endings():
    spec, scores = record(a=INTEGER), {"z": 3, "0": 2, "}": 1}
    assert raised(after(spec, '{"a":5'), scores) == {}
    assert raised(after(spec, '{"a":5', stop_tokens=[PIECES.index("z")]), scores) == {"}": 3}


def test_a_thought_has_no_values():
    matcher = after(record(a=INTEGER), "5", reasoning=Reasoning(opened=True))
    assert raised(matcher, {STOP: 3, "0": 2, ",": 1}) == {}


def test_a_token_that_the_host_or_a_bad_word_has_barred_is_not_raised():
    assert raised(after(INTEGER, "5"), {",": 3, STOP: -np.inf}) == {}
    assert raised(after(record(a=TEXT), '{"a":"x', bad_words=["x"]), {'",': 3, '"': 1}) == {}


def test_a_plain_bitmask_is_only_applied():
    matcher, ours, plain = after(INTEGER, "5"), wishes({",": 3}), wishes({",": 3})
    constrain_logits(ours, matcher.bitmask())
    apply_bitmask(plain, matcher.bitmask())
    assert torch.equal(ours, plain)


def test_rows_drafts_pickles_and_a_hosts_own_kernel():
    number, text = after(INTEGER, ""), after(record(a=TEXT), '{"a":"x')
    with StructuredOutputManager(TOKENIZER, synchronous=True) as manager:
        mask = manager.grammar_bitmask([number, None, text], [[PIECES.index("5")], [], []])
    scores = wishes({",": 3, '",': 4, '"': 1, STOP: 0}).repeat(5, 1)
    expected = scores.clone()
    apply_bitmask(expected, mask, [4, 0, 1, 2])
    expected[0, PIECES.index(STOP)], expected[2, PIECES.index('"')] = 3, 4
    for form in (pickle.loads(pickle.dumps(mask)), mask):
        logits = scores.clone()
        constrain_logits(logits, form, [4, 0, 1, 2])
        assert torch.equal(logits, expected)
    lend_scores(scores, mask.endings(), [4, 0, 1, 2])
    apply_bitmask(scores, mask.numpy(), [4, 0, 1, 2])
    assert torch.equal(scores, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_along_a_walk_the_kernels_agree_and_an_allowed_favourite_stays_first(dtype):
    tokenizer, rng = smollm(), random.Random(0)
    spec = record(a=TEXT, b={"type": "array", "items": INTEGER, "minItems": 2}, c=TEXT)
    matcher, model, changed = structout.compile(spec, tokenizer).matcher(max_tokens=50), RandomModel(tokenizer), 0
    while not matcher.finished:
        scores = torch.randn(1, tokenizer.vocab_size, generator=torch.Generator().manual_seed(rng.randrange(99)))
        scores, mask = scores.to(dtype), masks_of([matcher])
        ours, plain, in_torch = scores.clone(), scores.clone(), scores.clone().requires_grad_() * 1
        constrain_logits(ours, mask)
        constrain_logits(in_torch, mask)  # Autograd sends it through torch's own operations.
        apply_bitmask(plain, mask)
        assert torch.equal(ours, in_torch)
        assert torch.equal(ours.isinf(), plain.isinf())
        assert (ours >= plain).all() and ours.max() <= scores.max()
        changed += not torch.equal(ours, plain)
        assert matcher.accept(model.choose(matcher.bitmask(), rng))
    assert changed > 2
