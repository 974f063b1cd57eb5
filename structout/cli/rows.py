"""Reads the rows of a CSV or JSONL file."""

import csv
import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from structout.cli.terminal import CommandError, say
from structout.errors import GrammarError
from structout.specs.files import text_of_file

Row: TypeAlias = dict[str, Any]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 10
"""How many rows are searched for the header. A spreadsheet may have a title above it."""
_parse_json = json.JSONDecoder(parse_constant=lambda _: None).decode  # Python writes a missing number as NaN.


def read_rows(path: Path, columns: Sequence[str]) -> list[Row]:
    """All rows but the empty ones. `columns` are those that the prompt names, which the file must have."""
    try:
        text = text_of_file(path.read_bytes())
        is_jsonl = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith("{")
        return _jsonl_rows(text, columns) if is_jsonl else _csv_rows(text, columns)
    except (CommandError, GrammarError) as error:
        raise CommandError(f"{path}: {error}") from None


def _check_columns(wanted: Sequence[str], found: Collection[str]) -> None:
    if missing := [name for name in wanted if name not in found]:
        listing = ", ".join(repr(name[:40]) for name in islice(found, 30)) or "none"
        advice = "for braces that are text, write {{ and }}"
        raise CommandError(f"there is no column {missing[0]!r}; it has {listing} ({advice})")


def _jsonl_rows(text: str, columns: Sequence[str]) -> list[Row]:
    rows = []
    for number, line in enumerate(text.split("\n"), 1):  # splitlines would also split at U+2028, inside a string.
        if not line.strip():
            continue
        try:
            row = _parse_json(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise CommandError(f"line {number} is not JSON ({cause}); each line must hold one object") from None
        if not isinstance(row, dict):
            raise CommandError(f"line {number} is not a JSON object; each line must hold one")
        rows.append(row)
    if rows:
        _check_columns(columns, dict.fromkeys(name for row in rows for name in row))
    return rows


class _Record(NamedTuple):
    line: int
    cells: list[str]
    """Without the empty ones at the end, which some programs write and others leave out."""

    @property
    def names(self) -> list[str]:
        return [cell.strip() for cell in self.cells]


def _csv_rows(text: str, columns: Sequence[str]) -> list[Row]:
    """The delimiter is the one that gives the prompt's columns.

    csv.Sniffer goes by frequencies, which the commas of prose mislead. Under a header of one column all delimiters
    give it, and the first that splits no row is right.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = [f"{line}\n" for line in text.split("\n")]
    headers = {delimiter: _header(lines, delimiter, columns) for delimiter in _DELIMITERS}
    widest = max(headers.values(), key=lambda header: _fit(header, columns))
    _check_columns(columns, widest.names)
    errors = []
    for delimiter, header in headers.items():
        if _fit(header, columns) == _fit(widest, columns):
            is_spaced = {cell[:1] for cell in header.cells[1:]} == {" "}  # as in "id, text"
            try:
                return _table(header, list(_records(lines, delimiter, strict=True, skipinitialspace=is_spaced)))
            except CommandError as error:
                errors.append(error)
    raise errors[0]


def _fit(header: _Record, columns: Sequence[str]) -> tuple[int, int]:
    return len(set(columns) & set(header.names)), len(header.cells)


def _header(lines: list[str], delimiter: str, columns: Sequence[str]) -> _Record:
    """The first row that has all of `columns`, or else the very first."""
    top = list(islice(_records(lines, delimiter), _HEADER_WITHIN)) or [_Record(1, [])]
    return next((record for record in top if set(columns) <= set(record.names)), top[0])


def _records(lines: list[str], delimiter: str, **dialect: Any) -> Iterator[_Record]:
    reader, line = csv.reader(lines, delimiter=delimiter, **dialect), 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield _Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        advice = 'a cell that opens with " must end with one, and have "" for each inside'
        raise CommandError(f"the row at line {line} has a stray quote; {advice}") from None


def _table(header: _Record, records: list[_Record]) -> list[Row]:
    body, width = [record for record in records if record.line > header.line], len(header.cells)
    for line, cells in body:
        if len(cells) > width:
            advice = "name every column, and put quotes around a cell that holds the delimiter"
            raise CommandError(f"line {line} has {len(cells)} cells, and the header {width}; {advice}")
        cells.extend([""] * (width - len(cells)))
    names = {at: name for at, name in enumerate(header.names) if name or any(row.cells[at] for row in body)}
    name, count = Counter(names.values()).most_common(1)[0]
    if count > 1:
        raise CommandError(f"{count} columns are named {name!r}; give each a name of its own")
    if records[0].line < header.line:
        say("warning", f"the header is at line {header.line}, and what stands above it is skipped")
    return [{name: row.cells[at] for at, name in names.items()} for row in body]
