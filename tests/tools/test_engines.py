"""Tool calls and tags from end to end: on the engines, and with real vocabularies."""

import random

import jsonschema
import numpy as np
import pytest

import structout
from structout.tools.formats.table import FORMATS
from tests.support.layouts import tokens_of, vocabulary
from tests.support.tokenizers import llama3, mistral, smollm
from tests.support.tool_calls import TOOLS, WEATHER, marked, written

GOOD = [("weather", {"city": "Zürich", "days": 2}), ("ping", {})]
DISTINCT_FORMATS = ["hermes", "llama", "mistral", "mistral_v11", "deepseek_r1", "deepseek_v3_1", "kimi", "harmony"]
pytestmark = pytest.mark.parametrize("backend", ["llguidance", "xgrammar"])


def allowed(matcher):
    return np.flatnonzero(np.unpackbits(matcher.bitmask().view(np.uint8), bitorder="little")).tolist()


def masks_allow(grammar, tokens):
    matcher = grammar.matcher()
    return all(matcher.bitmask()[token // 32] >> token % 32 & 1 and matcher.accept([token]) for token in tokens) and (
        matcher.can_stop
    )


@pytest.mark.parametrize("format", DISTINCT_FORMATS)
@pytest.mark.parametrize("special", [False, True])
def test_a_model_that_strays_from_good_calls_still_writes_good_calls(backend, format, special):
    tokenizer = vocabulary(*FORMATS[format].markers) if special else vocabulary()
    tools = structout.Tools(TOOLS, format=format)
    grammar = structout.compile(tools, tokenizer, backend=backend)
    text = ("" if format == "harmony" else 'So <, [ and {"n": ') + written(format, GOOD)
    script = tokens_of(marked(text, format) if special else text, tokenizer)
    assert masks_allow(grammar, script)

    schemas = {"weather": WEATHER, "ping": {"const": {}}}
    rng = random.Random(0)
    for _ in range(2):
        matcher, output = grammar.matcher(max_tokens=len(script) + 100), []
        stray_from = rng.randrange(len(script) // 2, len(script))
        while not matcher.finished:
            output.append(script[len(output)] if len(output) < stray_from else rng.choice(allowed(matcher)))
            assert matcher.accept(output[-1:])
        for call in tools.parse(tokenizer.decode(output[:-1])).calls:
            jsonschema.validate(call.arguments, schemas[call.name])


@pytest.mark.parametrize(("load", "format"), [(smollm, "hermes"), (llama3, "llama"), (mistral, "mistral")])
def test_a_models_own_tokens_pass(backend, load, format):
    tokenizer, tools = load(), structout.Tools(TOOLS, format=format)
    grammar = structout.compile(tools, tokenizer, backend=backend)
    opening = "Let me look.<|python_tag|>" if format == "llama" else "Let me look."
    tokens = tokenizer.encode(opening + written(format, GOOD))
    assert masks_allow(grammar, tokens)
    assert not masks_allow(grammar, tokenizer.encode(opening + written(format, [("weather", {"days": 2})])))
    calls, content = tools.parse(tokenizer.decode(tokens))
    assert ([call[:2] for call in calls], content) == (GOOD, "Let me look.")


def test_a_tag_with_a_recursive_grammar(backend):
    content = {"type": "grammar", "grammar": 'root ::= "(" root* ")"'}
    format = {"type": "triggered_tags", "triggers": ["<"], "tags": [{"begin": "<p>", "content": content, "end": ";"}]}
    grammar = structout.compile(structout.StructuralTag(format), backend=backend)
    assert grammar.matches("a ( <p>(()()); b")
    assert not grammar.matches("a <p>(();")


def test_harmony_thinks_and_then_calls(backend):
    tokenizer = vocabulary(*FORMATS["harmony"].markers, stops=("<|call|>", "<|return|>"))
    grammar = structout.compile(structout.Tools(TOOLS, format="harmony"), tokenizer, backend=backend)
    start, end = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"
    for thought in "", f"{start}Hm.{end}":
        matcher = grammar.matcher(reasoning=structout.Reasoning(start, end))
        assert matcher.accept(tokens_of(marked(thought + written("harmony", GOOD[:1]), "harmony"), tokenizer))
        assert matcher.finished
