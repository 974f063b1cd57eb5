"""Loads a manager's tokenizer when it is first needed, and builds the compiler for it."""

import threading
from collections.abc import Callable

from structout.compiler import Compiler
from structout.errors import StructoutError, TokenizerError
from structout.runtime.pool import GilYielder, Promise
from structout.tokenizer import Tokenizer, load_tokenizer


class Loader:
    """All who ask meanwhile share one attempt. After one has failed, the next call makes another."""

    def __init__(
        self, source: object, build: Callable[[Tokenizer], Compiler], synchronous: bool, yielder: GilYielder
    ) -> None:
        self._source = source
        self._build = build
        self._synchronous = synchronous
        self._yielder = yielder
        self._lock = threading.Lock()
        self._attempt: Promise[Compiler] | None = None
        self._thread: threading.Thread | None = None
        self.compiler: Compiler | None = None
        """None until the tokenizer is loaded."""

    @property
    def is_at_work(self) -> bool:
        return self._attempt is not None and not self._attempt.done()

    def load(self) -> Promise[Compiler]:
        ours: Promise[Compiler] = Promise(self._yielder)
        try:
            with self._lock:
                if self._attempt and not (self._attempt.done() and self._attempt.exception()):
                    return self._attempt
                self._attempt = ours
            if self._synchronous:
                return ours.settle(self._load)
            # A daemon, since nothing can stop a download that hangs, and the process must still be able to end.
            thread = threading.Thread(target=self._load_for, args=(ours,), name="structout-load", daemon=True)
            thread.start()
            self._thread = thread
        except BaseException as error:
            ours.fail(error)
            raise
        return ours

    def close(self, error: Exception) -> None:
        """Fail the attempt that is under way, and do not wait for it."""
        if self._attempt:
            self._attempt.fail(error)
        if self.compiler and self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _load_for(self, attempt: Promise[Compiler]) -> None:
        try:
            compiler = self._load()
        except BaseException as error:
            attempt.fail(error)
        else:
            attempt.fulfil(compiler)

    def _load(self) -> Compiler:
        compiler = self._build(_tokenizer_from(self._source))
        if self.is_at_work:  # Otherwise it has been closed.
            self.compiler = compiler
        return compiler


def _tokenizer_from(source: object) -> Tokenizer:
    # A transformers tokenizer is callable too.
    if callable(source) and not hasattr(source, "get_vocab"):
        try:
            source = source()
        except StructoutError:
            raise
        except Exception as error:
            raise TokenizerError(f"the tokenizer could not be loaded: {error}") from error
    return load_tokenizer(source)
