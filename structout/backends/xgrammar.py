"""The xgrammar engine. It works out the mask of each place in the grammar when that is first needed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xgrammar import GrammarCompiler, GrammarMatcher, TokenizerInfo

from structout.backends.ebnf import EbnfPrinter
from structout.backends.vocabulary import marked_pieces
from structout.core.masks.rows import Row
from structout.errors import GrammarError
from structout.meter import current_meter
from structout.syntax.expr import Expr
from structout.tokenizer import Tokenizer


class XgrammarBackend:
    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = marked_pieces(tokenizer)
        vocabulary = TokenizerInfo(pieces, stop_token_ids=[len(pieces) - 1])
        self._compiler = GrammarCompiler(
            vocabulary, max_threads=1, cache_enabled=False, enable_dynamic_compilation=True
        )

    def compile(self, root: Expr) -> "_Program":
        printer = EbnfPrinter()
        ebnf = printer.print(root)
        try:
            compiled = self._compiler.compile_grammar(ebnf)
        except RuntimeError:
            raise GrammarError("the grammar is too large or too deep for xgrammar") from None
        current_meter().check()
        return _Program(compiled, printer.exact)


class _Program(NamedTuple):
    compiled: Any
    exact: bool

    @property
    def nbytes(self) -> int:
        return int(1.3 * self.compiled.memory_size_bytes)  # The engine leaves out its containers' overhead.

    def cursor(self) -> "_Cursor":
        return _Cursor(GrammarMatcher(self.compiled))


class _Cursor(NamedTuple):
    matcher: Any

    def advance(self, tokens: Sequence[int]) -> int:
        return next((taken for taken, token in enumerate(tokens) if not self.matcher.accept_token(token)), len(tokens))

    def retreat(self, count: int) -> None:
        self.matcher.rollback(count)

    def fill(self, row: Row) -> None:
        wider = np.empty(len(row) + 1, np.int32)  # The engine's end token has a word of its own.
        self.matcher.fill_next_token_bitmask(wider)
        row[:] = wider[:-1]

    def can_end(self) -> bool:
        return bool(self.matcher.is_completed())

    def fork(self) -> "_Cursor":
        return _Cursor(self.matcher.fork())
