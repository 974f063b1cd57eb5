"""`structout smoke`."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from structout.cli.terminal import one_line, print_table, status
from structout.smoke_test.checks import SmokeTest
from structout.smoke_test.results import Report
from structout.tokenizer.locate import first_shard, gguf_models


def run(arguments: Namespace) -> int:
    generate = not arguments.no_generate
    test = SmokeTest(arguments.reference, arguments.strict, arguments.tokenizer, generate, arguments.gpu_layers, status)
    sources = {first_shard(source): source for source in _expanded(arguments.models)}  # One shard stands for all.
    reports = [test.run(source) for source in sources.values()]
    if arguments.json:
        # A script must be able to count on a folder's report being a list, however many models are in it.
        is_list = len(reports) > 1 or Path(os.path.expanduser(arguments.models[0])).is_dir()
        documents = list(map(_document, reports))
        print(json.dumps(documents if is_list else documents[0], indent=2))
    elif len(reports) > 1:
        print_table(map(_row, reports))
    else:
        print(f"{one_line(reports[0].model)}: {reports[0].verdict}", flush=True)
        print_table(reports[0].checks)
    return 0 if all(reports) else 1


def _expanded(sources: Sequence[str]) -> Iterator[str]:
    """A folder stands for the models in and below it. If it has none, it stays, and fails."""
    for source in sources:
        folder = Path(os.path.expanduser(source))
        paths = [path.relative_to(folder) for path in folder.rglob("*")] if source and folder.is_dir() else []
        names = gguf_models([path.as_posix() for path in paths if not path.parts[0].startswith(".")])
        yield from [str(folder / name) for name in names] or [source]


def _document(report: Report) -> dict[str, Any]:
    return {"model": report.model, "ok": report.ok, "checks": [check._asdict() for check in report.checks]}


def _row(report: Report) -> tuple[str, str, str]:
    found = report.problems or [check for check in report.checks if check.name == "runner"]
    verdict = "warning" if report.ok and report.problems else report.verdict
    return report.model, verdict, " | ".join(f"{check.name}: {check.detail}" for check in found)
