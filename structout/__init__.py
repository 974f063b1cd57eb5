"""Make a language model's output obey a JSON Schema, a regex or a grammar.

Public is what `__all__` names here and in `structout.hosts`, with the members that docs/api.md lists.
"""

import logging

from structout.compiler import compile
from structout.errors import GrammarError, LimitError, StructoutError, TokenizerError
from structout.grammar import Grammar
from structout.intake.requests import from_openai, from_vllm
from structout.kernels import BatchMask, apply_bitmask, constrain_logits
from structout.limits import Limits
from structout.manager import StructuredOutputManager
from structout.matcher import Matcher
from structout.options import DraftTree, Reasoning
from structout.smoke_test import smoke
from structout.specs import Choice, Ebnf, JsonSchema, Lark, Regex, StructuralTag
from structout.tokenizer import Tokenizer, detokenize_batch, load_tokenizer
from structout.tools.detection import detect_tool_format
from structout.tools.spec import Tools
from structout.version import __version__ as __version__

__all__ = [
    "BatchMask",
    "Choice",
    "DraftTree",
    "Ebnf",
    "Grammar",
    "GrammarError",
    "JsonSchema",
    "Lark",
    "LimitError",
    "Limits",
    "Matcher",
    "Reasoning",
    "Regex",
    "StructoutError",
    "StructuralTag",
    "StructuredOutputManager",
    "Tokenizer",
    "TokenizerError",
    "Tools",
    "apply_bitmask",
    "compile",
    "constrain_logits",
    "detect_tool_format",
    "detokenize_batch",
    "from_openai",
    "from_vllm",
    "load_tokenizer",
    "smoke",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
