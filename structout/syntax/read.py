"""Any spec as an expression."""

from typing import TYPE_CHECKING, NamedTuple

from structout.errors import GrammarError, LimitError
from structout.limits import current_meter, spend
from structout.pattern.automaton import is_live
from structout.pattern.parse import parse_whole
from structout.pattern.terms import Term, words
from structout.schema.form import Unenforced
from structout.specs import Choice, Ebnf, JsonSchema, Lark, Regex, Spec
from structout.syntax.expr import Expr, Json

if TYPE_CHECKING:
    from structout.tokenizer import Tokenizer


class Syntax(NamedTuple):
    root: Expr
    unenforced: tuple[Unenforced, ...] = ()
    warnings: tuple[str, ...] = ()


def read(spec: Spec, tokenizer: "Tokenizer") -> Syntax:
    """Call this under a running `Meter`. The tokenizer only says which names are special tokens."""
    allowed = current_meter().limits.spec_bytes
    if (size := spec.nbytes) > allowed:
        raise LimitError(f"the spec is {size:,} bytes long, and {allowed:,} are allowed", "spec_bytes", size)
    syntax = _read(spec, tokenizer)
    if isinstance(syntax.root, Term) and not is_live(syntax.root):
        raise GrammarError("no text matches the spec")
    return syntax


def _read(spec: Spec, tokenizer: "Tokenizer") -> Syntax:
    match spec:
        case JsonSchema():
            from structout.schema.compile import normalize

            ordered = spec.key_order == "schema"
            form = normalize(
                spec.schema, ordered=ordered, strict=spec.strict, closed=spec.closed, registry=spec.registry
            )
            return Syntax(Json(form.root, spec.max_whitespace), tuple(form.unenforced), tuple(form.warnings))
        case Regex():
            return Syntax(parse_whole(spec.pattern, spec.flags))
        case Choice():
            spend(len(spec.options) // 4)
            return Syntax(words(spec.options))
        case Ebnf():
            from structout.syntax.gbnf import read_gbnf

            return Syntax(read_gbnf(spec.text))
        case Lark():
            from structout.syntax.lark import read_lark

            return Syntax(read_lark(spec.text))
