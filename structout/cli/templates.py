"""A prompt with places for the cells of a row."""

import json
import re
from collections.abc import Mapping
from typing import Any

# A brace before a quote or a space opens no place, so a prompt may show JSON.
_PLACE = r"\{(?P<column>[^{}\s\"'][^{}\n]*)\}"


class Template:
    """`{column}` stands for a cell. As in Python, `{{` and `}}` stand for braces."""

    def __init__(self, text: str) -> None:
        self._text = text
        # Nested JSON ends in }} too, but never has {{.
        self._syntax = re.compile(r"\{\{|\}\}|" + _PLACE if "{{" in text else _PLACE)
        self.columns = list(dict.fromkeys(filter(None, self._syntax.findall(text))))

    def fill(self, row: Mapping[str, Any]) -> str:
        """In one pass, so that braces in a cell stay text."""
        return self._syntax.sub(lambda part: _text(row[part["column"]]) if part["column"] else part[0][0], self._text)


def _text(cell: Any) -> str:
    return cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell, ensure_ascii=False)
