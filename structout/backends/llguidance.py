"""The llguidance engine. It does its work at each mask, and builds its lexer as it goes."""

from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from structout.backends.lark import LarkPrinter
from structout.backends.protocol import EngineError
from structout.backends.vocabulary import marked_pieces
from structout.core.masks.rows import Row
from structout.errors import GrammarError
from structout.meter import current_meter
from structout.syntax.expr import Expr
from structout.tokenizer import Tokenizer

_LIMITS = LLParserLimits(
    max_lexer_states=20_000,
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
        self._tokenizer = LLTokenizer(TokenizerWrapper(_Vocabulary(tokenizer)))

    def compile(self, root: Expr) -> "_Program":
        printer = LarkPrinter()
        program = _Program(self._tokenizer, printer.print(root), printer.exact)
        current_meter().check()
        return program


class _Program:
    """Cursors are copies of one matcher. They share its lexer, which only grows, and fails for all when it is full."""

    def __init__(self, tokenizer: LLTokenizer, lark: str, exact: bool) -> None:
        self._tokenizer, self._lark, self.exact = tokenizer, lark, exact
        self.renew()
        if self.template.is_error():
            raise GrammarError("the grammar is too large or too deep for llguidance")

    def renew(self) -> None:
        self.template, self.fills = LLMatcher(self._tokenizer, self._lark, log_level=0, limits=_LIMITS), 0

    @property
    def nbytes(self) -> int:
        """The engine does not say. These figures are fitted to resident memory, most of which is the lexer's."""
        return 80_000 + 100 * len(self._lark) + 5000 * min(self.fills, 1600)

    def cursor(self) -> "_Cursor":
        return _Cursor(self, template := self.template, template.deep_copy())


class _Cursor:
    def __init__(self, program: _Program, template: LLMatcher, matcher: LLMatcher) -> None:
        self._program, self._template, self._matcher = program, template, matcher

    def advance(self, tokens: Sequence[int]) -> int:
        taken = self._matcher.try_consume_tokens(list(tokens))
        if taken < len(tokens):
            # A full lexer refuses tokens in silence. Only insisting on one brings out the cause.
            probe = self._matcher.deep_copy()
            probe.consume_token(tokens[taken])
            self._check(probe.get_error().startswith("lexer error"))
        return taken

    def retreat(self, count: int) -> None:
        self._check(not self._matcher.rollback(count))

    def fill(self, row: Row) -> None:
        self._program.fills += 1
        row[:] = np.frombuffer(self._matcher.compute_bitmask(), np.int32, len(row))
        self._check()

    def can_end(self) -> bool:
        return self._matcher.is_accepting()

    def fork(self) -> "_Cursor":
        return _Cursor(self._program, self._template, self._matcher.deep_copy())

    def _check(self, has_failed: bool = False) -> None:
        if has_failed or self._matcher.is_error():
            if self._program.template is self._template:  # Later cursors get a new lexer.
                self._program.renew()
            raise EngineError(_FAILURE)
