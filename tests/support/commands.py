"""Runs the `structout` command, in this process or in one of its own."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from structout.cli import main

ROOT = Path(__file__).parents[2]
PERSON = ROOT / "examples" / "person.json"
COMMAND = (sys.executable, "-m", "structout")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def error(self):
        """The one line of a command that has failed."""
        assert self.status != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        assert line.startswith("structout: error: ")
        return line


class _Screen(io.StringIO):
    def isatty(self):
        return True


def structout(*arguments, stdin=b"", terminal=False):
    """With `terminal`, standard output claims to be one."""
    out, err = _Screen() if terminal else io.StringIO(), io.StringIO()
    given = mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
    with redirect_stdout(out), redirect_stderr(err), given, mock.patch.dict(os.environ):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
    return Outcome(status, out.getvalue(), err.getvalue())


def structout_process(*arguments, **environment):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | environment, timeout=600)
    return Outcome(done.returncode, done.stdout, done.stderr)
