"""A grammar counts what it keeps, and reference counts free all of it. The judges are tracemalloc and the collector."""

import gc
import json
import random
import sys
import tracemalloc

import pytest

from structout import Ebnf, JsonSchema, Lark, Limits, Regex
from structout.core import is_compiled
from structout.core.positions.recognizer import Recognizer
from structout.intake.read import read
from structout.memos import Memos
from structout.meter import Meter
from structout.tokenizer import byte_tokenizer
from tests.support.memory import clear_type_cache

SQL = r"""
start: "SELECT"i columns "FROM"i table ("WHERE"i sum)?
columns: sum ("," sum)*
table: "TABLE" | NAME | "(" start ")"
sum: product | sum ("+" | "-" | "<" | "=") product
product: atom | product ("*" | "/") atom
atom: NAME | NUMBER | ESCAPED_STRING | "(" sum ")" | NAME "(" columns ")"
%import common (CNAME, NUMBER, ESCAPED_STRING, WS)
NAME: CNAME
%ignore WS
"""
COIN_TOSSES = "".join(random.Random(0).choices("ab", k=600))


def tree(name):
    fields = {f"{name}_{at}": {"type": "string", "maxLength": at + 1} for at in range(40)}
    return {"type": "object", "properties": fields | {"children": {"type": "array", "items": {"$ref": "#"}}}}


# For a name: a spec that has it, and a text.
CASES = {
    "lark": lambda name: (Lark(SQL.replace("TABLE", name)), 'select f(a, 1.5) * (b + "c") from (select x from y)'),
    "gbnf": lambda name: (Ebnf(f'root ::= "{name}" | "(" root* ")" | root "+" root'), f"((({name}+{name})()))"),
    "regex": lambda name: (Regex(f"[ab]*a[ab]{{12}}{name}"), COIN_TOSSES),
    "enum": lambda name: (JsonSchema({"enum": [f"{name}{at}" for at in range(2000)]}), f'"{name}1234"'),
    "recursive schema": lambda name: (
        JsonSchema(tree(name)),
        json.dumps({"children": [{f"{name}_{at}": "a" for at in range(0, 40, 2)}]}),
    ),
}


def used(spec, text, shares=True):
    """The recognizer and the expression of a spec, after a text. This is the part of a grammar that masks grow."""
    with Meter(Limits(), memos=Memos(shares)):
        root = read(spec, byte_tokenizer()).root
        recognizer = Recognizer(root)
        position = recognizer.start
        for byte in text.encode():
            position.bound()
            position.next_bytes()
            position = position.step(byte)
    return recognizer, root


def traced_bytes():
    """A collection also empties Python's lists of free tuples and dicts. It must find no garbage."""
    clear_type_cache()  # It keeps the name of each attribute that a `match` statement has asked for.
    assert gc.collect() == 0
    return tracemalloc.get_traced_memory()[0]


@pytest.fixture
def case(request):
    make = CASES[request.param]
    used(*make("first"))  # What all grammars share is made here.
    gc.collect()
    gc.freeze()
    gc.disable()
    tracemalloc.start()
    yield make
    tracemalloc.stop()
    gc.enable()
    gc.unfreeze()


@pytest.mark.parametrize("case", CASES, indirect=True)
def test_a_grammar_counts_its_bytes_and_takes_them_with_it(case):
    spec, text = case("other")
    used(spec, text)
    before = traced_bytes()
    grammar = used(spec, text)
    kept = traced_bytes() - before
    assert 0.7 < grammar[0].nbytes / kept < 1.35
    del grammar
    assert traced_bytes() - before < kept / 20


@pytest.mark.skipif(not is_compiled(), reason="only compiled objects can be hidden from the collector")
@pytest.mark.parametrize("case", ["enum", "recursive schema"], indirect=True)
def test_the_collector_sees_only_a_few_objects_of_a_schema(case):
    gc.collect()
    before = len(gc.get_objects())
    grammars = [used(*case(f"name{at}")) for at in range(5)]
    for _ in range(2):  # Each pass stops tracking one level of tuples.
        gc.collect()
    assert len(gc.get_objects()) - before < (25 if sys.version_info < (3, 14) else 40) * len(
        grammars
    )  # 3.14 tracks every dict


def test_a_forgotten_grammar_is_freed_in_slices_and_still_works():
    recognizer, _ = used(Regex("[ab]*a[ab]{12}"), COIN_TOSSES * 2 + COIN_TOSSES[::-1] + COIN_TOSSES[::2])
    grown = recognizer.nbytes
    recognizer.forget()
    assert recognizer.nbytes < grown / 100
    assert not recognizer.free_slice()
    assert any(recognizer.free_slice() for _ in range(20))
    assert recognizer.start.feed(b"a" * 13).can_end


def test_memos_that_share_nothing_are_the_same_whatever_came_before():
    spec = JsonSchema({"type": "number", "minimum": 12.75, "maximum": 98765.5})
    first = used(spec, "100.5", shares=False)[0].nbytes
    assert used(spec, "100.5")[0].nbytes < first / 2
    assert used(spec, "100.5", shares=False)[0].nbytes == first
