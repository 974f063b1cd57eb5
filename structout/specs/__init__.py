"""What a caller asks for, as frozen values, and the files in which callers write it."""

from structout.specs.kinds import Choice, Ebnf, JsonSchema, Lark, Regex
from structout.specs.tags import StructuralTag

__all__ = ["Choice", "Ebnf", "JsonSchema", "Lark", "Regex", "StructuralTag"]
