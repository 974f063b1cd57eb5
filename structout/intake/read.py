"""Any spec as an expression."""

from typing import NamedTuple

from structout.errors import GrammarError, LimitError
from structout.intake.stand_ins import Spec
from structout.intake.writable import Writable, writable_chars
from structout.meter import current_meter, spend
from structout.pattern.charset import ALL_CHARS
from structout.pattern.dialects import parse_python
from structout.pattern.parse import parse_whole
from structout.pattern.search import is_live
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


def read(spec: Spec, tokenizer: Tokenizer, for_engine: bool = False) -> Syntax:
    """Call this under a running `Meter`. The tokenizer says which markers are special, and what can be spelled."""
    allowed = current_meter().limits.spec_bytes
    if (size := spec.nbytes) > allowed:
        raise LimitError(f"the spec is {size:,} bytes long, and {allowed:,} are allowed", "spec_bytes", size)
    members = writable_chars(tokenizer)
    writable = None if members == ALL_CHARS else Writable(members)
    schemas = SchemaReader(writable)
    root = _expression(spec, tokenizer, schemas, for_engine)
    if isinstance(root, Term) and not is_live(root):
        raise GrammarError("no text matches the spec")
    if writable:
        root = writable.grammar(root)
        schemas.warnings += writable.warnings()
    return Syntax(root, tuple(schemas.unenforced), tuple(schemas.warnings))


def _expression(spec: Spec, tokenizer: Tokenizer, schemas: SchemaReader, for_engine: bool) -> Expr:
    match spec:
        case JsonSchema():
            return schemas.whole(spec)
        case Regex():
            return parse_python(spec.pattern, spec.flags) if spec.flags else parse_whole(spec.pattern)
        case Choice():
            spend(len(spec.options) // 4)
            return words(spec.options)
        case Ebnf():
            return read_gbnf(spec.text, tokenizer)
        case Lark():
            return read_lark(spec.text, lambda schema: schemas.read(JsonSchema(schema)), tokenizer)
        case StructuralTag():
            return end_at_stop_tokens(read_tag(spec, tokenizer, schemas, for_engine=for_engine), tokenizer.stop_tokens)
        case Tools():
            return end_at_stop_tokens(read_tools(spec, tokenizer, schemas), tokenizer.stop_tokens)
