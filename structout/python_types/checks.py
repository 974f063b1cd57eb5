"""What the schema of a Python type says beyond the standard, and how to read it back."""

from typing import Any, NamedTuple

LEFT_TO_PYTHON = "$leftToPython"
"""The keyword, at the root, that lists the checks which no grammar can make."""
AS_WRITTEN = "x-pattern"
"""The keyword that keeps the author's regex beside its translation."""
DECIMAL = "x-decimal"
"""The keyword that marks a `Decimal`, whose digits must not pass through a float."""
QUOTE = "x-quote"
"""The keyword that makes a string a passage of the source."""
SOURCE = "x-source"
"""The keyword, at the root, that holds the source."""


class PythonCheck(NamedTuple):
    """A check that only pydantic makes. It `warns` if it is one of pydantic's own that most answers would fail."""

    keyword: str
    reason: str
    warns: bool = False
    pointer: str = ""


def python_checks(schema: Any) -> list[PythonCheck]:
    """A client may send any schema, so what is not of our making is passed over."""
    entries = schema.get(LEFT_TO_PYTHON) if isinstance(schema, dict) else None
    if not isinstance(entries, list):
        return []
    kinds = PythonCheck.__annotations__
    return [
        PythonCheck(**entry)
        for entry in entries
        if isinstance(entry, dict) and {name: type(value) for name, value in entry.items()} == kinds
    ]
