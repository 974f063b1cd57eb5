"""The file of answers: a line of JSON for each row, in order. docs/cli.md has the format, which must stay readable."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO, TypeAlias

from structout.cli.rows import Row
from structout.cli.terminal import CommandError

Result: TypeAlias = dict[str, Any]
"""What stands beside `input`: an `answer` or an `error`."""

_OPENING = b'{"input"'
_LINE_BREAKS = "\x85\u2028\u2029"
"""JSON leaves these as they are, but some programs end a line at them."""
_as_json = json.JSONEncoder(ensure_ascii=False).encode
_canonical = json.JSONEncoder(sort_keys=True).encode
"""Rows are compared as text, because Python holds `true` and `1` equal."""


class AnswerFile:
    """Lines are only ever appended, so an interruption leaves the first `done` rows and at most part of one more."""

    def __init__(self, file: BinaryIO, rows: Sequence[Row]) -> None:
        """`file` is open to read and append. It is not changed unless all of it belongs to `rows`."""
        self._file, self._rows = file, rows
        self.done = 0
        self.failed: list[int] = []
        """The numbers of the lines that have an error."""
        self._lock()
        self._resume()

    def append(self, results: Iterable[Result]) -> None:
        """Write the lines of the next rows, through to the disk."""
        for result in results:
            line = _as_json({"input": self._rows[self.done]} | result)
            for char in _LINE_BREAKS:
                line = line.replace(char, f"\\u{ord(char):04x}")
            self._file.write(f"{line}\n".encode(errors="backslashreplace"))  # That is JSON's escape of a surrogate.
            self._count(result)
        self._file.flush()
        os.fsync(self._file.fileno())

    def _count(self, result: Result) -> None:
        self.done += 1
        if "error" in result:
            self.failed.append(self.done)

    def _lock(self) -> None:
        """Two runs at once would double rows. The lock ends with the process, however that ends."""
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CommandError(f"another run is writing {self._file.name}") from None

    def _resume(self) -> None:
        self._file.seek(0)
        line = b"\n"
        for line in self._file:
            if self.done == len(self._rows):
                raise self._foreign(f"it has more lines than the input's {self.done:,} rows")
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                if not line.endswith(b"\n") and _OPENING.startswith(line[: len(_OPENING)]):
                    self._file.truncate(self._file.seek(-len(line), os.SEEK_END))  # It was interrupted in this line.
                    return
                record = None
            self._check(record)
            self._count(record)
        if not line.endswith(b"\n"):
            self._file.write(b"\n")

    def _check(self, record: Any) -> None:
        number = self.done + 1
        if not (isinstance(record, dict) and "input" in record and ("answer" in record) != ("error" in record)):
            raise self._foreign(f"line {number} is not a row with its answer")
        if _canonical(record["input"]) != _canonical(self._rows[self.done]):
            raise self._foreign(f"line {number} is not about row {number}")

    def _foreign(self, reason: str) -> CommandError:
        return CommandError(f"{self._file.name} is not the output of this input: {reason}; choose another --output")
