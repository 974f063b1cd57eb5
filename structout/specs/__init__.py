"""What a caller asks for, as frozen values, and the forms in which callers write it."""

from structout.specs.kinds import Choice, Ebnf, JsonSchema, Lark, Regex
from structout.specs.stand_ins import Spec, as_spec, load_spec

__all__ = ["Choice", "Ebnf", "JsonSchema", "Lark", "Regex", "Spec", "as_spec", "load_spec"]
