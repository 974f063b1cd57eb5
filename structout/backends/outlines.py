"""The outlines-core engine. It works out every mask when it compiles, in a child process that can be killed."""

import os
import pickle
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import outlines_core

from structout.backends import outlines_child
from structout.backends.regular import PRELUDE, RegexPrinter
from structout.backends.vocabulary import is_text, row_words
from structout.core.masks.rows import Row
from structout.errors import GrammarError
from structout.meter import current_meter
from structout.syntax.expr import Expr
from structout.tokenizer import Tokenizer

_POLL_SECONDS = 0.02
_CACHED_ROWS = 64
_SPARE_IDS = 258  # the end token, the bytes and the prelude


class OutlinesBackend:
    def __init__(self, tokenizer: Tokenizer) -> None:
        if not hasattr(outlines_core, "Index"):
            raise GrammarError("the outlines backend needs outlines-core 0.2 or later, and an older one is installed")
        self._words = row_words(tokenizer)
        ids = defaultdict(list)
        for token, piece in enumerate(tokenizer.pieces):
            if is_text(tokenizer, token):
                ids[piece].append(token)
        # The engine refuses a regex that needs a byte with no token, as some vocabularies have. Such bytes get ids past
        # the end of a row, and so does its end token.
        end_token = 32 * self._words
        for byte in range(256):
            ids.setdefault(bytes([byte]), [end_token + 1 + byte])
        self._prelude = ids.setdefault(PRELUDE.encode(), [end_token + _SPARE_IDS - 1])[0]
        self._vocabulary = pickle.dumps((end_token, dict(ids)))

    def compile(self, root: Expr) -> "_Program":
        printer = RegexPrinter()
        pickled = self._build_index(printer.print(root))
        index = pickle.loads(pickled)
        start = index.get_next_state(index.get_initial_state(), self._prelude)
        # In memory the engine's hash tables take about three times what their pickle does.
        return _Program(index, start, self._words, printer.exact, 3 * len(pickled))

    def _build_index(self, regex: str) -> bytes:
        packages = Path(outlines_core.__file__).parents[1]
        command = [sys.executable, "-I", "-S", outlines_child.__file__, str(packages), str(os.getpid())]
        try:
            with TemporaryFile() as job, TemporaryFile() as result:
                job.write(self._vocabulary + pickle.dumps(regex))
                job.seek(0)
                if _wait(subprocess.Popen(command, stdin=job, stdout=result, stderr=subprocess.DEVNULL)):
                    raise GrammarError("the grammar has too many states for outlines; use another backend")
                result.seek(0)
                return result.read()
        except OSError as error:
            raise GrammarError(f"outlines compiles in a child process, and that failed: {error}") from error


def _wait(child: "subprocess.Popen[bytes]") -> int:
    meter = current_meter()
    try:
        while True:
            try:
                return child.wait(_POLL_SECONDS)
            except subprocess.TimeoutExpired:
                meter.spend_seconds(_POLL_SECONDS)
    finally:
        child.kill()
        child.wait()


class _Program:
    def __init__(self, index: Any, start: int, words: int, exact: bool, index_bytes: int) -> None:
        self.index, self._start, self.exact = index, start, exact
        self.nbytes = index_bytes + _CACHED_ROWS * 4 * words

        @lru_cache(_CACHED_ROWS)
        def row(state: int) -> Row:
            allowed = np.zeros(32 * words + _SPARE_IDS, np.bool_)
            allowed[index.get_allowed_tokens(state) or []] = True
            return np.packbits(allowed[: 32 * words], bitorder="little").view("<i4")

        self.row = row

    def cursor(self) -> "_Cursor":
        return _Cursor(self, [self._start])


class _Cursor:
    """The engine's own guide can undo only a few tokens, and cannot fork. A list of states can do both."""

    __slots__ = ("_program", "_states")

    def __init__(self, program: _Program, states: list[int]) -> None:
        self._program, self._states = program, states

    def advance(self, tokens: Sequence[int]) -> int:
        step, states = self._program.index.get_next_state, self._states
        for taken, token in enumerate(tokens):
            if (state := step(states[-1], token)) is None:
                return taken
            states.append(state)
        return len(tokens)

    def retreat(self, count: int) -> None:
        del self._states[len(self._states) - count :]

    def fill(self, row: Row) -> None:
        row[:] = self._program.row(self._states[-1])

    def can_end(self) -> bool:
        return bool(self._program.index.is_final_state(self._states[-1]))

    def fork(self) -> "_Cursor":
        return _Cursor(self._program, self._states.copy())
