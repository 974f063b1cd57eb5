"""`structout check`."""

import json
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from structout.backends import BACKENDS
from structout.backends.protocol import BackendChoice, BackendName
from structout.cli.inputs import read_spec
from structout.cli.terminal import one_line, print_table, status
from structout.compiler import compile
from structout.errors import GrammarError, LimitError, StructoutError
from structout.intake.stand_ins import Spec
from structout.specs import JsonSchema
from structout.tokenizer import Tokenizer, byte_tokenizer, load_tokenizer

_Report: TypeAlias = dict[str, Any]


def run(arguments: Namespace) -> int:
    backends = (arguments.backend,) if arguments.backend else BACKENDS
    tokenizer = load_tokenizer(arguments.tokenizer) if arguments.tokenizer else byte_tokenizer()
    with status("Loading the engines"):
        _warm_up(tokenizer, backends)
    reports: list[_Report] = []
    for name in arguments.files:
        with status(f"Compiling {len(reports) + 1} of {len(arguments.files)}"):
            reports.append(_check(name, tokenizer, backends))
        if not arguments.json:
            _show(reports[-1])
    if arguments.json:
        print(json.dumps(reports, indent=2))
    return 0 if all(report["ok"] for report in reports) else 1


def _warm_up(tokenizer: Tokenizer, backends: Sequence[BackendName]) -> None:
    """So that the first file's time is not that of the imports."""
    for backend in backends:
        with suppress(StructoutError):
            compile(JsonSchema({"const": "warm up"}), tokenizer, backend=backend)


def _check(name: str, tokenizer: Tokenizer, backends: Sequence[BackendName]) -> _Report:
    report: _Report = {"file": name, "ok": False, "kind": None, "error": None, "warnings": [], "backends": {}}
    try:
        spec = read_spec(name)
    except StructoutError as error:
        return report | {"error": _described(error)}
    results: dict[str, _Report] = {backend: _try(spec, tokenizer, backend, report) for backend in backends}
    ok = any(result["ok"] for result in results.values())
    if not ok and backends == BACKENDS and (result := _try(spec, tokenizer, "auto", report))["ok"]:
        ok, results["auto"] = True, result  # The core needs no engine.
    errors = [result["error"] for result in results.values()]
    shared = errors[0] if errors.count(errors[0]) == len(errors) else None
    return report | {"ok": ok, "kind": type(spec).__name__, "error": shared, "backends": results}


def _try(spec: Spec, tokenizer: Tokenizer, backend: BackendChoice, report: _Report) -> _Report:
    started, failure = time.perf_counter(), None
    try:
        report["warnings"] = list(compile(spec, tokenizer, backend=backend).warnings)
    except StructoutError as error:
        failure = _described(error)
    return {"ok": failure is None, "seconds": round(time.perf_counter() - started, 6), "error": failure}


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
    print(f"{name}: {report['kind'] if report['ok'] else 'refused'}", flush=True)
    rows = [
        (backend, "ok", f"{result['seconds'] * 1000:,.1f} ms")
        if result["ok"]
        else (backend, "refused", result["error"]["message"])
        for backend, result in report["backends"].items()
    ]
    print_table([*rows, *(("", "warning", warning) for warning in report["warnings"])])
