"""Compiled code recurses on the C stack, where too deep is a crash. Each case runs in a process with a small one."""

import gc
import json
import os
import random
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from structout import Ebnf, GrammarError, Lark, LimitError, Limits, Regex, StructuredOutputManager, Tokenizer
from structout.core.history import Checkpoint, History
from tests.support.hostile import INTEGER, TREE, defs, keys, nested, record, rules, tag
from tests.support.hostile import text as const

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
    "lookaheads in a row": lambda: (Regex("(?!ab)[ab]" * 150), "b" * 140 + "a" * 10, False),
    "many lookaheads in a row": lambda: (Regex("(?!ab)[ab]" * 2000 + "|[bc]+"), "bbc", True),
    "words in a row": lambda: (Regex(r"\b\w+\b ?" * 300), "word " * 300, False),
    "boundaries in a row": lambda: (Regex(r"a?\b." * 500), "a " * 500, False),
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
    matcher._sequence._history = History([Checkpoint(0, plain._sequence.state)])
    matcher.forced_tokens()
    assert matcher.accept(token) or matcher.error
    return matcher.error


ATOMS = ["a", "a?", "[ab]", r"\b", r"\B", ".", "(?!ab)", "(?=a)", "(?<!b)", "(?<!ab)", "$", "b*", "(a|bc)", r"\w{2,3}"]
GROUPS = ["({})*b", "(a|b?{}c)+", "(?!{})a", "(?={}).", "(a?{})?", "(b|{}a){{1,2}}", r"(\b{})", "({}|c)a?"]
RULES = ['"a" {}', '{} "b"', '("a" | "b"? {} "c")*', "{}", '{0} | "(" {0} ")"', '"a"? {}?', "{}+", '({} "c"){{1,2}}']
TERMINALS = ['"a" {}', '({} | "b") "c"', '({} "c")+', "{}", '"a" ~({})', '({} "b") & /[abc]+/', '("a" | "b" {})?']
WRAPPERS = [
    lambda inner, _: {"not": inner},
    lambda inner, at: {"anyOf": [inner, {"const": f"a{at}"}]},
    lambda inner, at: {"oneOf": [inner, {"pattern": f"^a{at}"}]},
    lambda inner, at: {"allOf": [inner], "pattern": f"^(?!b{at})"},
    lambda inner, at: {"if": {"pattern": f"{at}$"}, "then": {"minLength": at}, "else": inner},
    lambda inner, _: FULL | {"items": inner},
    lambda inner, at: {"allOf": [inner], "patternProperties": {f"^k{at}": INTEGER}},
    lambda inner, _: record("a", inner, required=["a"]),
]
ANY_JSON = {"type": "json_schema", "json_schema": {}}
TAGS = [
    lambda inner: {"type": "sequence", "elements": [const("a"), inner, const("c")]},
    lambda inner: {"type": "or", "elements": [inner, const("b")]},
    lambda inner: {"type": "tag", "begin": "<", "content": inner, "end": ">"},
    lambda inner: {"type": "star", "content": inner},
]


def random_regex(rng):
    """Long, deep, or both."""
    row = "".join(rng.choices(ATOMS, k=rng.randint(1, 4))) * rng.choice([1, 30, 400, 3000])
    groups = rng.choices(GROUPS, k=2)
    return nested(rng.choice([0, 0, 40, 126]), lambda inner, at: groups[at % 2].format(inner), row)


def random_spec(rng):
    """A few small forms, each taken many times in a row or within itself."""
    count, kind = rng.choice([100, 130, 390, 1500]), rng.randrange(8)
    if kind == 0:
        return Regex(random_regex(rng))
    if kind == 1:
        return rng.choice([{"type": "string"}, {}]) | {"pattern": random_regex(rng)}
    if kind == 2:
        return Lark(f'start: /b{random_regex(rng)}/ "c"' + rng.choice(["", "\n%llguidance {}"]))
    if kind == 3:
        wrappers = rng.choices(WRAPPERS, k=2)
        return defs(count, lambda ref: rng.choice(wrappers)(ref, rng.randrange(count)), {"type": "string"})
    if kind == 7:
        forms = rng.choices(TAGS, k=2)
        return tag(
            nested(rng.choice([40, 125]), lambda inner, at: forms[at % 2](inner), rng.choice([const("z"), ANY_JSON]))
        )
    forms = rng.choices(TERMINALS if kind == 4 else RULES, k=2)
    if rng.random() < 0.3:
        body = nested(
            rng.choice([60, 126]), lambda inner, at: forms[at % 2].replace("{0} | ", "").format(f"({inner})"), '"a"'
        )
        source = rules(0, None, body if kind == 4 else body.replace('"a"', rng.choice(['"a"', '"[" root']), 1))
    else:
        source = rules(count, lambda rule: rng.choice(forms).format(rule), '"a"')
    if kind == 4:
        return Lark(
            source.replace("root ::=", "start:")
            .replace(" ::=", ":")
            .replace(" r", " R")
            .replace("\nr", "\nR")
            .replace("(r", "(R")
        )
    return Ebnf(source) if kind == 5 else Lark(source.replace("root", "start").replace(" ::=", ":"))


def fuzz(seeds=range(60)):
    """Each spec is compiled or refused, followed for a few tokens, and freed."""
    followed = 0
    for seed in seeds:
        print(seed, flush=True)
        rng = random.Random(seed)
        options = {"max_tokens": rng.choice([None, 20, 10**5]), "bad_words": rng.choice([None, ["ab", "c"]])}
        limits = Limits(work=150_000, mask_milliseconds=10**6)
        with (
            StructuredOutputManager(TOKENIZER, synchronous=True, limits=limits) as manager,
            suppress(GrammarError, LimitError),
        ):
            matcher = manager.grammar_init(random_spec(rng), **options).result()
            for _ in range(3):
                matcher.accept(rng.choice(matcher.allowed_tokens()))
            matcher.grammar.explain("abca")
            followed += 1
    assert followed > len(seeds) // 5, followed
    print("done")


def run(kind):
    for name, case in CASES[kind].items():
        print(name, flush=True)
        spec, text, may_fail = case()
        if error := follow(spec, text):
            assert may_fail and isinstance(error, GrammarError | LimitError), error
        del spec, error
        gc.collect()
    print("done")


def main(work, *arguments):
    gc.freeze()
    threading.stack_size(STACK_BYTES)
    thread = threading.Thread(target=work, args=arguments)
    thread.start()
    thread.join()


@pytest.mark.parametrize("work", ["run, 'outputs'", "run, 'schemas'", "fuzz"])
def test_depth_crashes_nothing(work):
    result = subprocess.run(
        [sys.executable, "-c", f"from tests.core.test_small_stack import *; main({work})"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONMALLOC": "debug"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (result.returncode, result.stdout.splitlines()[-1:]) == (0, ["done"]), (
        result.stdout[-50:] + result.stderr[-2000:]
    )
