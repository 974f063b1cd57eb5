"""`max_tokens` holds on vocabularies whose tokens are worth many bytes in one place and nothing in the next."""

import random
import re

import pytest

from structout import Ebnf, JsonSchema, LimitError, Reasoning, StructuredOutputManager, Tokenizer
from tests.support.validation import why_invalid

TEXT = {"type": "string"}
CUTS = [
    '","',
    '","","',
    '":"',
    '":0,"',
    '":0,"a":0,"',
    '["',
    '"]',
    '{"',
    '":0}',
    ",0,1",
    "1,2,3,",
    '"a","b"',
    "]]",
    "))",
]
CUTS += ["aaaaaa", 'a"', '",', "</think>", "k>[", "</th", '","a","', '"],["', '":"","']


def vocabulary(words):
    pieces = [*(bytes([byte]) for byte in range(256)), *map(str.encode, words), b"<end>"]
    return Tokenizer(pieces, special_tokens=[len(pieces) - 1], stop_tokens=[len(pieces) - 1])


def unique(items, count):
    return {"type": "array", "items": items, "uniqueItems": True, "minItems": count}


def waster(tokens, pieces, rng):
    """Stays inside a value, a byte at a time."""
    idle = [token for token in tokens if token < 256 and pieces[token] not in b'",]}):']
    return rng.choice(idle or tokens)


def spoiler(tokens, pieces, rng):
    """Uses up the short values, which a cheap ending would have written."""
    short = [token for token in tokens if token < 256 and pieces[token] in b'",:0123ab !']
    return rng.choice(short or tokens)


def glutton(tokens, pieces, rng):
    """Takes the tokens that cross borders, and opens what it can."""
    long = [token for token in tokens if 256 <= token < len(pieces) - 1 or pieces[token] in b"[{("]
    return rng.choice(long if long and rng.random() < 0.7 else tokens)


MODELS = [waster, spoiler, glutton]


def holds_a_word(text, options):
    return any(re.search(rf'[ ",:[]{word}[] ",:}}]', text) for word in options.get("bad_words", ()))


def answer(manager, tokenizer, spec, model, rng, spare=0, max_tokens=None, **options):
    """The answer, which has ended within the budget. That is by default `spare` more than the least that is granted."""
    if max_tokens is None:
        refusal = manager.grammar_init(spec, max_tokens=0, **options).exception()
        assert isinstance(refusal, LimitError), refusal
        max_tokens = refusal.needed + spare
    matcher, pieces = manager.grammar_init(spec, max_tokens=max_tokens, **options).result(), tokenizer.pieces
    (stop,) = tokenizer.stop_tokens
    for _ in range(max_tokens):
        tokens = [token for token in matcher.allowed_tokens() if token != stop] or [stop]
        if matcher.finished or not matcher.accept(model(tokens, pieces, rng)):
            break
    text = b"".join(pieces[token] for token in matcher.tokens)
    assert matcher.finished, (spec, options, max_tokens, pieces[256:], text, matcher.error)
    if "reasoning" in options:  # A thought may be any bytes, and the answer must be UTF-8.
        thought, _, text = text.partition(b"</think>")
        assert not holds_a_word(thought.decode(errors="replace"), options), thought
    text = text.removesuffix(b"<end>").decode()
    assert not holds_a_word(text, options), text
    return text


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("budget", [{"max_tokens": 190}, {"spare": 0}, {"spare": 150}], ids=str)
def test_ninety_unique_strings(model, budget):
    schema, tokenizer = unique(TEXT, 90), vocabulary(['","', '","","'])
    with StructuredOutputManager(tokenizer, synchronous=True) as manager:
        assert why_invalid(schema, answer(manager, tokenizer, schema, model, random.Random(0), **budget)) is None


SCHEMAS = {
    "unique strings": lambda count: unique(TEXT, count),
    "unique integers": lambda count: unique({"type": "integer"}, count),
    "unique lists": lambda count: unique({"type": "array", "items": TEXT}, count // 2),
    "many keys": lambda count: {"type": "object", "minProperties": count},
    "many keys of strings": lambda count: {"type": "object", "additionalProperties": TEXT, "minProperties": count},
    "long strings": lambda count: {"type": "array", "items": {**TEXT, "minLength": count}, "minItems": 3},
}
OPTIONS = {
    "alone": {},
    "reasoning": {"reasoning": Reasoning(opened=True)},
    "bad words": {"bad_words": ["a", "1"]},
    "both": {"reasoning": Reasoning(opened=True, budget=3), "bad_words": ["b", "2"]},
}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", SCHEMAS)
def test_random_vocabularies(name, options):
    for seed in range(6):
        rng = random.Random(f"{name} {options} {seed}")
        tokenizer, schema = vocabulary(rng.sample(CUTS, rng.randint(1, 9))), SCHEMAS[name](rng.choice([3, 6, 14]))
        spec, spare = JsonSchema(schema, max_whitespace=rng.choice([0, 2])), rng.choice([0, 1, 5, 20])
        with StructuredOutputManager(tokenizer, synchronous=True) as manager:
            text = answer(manager, tokenizer, spec, MODELS[seed % 3], rng, spare, **OPTIONS[options])
        assert why_invalid(schema, text) is None, text


@pytest.mark.parametrize("model", MODELS)
def test_a_recursive_grammar(model):
    spec = Ebnf('root ::= "(" root ")" | "[" root "," root "]" | root "a" | "aaaaaa"')
    for seed in range(4):
        rng = random.Random(seed)
        tokenizer = vocabulary(rng.sample(["]]", "))", "aaaaaa", "a,a", ")]", "(((", "aa)"], 4))
        with StructuredOutputManager(tokenizer, synchronous=True) as manager:
            text = answer(manager, tokenizer, spec, model, rng, spare=7 * seed).replace("aaaaaa", "x")
        while (shorter := re.sub(r"\(x\)|\[x,x\]|x[xa]", "x", text)) != text:
            text = shorter
        assert text == "x"
