"""`structout smoke`."""

import json
import re
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from structout.backends import BACKENDS
from structout.backends.protocol import BackendName
from structout.cli.decoding import decode
from structout.cli.models import GgufModel
from structout.cli.terminal import CommandError, one_line, print_table, status
from structout.compiler import compile
from structout.errors import StructoutError, TokenizerError
from structout.specs import JsonSchema, Regex, Spec
from structout.tokenizer import Tokenizer

_TEXT = 'Hello, wörld!\n{"naïve": [1, 2.5e3]} Привет 你好 😀'
_PROMPT = "Name a city, and say whether it is a capital. Answer in JSON."
_SCHEMA = JsonSchema(
    {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 20}, "capital": {"type": "boolean"}},
        "required": ["city", "capital"],
        "additionalProperties": False,
    }
)
# Each spec with a text that it allows, and one that leaves it.
_SAMPLES: dict[str, tuple[Spec, str, str]] = {
    "schema": (_SCHEMA, '{"city": "Zürich", "capital": false}', '{"city": "Zürich", "capital": 0}'),
    "regex": (Regex(r"[A-Z][a-z]+ \d{4}"), "December 1815", "December 181x"),
}
_MAX_TOKENS = 48


class _Result(NamedTuple):
    name: str
    status: Literal["ok", "warning", "skipped", "failed"]
    detail: str


class _Inconclusive(Exception):
    """A check that says nothing against the file."""

    def __init__(self, status: Literal["warning", "skipped"], reason: str) -> None:
        super().__init__(reason)
        self.status = status


def run(arguments: Namespace) -> int:
    results = _results(arguments)
    ok = all(result.status != "failed" for result in results)
    if arguments.json:
        checks = [result._asdict() for result in results]
        print(json.dumps({"model": arguments.model, "ok": ok, "checks": checks}, indent=2))
    else:
        print(f"{one_line(arguments.model)}: {'ok' if ok else 'failed'}", flush=True)
        print_table(results)
    return 0 if ok else 1


def _results(arguments: Namespace) -> list[_Result]:
    try:
        model = GgufModel(arguments.model, arguments.tokenizer)
    except StructoutError as error:
        return [_Result("tokenizer", "failed", str(error))]
    tokenizer = model.tokenizer
    checks: dict[str, Callable[[], str]] = {
        "tokenizer": lambda: f"{tokenizer.vocab_size:,} tokens, {len(tokenizer.special_tokens):,} of them special",
        "round trip": partial(_round_trip, tokenizer),
        "stop tokens": partial(_stop_tokens, tokenizer),
        **{
            f"{backend} {kind}": partial(_masks, tokenizer, backend, *sample)
            for backend in BACKENDS
            for kind, sample in _SAMPLES.items()
        },
        "generation": partial(_generation, model, not arguments.no_generate),
    }
    return [_result(name, check) for name, check in checks.items()]


def _result(name: str, check: Callable[[], str]) -> _Result:
    try:
        with status(f"Checking {name}"):
            return _Result(name, "ok", check())
    except _Inconclusive as outcome:
        return _Result(name, outcome.status, str(outcome))
    except (StructoutError, CommandError) as error:
        return _Result(name, "failed", str(error))


def _round_trip(tokenizer: Tokenizer) -> str:
    tokens = _encoded(tokenizer.encode, _TEXT, "warning")
    if (text := tokenizer.decode(tokens)) != _TEXT:
        raise CommandError(f"{_TEXT!r} came back as {text!r}")
    return f"{len(_TEXT)} characters in {len(tokens)} tokens"


def _stop_tokens(tokenizer: Tokenizer) -> str:
    if not tokenizer.stop_tokens:
        raise CommandError("there is none, so no answer could end")
    return ", ".join(f"{tokenizer.decode([token])} ({token})" for token in sorted(tokenizer.stop_tokens))


def _masks(tokenizer: Tokenizer, backend: BackendName, spec: Spec, valid: str, invalid: str) -> str:
    grammar = compile(spec, tokenizer, backend=backend)
    stop = sorted(tokenizer.stop_tokens)[:1]

    def passes(text: str) -> bool:
        matcher = grammar.matcher()
        for token in [*tokenizer.encode_fragment(text), *stop]:
            allowed = np.unpackbits(matcher.bitmask().view(np.uint8), bitorder="little")[token]
            if allowed != matcher.accept(token) or matcher.error:
                raise matcher.error or CommandError(f"the mask and the matcher disagree about token {token}")
            if not allowed:
                return False
        return True

    if not passes(valid):
        raise CommandError(f"the masks forbid {valid}")
    if passes(invalid):
        raise CommandError(f"the masks allow {invalid}")
    return "lets a valid text through, and stops an invalid one"


def _generation(model: GgufModel, wanted: bool) -> str:
    if not (wanted and model.has_weights):
        raise _Inconclusive("skipped", "the file has no weights" if wanted else "--no-generate")
    prompt = _encoded(model.encode, _PROMPT, "skipped")
    matcher = compile(_SCHEMA, model.tokenizer).matcher(max_tokens=_MAX_TOKENS)
    steps = decode(model.runner(), prompt, matcher, _MAX_TOKENS)
    text = model.tokenizer.decode([token for tokens in steps for token in tokens])
    with suppress(ValueError):
        match json.loads(text):
            case {"city": str(city), "capital": bool(), **others} if len(city) <= 20 and not others:
                return re.sub(r"\s+", " ", text)
    raise CommandError(f"the answer is not valid: {text}")


def _encoded(encode: Callable[[str], list[int]], text: str, otherwise: Literal["warning", "skipped"]) -> list[int]:
    try:
        return encode(text)
    except TokenizerError as error:
        raise _Inconclusive(otherwise, str(error)) from error
