"""The `structout` command."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from structout.cli.arguments import parser
from structout.cli.terminal import CommandError, library_notes, say
from structout.errors import StructoutError

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    given = list(sys.argv[1:] if argv is None else argv)
    try:
        if given[:1] == ["serve"] and given[1:] not in ([], ["-h"], ["--help"]):
            from structout.cli import serve

            return serve.run(given[1:])  # vLLM parses its flags, and keeps its own log.
        arguments = parser().parse_args(given)
        if sys.stdout is None:
            raise CommandError("standard output is closed")
        with library_notes():
            status: int = import_module(f"structout.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except (StructoutError, CommandError) as error:
        say("error", error)
        return 1
    except KeyboardInterrupt:
        say("error", "interrupted")
        return _INTERRUPTED
    except OSError as error:
        _drop_unwritable_output()
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        say("error", error)
        return 1
    return status


def _drop_unwritable_output() -> None:
    """Python flushes once more as it exits, and would complain again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
