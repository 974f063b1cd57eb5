"""The spec in xgrammar's structural tag format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from structout.errors import GrammarError
from structout.specs.files import document
from structout.specs.kinds import JsonSpec, KeyOrder
from structout.specs.recent import remembered
from structout.specs.snapshot import plain_data, size_of, snapshot


@dataclass(frozen=True, init=False)
class StructuralTag(JsonSpec):
    """Text, tags and JSON values, laid out by `tag`: a dict, JSON text, a file, or xgrammar's own object.

    The options are those of `JsonSchema`, for the schemas inside.
    """

    def __init__(
        self,
        tag: object,
        *,
        key_order: KeyOrder = "auto",
        strict: bool = True,
        closed: bool = False,
        max_whitespace: int = 64,
    ) -> None:
        self._set_options(key_order, strict, closed, max_whitespace)
        vars(self).update(text=_tag_text(tag))

    @property
    def tag(self) -> dict[str, Any]:
        """A new copy each time."""
        tag: dict[str, Any] = json.loads(self.text)
        return tag

    @property
    def nbytes(self) -> int:
        return size_of(self.text)


@remembered
def _tag_text(source: object) -> str:
    if not isinstance(tag := plain_data(document(source)), Mapping):
        raise GrammarError(f"a structural tag is an object, not a value of type {type(tag).__name__}", "")
    return snapshot(tag)
