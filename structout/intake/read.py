"""Any spec as an expression."""

from typing import NamedTuple

from structout.errors import GrammarError, LimitError
from structout.intake.stand_ins import Spec
from structout.meter import current_meter, spend
from structout.pattern.automaton import is_live
from structout.pattern.parse import parse_whole
from structout.pattern.terms import Term, words
from structout.schema.form import Unenforced
from structout.specs import Choice, Ebnf, JsonSchema, Lark, Regex, StructuralTag
from structout.syntax.expr import Expr
from structout.syntax.gbnf import read_gbnf
from structout.syntax.lark import read_lark
from structout.syntax.schemas import SchemaReader
from structout.syntax.stops import end_at_stop_tokens
from structout.tokenizer import Tokenizer
from structout.tools.grammar.turn import read_tools
from structout.tools.spec import Tools
from structout.tools.tags.read import read_tag


class Syntax(NamedTuple):
    root: Expr
    unenforced: tuple[Unenforced, ...] = ()
    warnings: tuple[str, ...] = ()


def read(spec: Spec, tokenizer: Tokenizer) -> Syntax:
    """Call this under a running `Meter`. The tokenizer says which markers are special tokens."""
    allowed = current_meter().limits.spec_bytes
    if (size := spec.nbytes) > allowed:
        raise LimitError(f"the spec is {size:,} bytes long, and {allowed:,} are allowed", "spec_bytes", size)
    schemas = SchemaReader()
    root = _expression(spec, tokenizer, schemas)
    if isinstance(root, Term) and not is_live(root):
        raise GrammarError("no text matches the spec")
    return Syntax(root, tuple(schemas.unenforced), tuple(schemas.warnings))


def _expression(spec: Spec, tokenizer: Tokenizer, schemas: SchemaReader) -> Expr:
    match spec:
        case JsonSchema():
            return schemas.whole(spec)
        case Regex():
            return parse_whole(spec.pattern, spec.flags)
        case Choice():
            spend(len(spec.options) // 4)
            return words(spec.options)
        case Ebnf():
            return read_gbnf(spec.text, tokenizer)
        case Lark():
            return read_lark(spec.text, lambda schema: schemas.read(JsonSchema(schema)), tokenizer)
        case StructuralTag():
            return end_at_stop_tokens(read_tag(spec, tokenizer, schemas), tokenizer.stop_tokens)
        case Tools():
            return end_at_stop_tokens(read_tools(spec, tokenizer, schemas), tokenizer.stop_tokens)
