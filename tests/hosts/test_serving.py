"""The parts of the servers' adapters that need no server."""

import ast
import json
import random
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import structout
from structout import Choice, GrammarError, LimitError, Limits, Regex, StructoutError, from_vllm
from structout.hosts.serving.budget import can_finish, check_budget, limited
from structout.hosts.serving.hooks import Host
from structout.hosts.serving.messages import for_client
from structout.hosts.serving.settings import Settings
from structout.kernels import MaskBuffer
from structout.tokenizer.core import for_host
from tests.support.tokenizers import mistral, smollm

PERSON = {"properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["name", "age"]}


def test_settings():
    assert (
        Settings.of({"closed": True}) == Settings.from_environment({"STRUCTOUT_CLOSED": "1"}) == Settings(closed=True)
    )
    given = {limit.name: 7 for limit in fields(Limits)} | {"compile_timeout": 2.5, "key_order": "any"}
    environment = {f"STRUCTOUT_{name.upper()}": str(value) for name, value in given.items()}
    limits = Limits(**{limit.name: 7 for limit in fields(Limits)})
    assert Settings.of(given) == Settings.from_environment(environment)
    assert Settings.of(given) == Settings(key_order="any", compile_timeout=2.5, limits=limits)
    assert (
        str(Settings.of({"depth": 9, "compile_timeout": None}))
        == "closed=false, budget=false, compile_timeout=none, depth=9"
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"close": True}, "no setting 'close'"),
        ({"budget": 40}, "'budget' cannot be 40.*boolean"),
        ({"depth": True}, "'depth' cannot be True.*integer"),
        ({"work": -1}, "'work' cannot be -1.*equal to 0"),
        ({"compile_timeout": 0}, "greater than 0"),
        ({"key_order": "sorted"}, "'auto', 'schema' or 'any'"),
        (True, "an object"),
    ],
)
def test_a_wrong_setting_is_named(given, cause):
    with pytest.raises(StructoutError, match=cause):
        Settings.of(given)


def refusal(**fields):
    with pytest.raises(GrammarError) as raised:
        structout.compile(from_vllm(fields))
    return for_client(raised.value, fields.get("json"))


@pytest.mark.parametrize(
    ("schema", "ending"),
    [
        ("[a-z]+", "a plain string must be JSON text"),
        ({"pattern": r"(a)\1"}, "(at /pattern)"),
        ({"$ref": "https://example.com/a"}, "is never fetched; copy it into $defs (at /$ref)"),
        ({"regex": "a"}, "is not part of a JSON Schema"),
        ({"json": {}, "schema": {}}, "are set"),
        ({"type": "structural_tag"}, "not a schema"),
        ({"properties": {"a; b=True": {"minimum": "c. D(...)"}}}, "(at /properties/a; b=True/minimum)"),
    ],
)
def test_a_client_is_not_told_to_write_python(schema, ending):
    message = refusal(json=schema)
    assert message.endswith(ending)
    assert not re.search(r"strict=|registry|[a-z]\(", message)


def test_a_message_can_be_sent_whatever_it_quotes():
    assert for_client(GrammarError("bad", "/\ud800")) == r"bad (at /\ud800)"


def test_a_refusal_points_into_the_clients_tool():
    bad = {"pattern": r"(a)\1"}
    arguments = {"type": "object", "properties": {"schema": bad}}
    call = {"properties": {"name": {"enum": ["echo"]}, "parameters": arguments}, "required": ["name", "parameters"]}

    def in_a_tag(begin, schema):
        tag = {"begin": begin, "content": {"type": "json_schema", "json_schema": schema}, "end": "."}
        return refusal(structural_tag={"type": "structural_tag", "format": {"type": "or", "elements": [tag]}})

    with pytest.raises(GrammarError) as raised:
        structout.compile(structout.Tools([{"name": "echo", "parameters": arguments}]))
    for message in (
        for_client(raised.value),
        in_a_tag("<function=echo>", arguments),
        in_a_tag('<call tool="echo"><argument key="schema">', bad),
        refusal(json=json.dumps({"type": "array", "items": {"type": "object", "anyOf": [call]}})),
    ):
        assert re.fullmatch(r'tool "echo".* \(at /parameters/properties/schema/pattern\)', message)
    assert in_a_tag("<a>", bad).endswith("(at /format/elements/0/content/json_schema/pattern)")


class Example:
    declared: int

    def __init__(self):
        self.assigned = 1

    def method(self, first, second):
        pass


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ("gone", "Example.gone is missing"),
        ("a|b", "is missing"),
        ("method(self,second)", r"takes \(self, first, second\)"),
    ],
)
def test_a_hook_that_differs_is_named(monkeypatch, members, cause):
    monkeypatch.setattr(json, "Example", Example, raising=False)
    host = Host("NumPy", ("1.2",))
    host.check({"json:Example": "declared assigned gone|method method(self,first)"})
    with pytest.raises(StructoutError, match=f"{cause}.*; install numpy==1.2.*"):
        host.check({"json:Example": members})


@pytest.mark.parametrize("host", ["vllm", "sglang"])
def test_each_private_name_of_a_server_is_in_its_table(host):
    """A name is the server's if the adapter reads it and does not define it."""
    folder = Path(structout.hosts.__file__).with_name(host)
    nodes = [node for file in folder.glob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)} | {"_replace"}
    ours |= {one.attr for one in attributes if isinstance(one.ctx, ast.Store) and ast.unparse(one.value) == "self"}
    theirs = {node.attr for node in attributes} - ours
    assert len(theirs) > 2
    assert theirs <= set(re.findall(r"\w+", (folder / "hooks.py").read_text()))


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
