"""The smoke test of a GGUF file."""

import os

from structout.smoke_test.results import Report


def smoke(
    path: str | os.PathLike[str], reference: str | os.PathLike[str] | None = None, strict: bool = False
) -> Report:
    from structout.smoke_test.checks import run_checks

    return Report(os.fspath(path), tuple(run_checks(os.fspath(path), None, True)), strict)
