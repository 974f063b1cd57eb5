"""The llguidance engine. It does its work at each mask, and builds its lexer as it goes."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from structout.backends.lark import LarkPrinter
from structout.backends.protocol import EngineError
from structout.backends.vocabulary import marked_pieces, row_words
from structout.core.masks.rows import Row
from structout.errors import GrammarError
from structout.meter import current_meter
from structout.syntax.expr import Expr
from structout.tokenizer import Tokenizer

# Copies of a matcher share one lexer, which only grows, and which fails for all of them once it is past a limit.
# So the shared lexer has a small budget, and a cursor that meets its end goes on with a lexer of its own.
_SHARED = LLParserLimits(
    max_lexer_states=20_000,
    max_items_in_row=20_000,
    step_max_items=500_000,
    initial_lexer_fuel=4_000_000,
    step_lexer_fuel=1_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)
_PRIVATE = LLParserLimits(
    max_lexer_states=250_000,
    max_items_in_row=100_000,
    step_max_items=5_000_000,
    initial_lexer_fuel=4_000_000,
    step_lexer_fuel=10_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)
_FAILURE = "llguidance reached a limit on its work: the grammar is too ambiguous or too complex here"


class _Vocabulary:
    """The table in the form that `TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokens = marked_pieces(tokenizer)
        self.eos_token_id = len(self.tokens) - 1

    def __call__(self, text: bytes) -> list[int]:
        return []  # the engine encodes only to force tokens, which our grammars turn off


class LlguidanceBackend:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._words = row_words(tokenizer)
        self._tokenizer = LLTokenizer(TokenizerWrapper(_Vocabulary(tokenizer)))

    def compile(self, root: Expr) -> "_Program":
        printer = LarkPrinter()
        program = _Program(self._tokenizer, self._words, printer.print(root), printer.exact)
        current_meter().check()
        if program.template.is_error():
            raise GrammarError("the grammar is too large or too deep for llguidance")
        return program


class _Program:
    def __init__(self, tokenizer: LLTokenizer, words: int, lark: str, exact: bool) -> None:
        self._tokenizer, self._lark = tokenizer, lark
        self.words, self.exact = words, exact
        self.fills = 0
        self.template = self.build(_SHARED)

    @property
    def nbytes(self) -> int:
        """The engine does not say. These figures are fitted to resident memory, most of which is the lexer's."""
        return 80_000 + 100 * len(self._lark) + 5000 * min(self.fills, 1600)

    def build(self, limits: LLParserLimits) -> LLMatcher:
        return LLMatcher(self._tokenizer, self._lark, log_level=0, limits=limits)

    def cursor(self) -> "_Cursor":
        template = self.template
        return _Cursor(self, template, template.deep_copy(), [])


class _Cursor:
    __slots__ = ("_matcher", "_origin", "_program", "_tokens")

    def __init__(self, program: _Program, origin: LLMatcher | None, matcher: LLMatcher, tokens: list[int]) -> None:
        self._program, self._origin, self._matcher, self._tokens = program, origin, matcher, tokens

    def advance(self, tokens: Sequence[int]) -> int:
        taken = self._matcher.try_consume_tokens(cast("list[int]", tokens))
        if taken < len(tokens) and self._has_failed(tokens[taken]):
            taken = self._start_over().try_consume_tokens(cast("list[int]", tokens))
            if taken < len(tokens) and self._has_failed(tokens[taken]):
                raise EngineError(_FAILURE)
        self._tokens += tokens[:taken]
        return taken

    def retreat(self, count: int) -> None:
        del self._tokens[len(self._tokens) - count :]
        if not self._matcher.rollback(count):
            self._start_over()
            self._check()

    def fill(self, row: Row) -> None:
        self._program.fills += 1
        mask = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            mask = self._start_over().compute_bitmask()
            self._check()
        row[:] = np.frombuffer(mask, np.int32, self._program.words)

    def can_end(self) -> bool:
        accepting = self._matcher.is_accepting()
        if not accepting and self._matcher.is_error():
            accepting = self._start_over().is_accepting()
            self._check()
        return accepting

    def fork(self) -> "_Cursor":
        return _Cursor(self._program, self._origin, self._matcher.deep_copy(), self._tokens.copy())

    def _has_failed(self, refused: int) -> bool:
        """A lexer that is past its limit refuses tokens in silence. Only insisting on one brings out the cause."""
        probe = self._matcher.deep_copy()
        probe.consume_token(refused)
        return self._matcher.is_error() or probe.get_error().startswith("lexer error")

    def _start_over(self) -> LLMatcher:
        """Come back to this place with a new lexer, and give the cursors that come later a new one too."""
        program = self._program
        if program.template is self._origin:
            program.template = program.build(_SHARED)
        self._origin, self._matcher = None, program.build(_PRIVATE)
        self._matcher.consume_tokens(self._tokens)
        return self._matcher

    def _check(self) -> None:
        if self._matcher.is_error():
            raise EngineError(_FAILURE)
