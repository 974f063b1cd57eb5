"""Compiled code recurses on the C stack, where too deep is a crash. Each case runs in a process with a small one."""

import gc
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from structout import Ebnf, GrammarError, LimitError, Limits, Regex, StructuredOutputManager, Tokenizer
from tests.support.hostile import INTEGER, TREE, defs, keys, nested, record, rules

STACK_BYTES = 256 << 10
DEPTH = 6000
WORDS = [b"[" * 200, b"]" * 200, b'{"a":' * 40, b"(" * 200, b"a" * 3000]
TOKENIZER = Tokenizer([*(bytes([byte]) for byte in range(256)), *WORDS, b""], stop_tokens=[256 + len(WORDS)])
UNIQUE = {"type": "array", "items": {"$ref": "#"}, "uniqueItems": True}

# A spec, a text that it allows, and whether it may meet a limit instead.
OUTPUTS = {
    "arrays": lambda: (True, "[" * DEPTH + "]" * DEPTH, False),
    "objects": lambda: (True, '{"a":' * DEPTH + "1" + "}" * DEPTH, False),
    "an undecided union": lambda: (TREE, "[" * DEPTH + "]" * DEPTH, False),
    "parentheses": lambda: (Ebnf('root ::= "(" root? ")"'), "(" * DEPTH + ")" * DEPTH, False),
    "readings that never meet": lambda: (
        Ebnf('root ::= "(" root ")" | "(" root "]" | "a"'),
        "(" * DEPTH + "a" + "]" * DEPTH,
        False,
    ),
    "optional endings": lambda: (Ebnf('root ::= "(" root? ")"?'), "(" * DEPTH, True),
    "unique arrays": lambda: (UNIQUE, "[" * DEPTH + "]" * DEPTH, True),
    "a deep unique item": lambda: ({"uniqueItems": True}, "[0," + "[" * DEPTH + "]" * DEPTH + "]", True),
    "a long key": lambda: (True, json.dumps({"a" * DEPTH * 3: 0, "a" * DEPTH * 3 + "b": 0}), False),
    "keys that extend one another": lambda: (True, json.dumps({"a" * size: 0 for size in range(400)}), False),
    "many keys": lambda: (True, json.dumps(dict.fromkeys(keys(DEPTH // 2), 0)), False),
}
ONION = "[" * 120 + "0" + "]" * 120
FULL = {"type": "array", "minItems": 1}
CHAIN = '{"a":' * 1000 + "0" + "}" * 1000
SCHEMAS = {
    "arrays": lambda: (nested(120, lambda inner, _: FULL | {"items": inner}, INTEGER), ONION, False),
    "unique arrays": lambda: (nested(120, lambda inner, _: FULL | UNIQUE | {"items": inner}, INTEGER), ONION, True),
    "too many arrays": lambda: (nested(DEPTH, lambda inner, _: {"items": inner}, True), "0", True),
    "references": lambda: (defs(1000, lambda ref: record("a", ref, required=["a"]), INTEGER), CHAIN, True),
    "a long constant": lambda: ({"enum": ["a" * DEPTH * 3, "b"]}, json.dumps("a" * DEPTH * 3), False),
    "constants in a chain": lambda: ({"enum": ["a" * size for size in range(1500)]}, json.dumps("a" * 1499), False),
    "groups": lambda: (Regex("(" * 100 + "a" + ")*b" * 100), "a" + "b" * 100, True),
    "rules": lambda: (Ebnf(rules(3000, lambda rule: f'"(" {rule} | root ")"', '"a"')), "(" * 3000 + "a", True),
}
CASES = {"outputs": OUTPUTS, "schemas": SCHEMAS}


def follow(spec, text):
    """The error, if there is one. Everything is freed on the way out, from the deepest point of the text."""
    with StructuredOutputManager(
        TOKENIZER, synchronous=True, compile_timeout=None, limits=Limits(mask_milliseconds=10**6)
    ) as manager:
        future, data = manager.grammar_init(spec), text.encode()
        if error := future.exception():
            return error
        matcher, cut = future.result(), len(data) // 3
        for part in data[:cut], data[cut : len(data) // 2], data[len(data) // 2 :]:
            twin = matcher.fork()
            matcher.bitmask()
            matcher.forced_tokens()
            if error := matcher.error or step_with_options(matcher, part[0]):
                return error
            assert matcher.accept(part) or matcher.error
        assert matcher.can_stop or matcher.error
        twin.rollback(len(twin.tokens) // 2)
        return matcher.error or twin.error


def step_with_options(plain, token):
    """With these each token costs a new mask, so the matcher is put at the deep place and not led there."""
    try:
        matcher = plain.grammar.matcher(max_tokens=10**6, bad_words=["zebra"])
    except (GrammarError, LimitError) as error:
        return error
    matcher._sequence.state = plain._sequence.state
    matcher.forced_tokens()
    assert matcher.accept(token) or matcher.error
    return matcher.error


def run(kind):
    for name, case in CASES[kind].items():
        print(name, flush=True)
        spec, text, may_fail = case()
        if error := follow(spec, text):
            assert may_fail and isinstance(error, GrammarError | LimitError), error
        del spec, error
        gc.collect()
    print("done")


def main(kind):
    gc.freeze()
    threading.stack_size(STACK_BYTES)
    thread = threading.Thread(target=run, args=(kind,))
    thread.start()
    thread.join()


@pytest.mark.parametrize("kind", CASES)
def test_depth_crashes_nothing(kind):
    result = subprocess.run(
        [sys.executable, "-c", f"from tests.core.test_small_stack import main; main({kind!r})"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONMALLOC": "debug"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (result.returncode, result.stdout.splitlines()[-1:]) == (0, ["done"]), result.stderr[-2000:]
