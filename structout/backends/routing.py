"""Which engine gets a grammar."""

from structout.backends.loading import BACKENDS, load_backend
from structout.backends.protocol import Backend, BackendChoice, Program
from structout.errors import GrammarError
from structout.meter import current_meter
from structout.syntax.expr import Expr
from structout.tokenizer import Tokenizer


def compile_program(root: Expr, tokenizer: Tokenizer, backend: BackendChoice) -> tuple[Backend, Program]:
    """With "auto", the fastest engine that takes the grammar.

    A wide program is not passed over for an exact one, since llguidance is exact on all that the others are.
    """
    reasons = []
    for name in BACKENDS if backend == "auto" else (backend,):
        try:
            with current_meter().stopped_clock():
                engine = load_backend(name, tokenizer)
            return engine, engine.compile(root)
        except GrammarError as refusal:
            if backend != "auto":
                raise
            reasons.append(refusal.reason)
    raise GrammarError(f"no backend takes this grammar: {'; '.join(reasons)}")
