"""What a caller asks for, as frozen values, and the forms in which callers write it."""

from structout.specs.call_parser import Reply, ToolCall
from structout.specs.kinds import Choice, Ebnf, JsonSchema, Lark, Regex
from structout.specs.requests import from_openai, from_vllm
from structout.specs.stand_ins import Spec, as_spec, load_spec
from structout.specs.tags import StructuralTag
from structout.specs.tools import Tools

__all__ = [
    "Choice",
    "Ebnf",
    "JsonSchema",
    "Lark",
    "Regex",
    "Reply",
    "Spec",
    "StructuralTag",
    "ToolCall",
    "Tools",
    "as_spec",
    "from_openai",
    "from_vllm",
    "load_spec",
]
