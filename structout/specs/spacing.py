"""Specs whose JSON may have only some kinds of whitespace, as a server's `whitespace_pattern` asks."""

from dataclasses import dataclass
from typing import Any

from structout.specs.kinds import JsonSchema
from structout.specs.tags import StructuralTag


@dataclass(frozen=True, init=False)
class SpacedJsonSchema(JsonSchema):
    blanks: str = ""

    def __init__(self, schema: object, *, blanks: str, **options: Any) -> None:
        super().__init__(schema, **options)
        vars(self).update(blanks=blanks)


@dataclass(frozen=True, init=False)
class SpacedStructuralTag(StructuralTag):
    blanks: str

    def __init__(self, tag: object, *, blanks: str, **options: Any) -> None:
        super().__init__(tag, **options)
        vars(self).update(blanks=blanks)
