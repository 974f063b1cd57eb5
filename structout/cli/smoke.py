"""`structout smoke`."""

import json
from argparse import Namespace

from structout.cli.terminal import one_line, print_table
from structout.smoke_test.checks import run_checks
from structout.smoke_test.results import Report


def run(arguments: Namespace) -> int:
    model = arguments.models[0]
    results = tuple(run_checks(model, arguments.tokenizer, not arguments.no_generate))
    ok = Report(model, results, arguments.strict).ok
    if arguments.json:
        checks = [result._asdict() for result in results]
        print(json.dumps({"model": model, "ok": ok, "checks": checks}, indent=2))
    else:
        warned = any(result.status == "warning" for result in results)
        verdict = "failed" if not ok else "ok, with warnings" if warned else "ok"
        print(f"{one_line(model)}: {verdict}", flush=True)
        print_table(results)
    return 0 if ok else 1
