"""The parts of the servers' adapters that need no server."""

import random

import numpy as np
import pytest
from structout.hosts.vllm.rows import MaskBuffer

import structout
from structout import Choice, LimitError, Regex, StructoutError
from structout.hosts.budget import can_finish, check_budget, limited
from structout.hosts.serving import Settings
from structout.tokenizer.core import for_host
from tests.support.tokenizers import mistral, smollm

PERSON = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name", "age"]}


def test_settings():
    assert (
        Settings.of({"closed": True}) == Settings.from_environment({"STRUCTOUT_CLOSED": "1"}) == Settings(closed=True)
    )
    for given, cause in ({"close": True}, "no setting 'close'"), ({"budget": 40}, "true or false"), (True, "an object"):
        with pytest.raises(StructoutError, match=cause):
            Settings.of(given)


def test_a_hosts_tokenizer_has_its_stop_tokens_and_no_opening_space():
    theirs = for_host(mistral(), [2, 9, 1 << 20])
    assert (theirs.stop_tokens, theirs.pieces) == ({2, 9}, mistral().pieces)
    [spaced] = mistral().encode("yes")
    assert [structout.compile(Choice(["yes"]), one).matcher().accept(spaced) for one in (mistral(), theirs)] == [1, 0]
    assert structout.compile(Choice([" yes"]), theirs).matcher().accept(spaced)
    assert for_host(smollm(), []) is smollm()


@pytest.mark.parametrize("seed", range(20))
def test_an_answer_can_be_led_to_its_end_from_the_token_before_it_overran(seed):
    rng, grammar = random.Random(seed), structout.compile(PERSON | {"type": "object"}, smollm())
    matcher, left = grammar.matcher(), rng.randint(10, 30)
    while can_finish(matcher, [token := rng.choice(matcher.allowed_tokens())], left - 1) and not matcher.can_stop:
        assert matcher.accept(token)
        left -= 1
    matcher = limited(matcher, left)
    while not matcher.can_stop:
        assert matcher.accept(rng.choice(matcher.allowed_tokens()))
        left -= 1
    assert left >= 0
    assert grammar.matches(smollm().decode(matcher.tokens))


def test_the_size_needed_has_no_stop_token():
    matcher = structout.compile(Regex(r"\d{4}"), smollm()).matcher()
    check_budget(matcher, 4, None, 0)
    for arguments, cause in [
        ((3, 9, 0), "needs 4 tokens, and max_tokens allows 3"),
        ((9, 3, 0), "needs 4 tokens, and the context has room for 3"),
        ((5, 9, 2), "reasoning, needs 6 tokens"),
    ]:
        with pytest.raises(LimitError, match=cause):
            check_budget(matcher, *arguments)


def test_the_buffer_holds_each_steps_masks():
    rng, buffer = random.Random(0), MaskBuffer()
    limits = structout.Limits(mask_cache_bytes=1 << 16)  # so that the table is replaced now and then
    with structout.StructuredOutputManager(smollm(), limits=limits, synchronous=True) as manager:
        matchers = [
            None,
            *(manager.grammar_init(Regex(f"[a-{last}]+")).result() for last in "bcdefghijklmnopqrstuvwxyz"),
        ]
        for step in range(60):
            mask = manager.grammar_bitmask(rng.choices(matchers[: 3 if step % 8 else None], k=rng.randint(1, 2 + step)))
            assert np.array_equal(buffer.fill(mask), mask.numpy())
            buffer.edit(rng.randrange(len(mask)), 1)[:] = 7
        assert manager.stats()["mask_cache_evictions"]
