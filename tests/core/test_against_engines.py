"""The core's masks against those of a bare engine, which shares with it only the reading of the spec."""

import random
from functools import cache

import pytest

from structout import Ebnf, GrammarError, JsonSchema, Regex, StructuredOutputManager, Tools
from structout.tokenizer import byte_tokenizer
from tests.support import tokenizers
from tests.support.awkward import awkward
from tests.support.clock import ticking
from tests.support.engines import allowed, awkward_tokenizer, compiled, forbids_repeats
from tests.support.models import RandomModel
from tests.support.schemas import KEYS, WORDS, random_schema

ENGINES = ["llguidance", "xgrammar"]
LEAVES = [
    *({"type": kind} for kind in ("string", "integer", "number", "boolean")),
    *({"type": "string", **more} for more in ({"maxLength": 1}, {"minLength": 2}, {"minLength": 3, "maxLength": 25})),
    *({"type": "string", "pattern": pattern} for pattern in ("^a", "^[^b]{2,9}$", "é$")),
    {"type": "string", "format": "date"},
    {"type": "integer", "minimum": -5, "maximum": 120},
    {"enum": [1, 10, 1.5, "a", None]},
]
ATOMS = ["a", "b", "ab", "é", "[a-c]", "[^a]", r"\d", " ", '"', ".", "[é日😀]", r"\n", "[a-z ]"]
TERMINALS = ['"a"', '"b"', '"ab"', '""', '"["', '"]"', '"é"', "[a-c]", '"a"+', '" "*', "[0-9]{1,2}", '[^a"]']
COUNTS = ["", "", "", "?", "*", "+", "{2}", "{0,3}", "{2,5}", "{3,}"]
model_of = cache(RandomModel)


def closed_schema(rng, depth=2):
    """Many of these are alike but for one detail, which the masks that they share must not miss."""
    roll = rng.random() if depth else 1
    if roll < 0.5:
        properties = {key: closed_schema(rng, depth - 1) for key in rng.sample([*KEYS, "é", ""], rng.randint(0, 3))}
        required = [key for key in properties if rng.random() < 0.4]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    if roll < 0.75:
        bounds = {"minItems": rng.randint(0, 2), "maxItems": rng.choice([2, 3, 99])}
        return {"type": "array", "items": closed_schema(rng, depth - 1), **bounds}
    return {"enum": rng.sample(WORDS, 2)} if rng.random() < 0.3 else rng.choice(LEAVES)


def random_text(rng, atoms, glue, depth=2):
    """A regex or the body of a rule."""
    if not depth or rng.random() < 0.25:
        return rng.choice(atoms)
    parts = [f"({random_text(rng, atoms, glue, depth - 1)}){rng.choice(COUNTS)}" for _ in range(rng.randint(1, 3))]
    return rng.choice([glue, glue, "|"]).join(parts)


def recursive_grammar(rng):
    """With left recursion, nullable rules, ambiguity and counted loops."""
    atoms = [*rng.sample(TERMINALS, 4), "root", "x", "x"]
    first = rng.choice(["root", "x", '"[" root "]"', "root root"])
    return Ebnf(
        f"root ::= {rng.choice(TERMINALS)} | {first} {rng.choice(atoms)} | {random_text(rng, atoms, ' ', 1)}\n"
        f"x ::= {rng.choice(TERMINALS)} | {random_text(rng, atoms, ' ')}"
    )


SPECS = {
    "closed schemas": lambda rng: JsonSchema(
        closed_schema(rng), key_order="schema", max_whitespace=rng.choice([0, 2, 64])
    ),
    "any schemas": lambda rng: JsonSchema(random_schema(rng), key_order="schema"),
    "keys in other orders": lambda rng: JsonSchema(random_schema(rng), key_order=rng.choice(["auto", "any"])),
    "regexes": lambda rng: Regex(random_text(rng, ATOMS, "")),
    "recursive grammars": recursive_grammar,
}
FEWEST_EQUAL = {"any schemas": 10, "keys in other orders": 5}
"""Engines get a wider grammar for most of these."""
MOST_AMBIGUOUS = {"llguidance": (19, 28, 46, 58), "xgrammar": (0, 44, 57)}
"""The seeds of grammars that read a long token in too many ways for the limit on work. They are compared over bytes."""


def compare(manager, spec, engine, tokenizer, rng, steps, **options):
    """Walk once. The result says whether the masks had to be equal; otherwise ours are among the engine's."""
    root, program = compiled(engine, spec, tokenizer)
    must_be_equal = program.exact and not forbids_repeats(root)
    matcher, cursor = manager.grammar_init(spec, **options).result(), program.cursor()
    for _ in range(steps):
        ours, theirs = set(matcher.allowed_tokens()), allowed(cursor, tokenizer)
        theirs |= tokenizer.stop_tokens if cursor.can_end() else set()
        place = spec, b"".join(tokenizer.pieces[token] for token in matcher.tokens)
        assert matcher.error is None, place
        assert not [tokenizer.pieces[token] for token in ours - theirs][:8], place
        assert not (must_be_equal and [tokenizer.pieces[token] for token in theirs - ours][:8]), place
        token = model_of(tokenizer).choose(matcher.bitmask(), rng, reluctant=True)
        assert matcher.accept(token), place
        if matcher.finished:
            break
        assert cursor.advance([token]) == 1, place
    return must_be_equal


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", SPECS)
def test_random_specs(kind, engine):
    """One manager serves them all, so a mask that is wrongly shared between two grammars shows too."""
    tokenizer, equal = awkward() if engine == "llguidance" else awkward_tokenizer(), 0
    steps = 6 if kind == "recursive grammars" else 20
    with ticking(0), StructuredOutputManager(tokenizer, synchronous=True) as manager:
        for seed in range(100 if kind == "any schemas" else 60):
            rng = random.Random(f"{engine} {seed}")
            spec = SPECS[kind](rng)
            if kind == "recursive grammars" and seed in MOST_AMBIGUOUS[engine]:
                with StructuredOutputManager(byte_tokenizer(), synchronous=True) as over_bytes:
                    equal += compare(over_bytes, spec, engine, byte_tokenizer(), rng, steps)
                continue
            # A walk with a budget is another walk, and its masks are the same while the budget is ample.
            options = {"max_tokens": 10**6} if seed % 3 == 0 else {}
            try:
                equal += compare(manager, spec, engine, tokenizer, rng, steps, **options)
            except GrammarError:  # The spec has no value, or the engine does not take it.
                continue
        stats = manager.stats()
    assert equal >= FEWEST_EQUAL.get(kind, 45)
    assert stats["masks_from_core"] > stats["masks_from_engine"] == 0


@pytest.mark.parametrize("call_format", ["hermes", "llama", "mistral"])
def test_tool_calls(call_format):
    rng = random.Random(call_format)
    parameters = {"type": "object", "properties": {"a": LEAVES[0]}, "additionalProperties": False}
    spec = Tools(
        [{"name": name, "parameters": parameters} for name in ("a", "ab")], choice="required", format=call_format
    )
    with StructuredOutputManager(awkward(), synchronous=True) as manager:
        assert compare(manager, spec, "xgrammar", awkward(), rng, steps=60)


def test_a_real_vocabulary():
    tokenizer, rng = tokenizers.smollm(), random.Random(0)
    with StructuredOutputManager(tokenizer, synchronous=True) as manager:
        for leaf in LEAVES:
            assert compare(manager, JsonSchema({"type": "array", "items": leaf}), "llguidance", tokenizer, rng, 8)
        assert manager.stats()["masks_from_engine"] == 0
