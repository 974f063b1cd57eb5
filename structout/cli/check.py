"""`structout check`."""

import json
import random
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from structout.backends import BACKENDS
from structout.backends.protocol import BackendChoice, BackendName
from structout.cli.inputs import read_spec
from structout.cli.terminal import one_line, print_table, status
from structout.errors import GrammarError, LimitError, StructoutError
from structout.grammar import Grammar
from structout.manager import StructuredOutputManager
from structout.specs import JsonSchema
from structout.tokenizer import byte_tokenizer, load_tokenizer

_Report: TypeAlias = dict[str, Any]

_TIMEOUT = 120.0
_WALKS = 4
_SAMPLE_TOKENS = 300
_RANDOM_TOKENS = 30


def run(arguments: Namespace) -> int:
    backends = (arguments.backend,) if arguments.backend else BACKENDS
    tokenizer = load_tokenizer(arguments.tokenizer) if arguments.tokenizer else byte_tokenizer()
    reports: list[_Report] = []
    with StructuredOutputManager(tokenizer, compile_timeout=_TIMEOUT, synchronous=True) as manager:
        with status("Loading the engines"):  # So that the first file's time is not that of the imports.
            for backend in backends:
                manager.grammar_init(JsonSchema({"const": "warm up"}), backend=backend)
        for name in arguments.files:
            with status(f"Checking {len(reports) + 1} of {len(arguments.files)}"):
                reports.append(_check(name, manager, backends))
            if not arguments.json:
                _show(reports[-1])
    if arguments.json:
        print(json.dumps(reports, indent=2))
    return 0 if all(report["ok"] for report in reports) else 1


def _check(name: str, manager: StructuredOutputManager, backends: Sequence[BackendName]) -> _Report:
    report: _Report = {"file": name, "ok": False, "kind": None, "error": None, "warnings": [], "backends": {}}
    try:
        spec = read_spec(name)
    except StructoutError as error:
        return report | {"error": _described(error)}
    core, core_result = _compile(manager, spec, "auto")
    results: dict[str, _Report] = {}
    for backend in backends:
        grammar, results[backend] = _compile(manager, spec, backend)
        if core and grammar:
            results[backend] |= _compare(manager, core, grammar)
    if core and backends == BACKENDS and not any(result["ok"] for result in results.values()):
        results["auto"] = core_result  # The core needs no engine.
    errors = [result["error"] for result in results.values()]
    return report | {
        "ok": None in errors and not any(result["difference"] for result in results.values()),
        "kind": type(spec).__name__,
        "error": errors[0] if errors.count(errors[0]) == len(errors) else None,
        "warnings": list(core.warnings) if core else [],
        "backends": results,
    }


def _compile(manager: StructuredOutputManager, spec: object, backend: BackendChoice) -> tuple[Grammar | None, _Report]:
    started, grammar, failure = time.perf_counter(), None, None
    try:
        grammar = manager.grammar_init(spec, backend=backend).result().grammar
    except StructoutError as error:
        failure = _described(error)
    seconds = round(time.perf_counter() - started, 6)
    return grammar, {"ok": failure is None, "seconds": seconds, "error": failure, "masks": 0, "difference": None}


def _compare(manager: StructuredOutputManager, core: Grammar, engine: Grammar) -> _Report:
    """How many masks the engine was asked for along a few walks, and the first token that it alone refused."""
    before, difference = manager.stats()["masks_from_engine"], None
    for seed in range(_WALKS):
        difference = difference or _first_difference(manager, core, engine, seed)
    return {"masks": manager.stats()["masks_from_engine"] - before, "difference": difference}


def _first_difference(manager: StructuredOutputManager, core: Grammar, engine: Grammar, seed: int) -> str | None:
    """A walk follows part of a sample, which gets into every field, and then goes on at random."""
    ours, theirs, rng, tokenizer = core.matcher(), engine.matcher(), random.Random(seed), core.tokenizer
    lead = _sample_tokens(core, seed)
    lead = lead[: len(lead) * (_WALKS - seed) // _WALKS]
    refusals = manager.stats()["tokens_refused_by_engine"]
    for step in range(len(lead) + _RANDOM_TOKENS):
        row, narrower = ours.bitmask(), theirs.bitmask()
        # A matcher that has met a limit has no mask to compare. One whose engine refuses every token has.
        if ours.error or ours.finished or isinstance(theirs.error, LimitError):
            break
        # Without a refusal, the two differ only in the special tokens that a tag's free text lacks under an engine.
        if (row & ~narrower).any() and manager.stats()["tokens_refused_by_engine"] > refusals:
            refused = min(set(ours.allowed_tokens()) - set(theirs.allowed_tokens()))
            text = b"".join(tokenizer.pieces[token] for token in ours.tokens)[-60:].decode(errors="replace")
            return f"it refuses {tokenizer.pieces[refused]!r} after {text!r}, which the core allows"
        token = lead[step] if step < len(lead) and ours.validate(lead[step]) else rng.choice(theirs.allowed_tokens())
        ours.accept(token)
        theirs.accept(token)
    return None


def _sample_tokens(grammar: Grammar, seed: int) -> list[int]:
    with suppress(StructoutError):  # The tokenizer may have no encoder.
        return grammar.tokenizer.encode(grammar.sample(seed))[:_SAMPLE_TOKENS]
    return []


def _described(error: StructoutError) -> _Report:
    return {
        "message": str(error),
        "pointer": error.pointer if isinstance(error, GrammarError) else None,
        "limit": error.limit if isinstance(error, LimitError) else None,
    }


def _show(report: _Report) -> None:
    name = one_line(report["file"])
    if report["error"]:
        print(f"{name}: refused: {one_line(report['error']['message'])}", flush=True)
        return
    is_taken = any(result["ok"] for result in report["backends"].values())
    print(f"{name}: {report['kind'] if is_taken else 'refused'}", flush=True)
    rows = [(backend, *_verdict(result)) for backend, result in report["backends"].items()]
    print_table([*rows, *(("", "warning", warning) for warning in report["warnings"])])


def _verdict(result: _Report) -> tuple[str, str]:
    if result["error"]:
        return "refused", result["error"]["message"]
    if result["difference"]:
        return "differs", result["difference"]
    agreement = f"{result['masks']:,} masks agree with the core's; " if result["masks"] else ""
    return "ok", f"{agreement}compiled in {result['seconds'] * 1000:,.1f} ms"
