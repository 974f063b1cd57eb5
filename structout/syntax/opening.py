"""The space with which a SentencePiece model opens its text, and which decoding drops."""

from structout.pattern import terms
from structout.pattern.automaton import derive
from structout.pattern.search import is_live
from structout.pattern.terms import ANYTHING, Term
from structout.syntax.expr import Expr, Sequence, children, loop, sequence, walk
from structout.syntax.rules import with_a_text

_SPACE = terms.literal(" ")


def with_opening_space(root: Expr) -> Expr:
    """Texts that decode to one of `root`, for a tokenizer that drops a leading space."""
    spaced = [term for term in _leading_terms(root) if is_live(derive(term, " "))]
    if not spaced:
        return sequence(loop(_SPACE, 0, 1), root)
    if isinstance(root, Term):
        unspaced = terms.both(root, terms.negate(terms.concat(_SPACE, ANYTHING)))
        return terms.either(terms.concat(_SPACE, root), unspaced)
    if any(is_live(terms.both(derive(term, " "), terms.negate(term))) for term in spaced):
        return sequence(_SPACE, root)  # The grammar needs its own space, so the one that is dropped must be another.
    return root  # Free text comes first, which can do without a space.


def _leading_terms(root: Expr) -> list[Term]:
    """The terms that a text's first character may belong to."""
    nullable = with_a_text(walk(root), lambda leaf: isinstance(leaf, Term) and leaf.nullable)
    leading, known = [root], {root}
    for expr in leading:
        for part in children(expr):
            if part not in known:
                known.add(part)
                leading.append(part)
            if isinstance(expr, Sequence) and part not in nullable:
                break
    return [expr for expr in leading if isinstance(expr, Term)]
