"""What the commands write. Results go to standard output, and all else to standard error."""

import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class CommandError(Exception):
    """The command cannot do what it was asked to, for a reason that the user can mend."""


def printable(text: str) -> str:
    """Files and models must not be able to send commands to a terminal."""
    return _CONTROL.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def one_line(message: object) -> str:
    return printable(re.sub(r"\s*\n\s*", " ", str(message).strip()))


def say(kind: str, message: object) -> None:
    print(f"structout: {kind}: {one_line(message)}", file=sys.stderr)


@contextmanager
def status(text: str) -> Iterator[None]:
    """Say on a terminal what is taking so long. Not a spinner, which would draw over the hub's progress bars."""
    shown = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    if shown:
        print(f"\x1b[2m{text}…\x1b[0m", end="\r", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Rows of a name, a verdict and a detail. In a pipe each stays on one line, for grep."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        widths = [max(len(row[column]) for row in cells) for column in (0, 1)]
        for name, verdict, detail in cells:
            print(f"  {name:{widths[0]}}  {verdict:{widths[1]}}  {detail}".rstrip())
        return
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    colours = {"ok": "green", "skipped": "dim", "warning": "yellow"}
    columns = Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold")
    table = Table(*columns, box=None, show_header=False, padding=(0, 0, 0, 2))
    for name, verdict, detail in cells:
        table.add_row(Text(name), Text(verdict, colours.get(verdict, "red")), Text(detail))
    Console().print(table)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say("warning", record.getMessage())


@contextmanager
def library_notes() -> Iterator[None]:
    """Show what the tokenizer has to say, and silence the chatter of other libraries unless the user asked for it."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("TQDM_DISABLE", "1")  # transformers unpacks GGUF weights under a bar of its own
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            encoding=sys.stdout.encoding if sys.stdout.isatty() else "utf-8", errors="backslashreplace"
        )
    logger, handler = logging.getLogger("structout.tokenizer"), _Notes(logging.WARNING)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings(action=None if sys.warnoptions else "ignore"):
            warnings.filterwarnings("default", "structout's core is not compiled")
            yield
    finally:
        logger.removeHandler(handler)
