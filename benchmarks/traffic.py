"""Requests of every kind, without end, each with an independent judge of its answer."""

import json
import random
import re
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import lark
import numpy as np

from benchmarks.workload import FLAG, INTEGER, NUMBER, TEXT, array, enum, nullable, record
from structout import Ebnf, Lark, Reasoning, Regex, StructoutError, Tokenizer, Tools
from structout.tools.formats.table import FORMATS
from tests.support.schemas import random_schema
from tests.support.validation import why_invalid

LONGEST_ANSWER = 128
_ONE_AT_A_TIME = threading.Lock()  # lark calls `ast`, which two threads cannot share before Python 3.11.8.
_BAD_WORDS = "the and of in is that for with was on as are be this by from or have".split()  # noqa: SIM905


class Case(NamedTuple):
    spec: Any
    judge: Callable[[str], str | None]
    """Why an answer is invalid, or None."""
    may_be_refused: bool = False


def _word(rng: random.Random) -> str:
    return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6))


def _record(rng: random.Random, most: int) -> dict[str, Any]:
    word = _word(rng)
    members = [
        *(TEXT, INTEGER, NUMBER, FLAG, nullable(TEXT), array(INTEGER), enum(f"{word} {_word(rng)}")),
        {**TEXT, "pattern": f"^{word[:3]}-[0-9]{{1,{rng.randint(1, 9)}}}$"},
        {**TEXT, "maxLength": rng.randint(1, 200)},
        {**INTEGER, "minimum": 0, "maximum": rng.randrange(100_000)},
        {**array(INTEGER), "uniqueItems": True},
        {"type": "object"},
    ]
    return record(**{f"{word}_{at}": rng.choice(members) for at in range(rng.randint(1, most))})


def application_schema(rng: random.Random) -> Case:
    schema = _record(rng, 4)
    return Case(schema, partial(why_invalid, schema))


def mixed_keywords(rng: random.Random) -> Case:
    mixed = random_schema(rng, 2)
    schema = {"title": _word(rng), **(mixed if isinstance(mixed, dict) else {})}
    return Case(schema, partial(why_invalid, schema), may_be_refused=True)


def recursive_grammar(rng: random.Random) -> Case:
    """Expressions, with left recursion. Half are given in GBNF, and Lark judges all."""
    call, digits = _word(rng), f"[0-9]{{1,{rng.randint(1, 9)}}}"
    rules = {
        "sum": 'sum "+" product | product',
        "product": 'product "*" atom | atom',
        "atom": f'NUMBER | "(" sum ")" | "[" items "]" | "{call}(" items ")"',
        "items": 'sum | sum "," items',
    }
    text = "\n".join([f"{name}: {body}" for name, body in {"start": "sum", **rules, "NUMBER": f"/{digits}/"}.items()])
    gbnf = "\n".join([f"{name} ::= {body}" for name, body in {"root": "sum", **rules, "NUMBER": digits}.items()])

    def judge(answer: str) -> str | None:
        with _ONE_AT_A_TIME:
            parser = lark.Lark(text, parser="lalr")
        try:
            parser.parse(answer)
        except lark.UnexpectedInput:
            return "is refused by Lark"
        return None

    return Case(Lark(text) if rng.random() < 0.5 else Ebnf(gbnf), judge)


def tool_calls(rng: random.Random) -> Case:
    schemas = {_word(rng): _record(rng, 2) for _ in range(rng.randint(1, 4))}
    definitions = [{"name": name, "parameters": schema} for name, schema in schemas.items()]
    tools = Tools(definitions, choice="required", format=rng.choice(sorted(FORMATS)))

    def judge(answer: str) -> str | None:
        try:
            calls = tools.parse(answer).calls
        except StructoutError as error:
            return str(error)
        reasons = (why_invalid(schemas[call.name], json.dumps(call.arguments)) for call in calls)
        return next(filter(None, reasons), None) if calls else "has no call"

    return Case(tools, judge)


KINDS = {"schemas": application_schema, "mixed": mixed_keywords, "grammars": recursive_grammar, "tools": tool_calls}


def bad_spec(rng: random.Random) -> object:
    salt = rng.randrange(1000)
    nested = "(" * (1000 + salt)
    return rng.choice(
        [{"type": f"text{salt}"}, {"$ref": "#"}, f"{{not json {salt}", Regex(f"a{salt}("), Ebnf(f"root ::= {nested}")]
    )


def options(rng: random.Random) -> dict[str, Any]:
    """Most lists of bad words are common ones, and a few are a client's own."""
    chosen: dict[str, Any] = {}
    if rng.random() < 0.3:
        chosen["max_tokens"] = rng.randint(LONGEST_ANSWER // 4, LONGEST_ANSWER)
    if rng.random() < 0.1:
        chosen["bad_words"] = _BAD_WORDS[rng.randrange(4) :] + ([_word(rng)] if rng.random() < 0.05 else [])
    if rng.random() < 0.05:
        chosen["reasoning"] = Reasoning(None, "</think>", opened=True, budget=rng.randrange(20))
    return chosen


def why_wrong(case: Case, chosen: dict[str, Any], text: str) -> str | None:
    """Why a finished output breaks its spec, or holds one of its bad words between ASCII boundaries."""
    for word in chosen.get("bad_words", ()):
        if re.search(rf"(?<![^ \"]){word}(?![^ \"])", text, re.IGNORECASE | re.ASCII):
            return f"holds the bad word {word!r}"
    return case.judge(text.partition("</think>")[2].lstrip() if "reasoning" in chosen else text)


class HastyModel:
    """Chooses at random, and mostly among the tokens that end a value. It never unpacks a mask, which is slow."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        def row(wanted: list[bool]) -> np.ndarray:
            return np.packbits(wanted + [False] * (-len(wanted) % 32), bitorder="little").view(np.int32)

        pieces = tokenizer.pieces
        self._preferences = [
            row([token in tokenizer.stop_tokens for token in range(len(pieces))]),
            row([piece[:1] in b'"]})' and b"," not in piece for piece in pieces]),
            row([piece[:1] in b'"]}),(' for piece in pieces]),
            row([bool(piece.strip()) for piece in pieces]),
        ]

    def choose(self, mask: np.ndarray, rng: random.Random) -> int:
        liked = (mask & preference for preference in self._preferences if rng.random() < 0.7)
        row = next((row for row in liked if row.any()), mask)
        index = int(rng.choice(row.nonzero()[0]))
        word = int(row[index])
        return 32 * index + rng.choice([bit for bit in range(32) if word >> bit & 1])
