"""Tools with awkward schemas, and a random model that calls them."""

import json
import random
from functools import cache
from typing import NamedTuple

import numpy as np

import structout
from structout.tokenizer import Tokenizer
from structout.tools.formats.table import FORMATS
from tests.support.validation import why_invalid


def record(required=True, closed=True, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties) if required else []}
    return schema | {"additionalProperties": False} if closed else schema


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PLAIN = {
    "side": record(side={"type": "string", "enum": ["front", "back"]}, on={"type": "boolean"}),
    "write": record(text=STRING, size={"type": "integer", "minimum": 2, "maximum": 40}),
    "code": record(short=STRING | {"minLength": 2, "maxLength": 4}, word=STRING | {"pattern": "^[a-c\\n ]+x$"}),
    "nested": record(
        tags={"type": "array", "items": STRING, "maxItems": 3},
        point=record(x={"type": "number"}, label=STRING | {"minLength": 1}),
    ),
    "maybe": record(required=False, a=INTEGER, ab=STRING, b={"type": "boolean"}),
    "nothing": record(),
}
"""Each argument has one declared type, so that every server's parser can read it."""
AWKWARD = {
    "unions": record(
        count={"type": ["integer", "string"], "minimum": 10},
        name={"type": ["string", "null"], "minLength": 4},
        many={"anyOf": [STRING, {"type": "array", "items": INTEGER, "minItems": 1}]},
        pick={"enum": ["1", 2, "true", False, "a'b\"c\\"]},
    ),
    "open": {"type": "object", "properties": {"a": INTEGER}, "additionalProperties": {"type": "boolean"}},
    "counted": {"type": "object", "propertyNames": {"enum": ["a", "b", "ab"]}, "minProperties": 2},
    "sets": record(
        words={"type": "array", "items": {"enum": ["a", "ab", "b"]}, "uniqueItems": True, "minItems": 2},
        digits={"type": "array", "items": INTEGER | {"minimum": 0, "maximum": 11}, "uniqueItems": True},
        texts={"type": "array", "items": STRING | {"maxLength": 1}, "uniqueItems": True, "minItems": 2},
    ),
    "tree": record(required=False, value=INTEGER, left={"$ref": "#"}, rest={"type": "array", "items": {"$ref": "#"}}),
    "either": {"anyOf": [record(a=STRING | {"minLength": 1}), record(a=INTEGER | {"minimum": 7}, b=STRING)]},
    "tagged": {
        "oneOf": [
            record(value=STRING | {"pattern": "^(1|10|true|null)$"}, kind={"enum": ["a", "ab"]}),
            record(value={"type": ["integer", "null"], "minimum": 7}, kind={"const": "b"}),
        ]
    },
    "pair": record(
        pair={"type": "array", "prefixItems": [STRING, INTEGER], "items": False, "minItems": 2},
        some={"type": "array", "items": INTEGER, "contains": {"const": 3}},
    ),
    "anything": {},
}
_WORDS = [
    *(
        "null",
        "None",
        "true",
        "True",
        "false",
        "front",
        "back",
        "ab",
        "10",
        "1,1",
        "1,2",
        "2,1,",
        "a,a",
        "a:1,a:",
        "\n\n",
    ),
    *(
        "</",
        '">',
        '":',
        '",',
        "',",
        "')",
        "':",
        ">\n",
        "a>",
        "ab>",
        'a"',
        "[]",
        "{}",
        "]]>",
        "é",
        "\\n",
        "\\u00e9",
        "item",
    ),
]


def tools_of(schemas, **fields):
    return [{"type": "function", "function": {"name": n, "parameters": s, **fields}} for n, s in schemas.items()]


@cache
def tokenizer_for(format, markers="added"):
    """The bytes, some words that cross from one part of a call to the next, and markers: added, special or none."""
    names = [] if markers == "none" else list(FORMATS[format].markers)
    pieces = [*(bytes([byte]) for byte in range(256)), b"<eos>", *map(str.encode, _WORDS + names)]
    specials = range(len(pieces) - len(names), len(pieces)) if markers == "special" else ()
    return Tokenizer(pieces, special_tokens=specials, stop_tokens=[256])


def allowed(matcher):
    return np.flatnonzero(np.unpackbits(matcher.bitmask().view(np.uint8), bitorder="little"))


def walk(grammar, seed, slack=60):
    """The text of a model that likes punctuation and words, and that a budget brings to its end."""
    rng, tokenizer = random.Random(seed), grammar.tokenizer
    weights = [1 if token >= 0x80 else 4 if chr(token).isalnum() else 12 for token in range(256)]
    weights = np.array(weights + [60] * (tokenizer.vocab_size - 256), dtype=float)
    weights[[*range(9), 11, 12, *range(14, 32)]] = 0.3
    weights[[9, 10, 13, 32]] = 5
    budget = rng.randrange(3 * slack) + 12 * slack
    matcher, tokens = grammar.matcher(max_tokens=budget), []
    while not matcher.finished:
        options = allowed(matcher)
        tokens += rng.choices(options.tolist(), weights[options].tolist())
        assert matcher.accept(tokens[-1:]), (matcher.error, tokenizer.decode(tokens))
    assert len(tokens) <= budget
    return tokenizer.decode(tokens[:-1])


def streamed(tools, pieces):
    """The calls and the content that a client puts together from the deltas."""
    parser, calls, content = tools.stream(), [], ""
    for delta in [delta for piece in pieces for delta in parser.feed(piece)] + parser.finish():
        content += delta.get("content", "")
        for part in delta.get("tool_calls", ()):
            if part["index"] == len(calls):
                assert part["id"] and part["type"] == "function"
                calls.append([part["function"]["name"], ""])
            calls[part["index"]][1] += part["function"]["arguments"]
    return [(name, json.loads(text, object_pairs_hook=_without_repeats)) for name, text in calls], content


def _without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs), pairs
    return dict(pairs)


class Parsers(NamedTuple):
    vllm: str
    sglang: str


SERVERS_PARSERS = {
    "qwen_3_coder": Parsers("qwen3_coder", "qwen3_coder"),
    "mimo": Parsers("mimo", "mimo"),
    "glm_4_7": Parsers("glm47", "glm47"),
    "minimax": Parsers("minimax_m2", "minimax-m2"),
    "minimax_m3": Parsers("minimax_m3", "minimax-m3"),
    "deepseek_v3_2": Parsers("deepseek_v32", "deepseekv32"),
    "deepseek_v4": Parsers("deepseek_v4", "deepseekv4"),
    "deepseek_v4_1": Parsers("deepseek_v41", "deepseekv41"),
    "kimi_k3": Parsers("kimi_k3", "kimi_k3"),
    "gemma_4": Parsers("gemma4", "gemma4"),
}
"""The formats for which servers send a tag, and whose arguments are not JSON: a parser must work out each value."""


def check_parser(format, parse, walks=150):
    """`parse` gives each call's name and its arguments as JSON. It must find the one call of each walk, valid."""
    from xgrammar import get_model_structural_tag

    tools, faults = tools_of(PLAIN, strict=True), []
    tag = get_model_structural_tag(format, tools, tool_choice="required", reasoning=False, parallel_tool_calls=False)
    grammar = structout.compile(structout.StructuralTag(tag), tokenizer_for(format))
    for text in (walk(grammar, seed) for seed in range(walks)):
        if len(calls := parse(text)) != 1:
            faults.append(("not one call", calls, text))
        faults += [(why, value, text) for name, value in calls if (why := why_invalid(PLAIN[name], value))]
    assert not faults, f"{len(faults)} faults, such as {min(faults, key=lambda fault: len(fault[2]))}"
