"""The xgrammar engine. It works out the mask of each place in the grammar when that is first needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xgrammar import GrammarCompiler, GrammarMatcher, TokenizerInfo

from structout.backends.ebnf import EbnfPrinter
from structout.backends.protocol import EngineError
from structout.backends.vocabulary import marked_pieces, row_words
from structout.core.masks.rows import Row
from structout.errors import GrammarError
from structout.meter import current_meter
from structout.syntax.expr import Expr
from structout.tokenizer import Tokenizer

_FAILURE = "xgrammar failed in mid-request"


class XgrammarBackend:
    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = marked_pieces(tokenizer)
        self._words = row_words(tokenizer)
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
        return _Program(compiled, self._words, printer.exact)


class _Program:
    def __init__(self, compiled: Any, words: int, exact: bool) -> None:
        self._compiled, self._words, self.exact = compiled, words, exact

    @property
    def nbytes(self) -> int:
        return int(1.3 * self._compiled.memory_size_bytes)  # the engine leaves out its containers' overhead

    def cursor(self) -> "_Cursor":
        return _Cursor(GrammarMatcher(self._compiled), self._words)


class _Cursor:
    __slots__ = ("_words", "matcher")

    def __init__(self, matcher: Any, words: int) -> None:
        self.matcher, self._words = matcher, words

    def advance(self, tokens: Sequence[int]) -> int:
        accept = self.matcher.accept_token
        try:
            for taken, token in enumerate(tokens):
                if not accept(token):
                    return taken
        except RuntimeError:
            raise EngineError(_FAILURE) from None
        return len(tokens)

    def retreat(self, count: int) -> None:
        self.matcher.rollback(count)

    def fill(self, row: Row) -> None:
        wider = np.empty(self._words + 1, np.int32)
        try:
            self.matcher.fill_next_token_bitmask(wider)
        except RuntimeError:
            raise EngineError(_FAILURE) from None
        row[:] = wider[:-1]

    def can_end(self) -> bool:
        return bool(self.matcher.is_completed())

    def fork(self) -> "_Cursor":
        return _Cursor(self.matcher.fork(), self._words)
