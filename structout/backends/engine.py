"""One grammar in a named engine, as the core sees it: a second recogniser, whose consent a token needs too."""

import logging
from copy import copy

import numpy as np

from structout.backends.loading import load_backend
from structout.backends.protocol import BackendName, Cursor, EngineError, Program
from structout.backends.vocabulary import row_words
from structout.core.masks.rows import Row
from structout.core.masks.vocabulary import Vocabulary
from structout.limits import Limits
from structout.meter import clock, current_meter
from structout.syntax.context_free import for_an_engine
from structout.syntax.expr import Expr

logger = logging.getLogger(__name__)

_TOKENS_AT_ONCE = 16


class GrammarEngine:
    """Making one compiles the grammar, under the running meter. It raises `GrammarError` if the engine refuses."""

    def __init__(self, root: Expr, name: BackendName, vocabulary: Vocabulary, limits: Limits) -> None:
        self._vocabulary = vocabulary
        self._limits = limits
        with current_meter().stopped_clock():
            backend = load_backend(name, vocabulary.tokenizer)
        self._program = backend.compile(for_an_engine(root, vocabulary.tokenizer))

    @property
    def nbytes(self) -> int:
        return self._program.nbytes

    def cursor(self) -> "LaggingCursor":
        return LaggingCursor(self._program, self._vocabulary, self._limits)


class LaggingCursor:
    """An engine's cursor that is left behind while masks come from the cache, and catches up when one is new."""

    def __init__(self, program: Program, vocabulary: Vocabulary, limits: Limits) -> None:
        self._program = program
        self._vocabulary = vocabulary
        self._limits = limits
        self._cursor: Cursor | None = None
        self._tokens: list[int] = []
        self._is_too_slow = False

    def mask_after(self, tokens: list[int]) -> Row | None:
        if self._is_too_slow:
            return None
        cursor, known, self._cursor, self._tokens = self._cursor, self._tokens, None, []
        # Engines know only the tokenizer's size, and the model may have more logits or fewer.
        theirs, ours = row_words(self._vocabulary.tokenizer), self._vocabulary.words
        row = np.zeros(max(theirs, ours), np.int32)
        try:
            cursor = cursor or self._program.cursor()
            shared = len(known)
            if known != tokens[:shared]:  # The sequence has been rolled back.
                pairs = enumerate(zip(known, tokens, strict=False))
                shared = next((at for at, (old, new) in pairs if old != new), len(tokens))
                cursor.retreat(len(known) - shared)
            if not self._catch_up(cursor, tokens[shared:]):
                # No engine can be interrupted, and a mask costs it far more than a token does.
                self._is_too_slow = True
                return None
            cursor.fill(row[:theirs])
        except (EngineError, RuntimeError) as error:  # The cursor is of no further use.
            # An engine's own words may quote the output.
            reason = error if isinstance(error, EngineError) else "the engine failed"
            logger.warning("%s; this mask is computed without the engine", reason)
            return None
        self._cursor, self._tokens = cursor, tokens
        return row[:ours]

    def _catch_up(self, cursor: Cursor, tokens: list[int]) -> bool:
        """False if that takes longer than a mask may."""
        deadline = clock.now() + self._limits.mask_milliseconds / 1000
        for start in range(0, len(tokens), _TOKENS_AT_ONCE):
            if start and clock.now() > deadline:
                return False
            some = tokens[start : start + _TOKENS_AT_ONCE]
            if cursor.advance(some) != len(some):
                raise EngineError("the engine refused a token that the grammar allows")
        return True

    def fork(self) -> "LaggingCursor":
        twin = copy(self)
        twin._cursor = self._cursor and self._cursor.fork()
        return twin
