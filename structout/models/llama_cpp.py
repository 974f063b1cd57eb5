"""A GGUF model run by llama.cpp.

`llama_cpp.Llama` ties one context to the weights, hides why a file does not load, and gives the logits of either one
position or all. So this calls the C interface.
"""

import os
import re
import subprocess
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from structout.errors import StructoutError
from structout.hosts.loop.runner import CPU_TOKENS_PER_PASS, Logits, Read
from structout.processors.sequence import shared_length

_BATCH = 512
_LEAST_CONTEXT = 1024
_ALL_LAYERS = 2**31 - 1
_LOG_ERROR = 4
_TRY_TO_LOAD = """
import sys
from structout.models.llama_cpp import LlamaCppRunner, Read, StructoutError
try:
    runner = LlamaCppRunner(sys.argv[1], gpu_layers=0)
    runner.start([[0]], 1)
    runner.forward({0: Read([])})
except StructoutError as error:
    sys.exit(str(error))
"""


class LlamaCppRunner:
    """The weights are loaded once. The context is made again whenever a longer one is needed."""

    max_rows = 1

    def __init__(self, path: str | Path, gpu_layers: int | None = None) -> None:
        import llama_cpp as llama

        options = llama.llama_model_default_params()
        options.n_gpu_layers = _ALL_LAYERS if gpu_layers is None else gpu_layers
        with _logged() as errors:
            llama.llama_backend_init()
            model = llama.llama_model_load_from_file(os.fsencode(path), options)
        if not model:
            raise StructoutError(f"llama.cpp cannot load {path}: {_reason(errors)}")
        self._native = _Native(model)
        weakref.finalize(self, self._native.free)
        self.context_length: int | None = llama.llama_model_n_ctx_train(model) or None
        self.width: int = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.tokens_per_pass = 0 if llama.llama_model_is_recurrent(model) else CPU_TOKENS_PER_PASS
        self._capacity = 0
        self._prompt: Sequence[int] = ()
        self._cached: list[int] = []

    def start(self, prompts: Sequence[Sequence[int]], max_tokens: int) -> None:
        (self._prompt,) = prompts
        if (needed := len(self._prompt) + max_tokens + 1) > self._capacity:
            self._capacity, self._cached = 0, []
            self._capacity = self._native.new_context(max(needed, _LEAST_CONTEXT))

    def forward(self, reads: Mapping[int, Read]) -> list[Logits]:
        import llama_cpp as llama

        ((answer, keep),) = reads.values()
        text = [*self._prompt, *answer]
        known, self._cached = shared_length(self._cached, text[:-keep]), []  # If the pass fails, none is trusted.
        memory = llama.llama_get_memory(self._native.context)
        if not llama.llama_memory_seq_rm(memory, 0, known, -1):  # A recurrent state cannot go back.
            llama.llama_memory_clear(memory, True)
            known = 0
        first, logits = len(text) - keep, np.empty((keep, self.width), np.float32)
        for start in range(known, len(text), _BATCH):
            end = min(start + _BATCH, len(text))
            self._native.decode(text[start:end], start, first)
            for position in range(max(start, first), end):
                row = llama.llama_get_logits_ith(self._native.context, position - start)
                logits[position - first] = np.ctypeslib.as_array(row, (self.width,))
        self._cached = text
        return [logits]


class _Native:
    """What llama.cpp allocates, apart from the runner so that its finalizer can free it."""

    def __init__(self, model: Any) -> None:
        import llama_cpp as llama

        self._llama = llama
        self._model = model
        self._batch = llama.llama_batch_init(_BATCH, 0, 1)
        self.context: Any = None

    def new_context(self, length: int) -> int:
        """The result is its real length, which llama.cpp rounds up."""
        options = self._llama.llama_context_default_params()
        options.n_ctx, options.n_batch, options.swa_full = length, _BATCH, True
        options.n_threads = options.n_threads_batch = _threads()
        with _logged() as errors:
            self._llama.llama_free(self.context)
            self.context = self._llama.llama_init_from_model(self._model, options)
        if not self.context:
            raise StructoutError(f"llama.cpp cannot make a context of {length:,} tokens: {_reason(errors)}")
        return int(self._llama.llama_n_ctx(self.context))

    def decode(self, tokens: Sequence[int], start: int, first_wanted: int) -> None:
        batch = self._batch
        batch.n_tokens = len(tokens)
        for at, token in enumerate(tokens):
            batch.token[at], batch.pos[at], batch.logits[at] = token, start + at, start + at >= first_wanted
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, 0
        with _logged() as errors:
            if self._llama.llama_decode(self.context, batch):
                raise StructoutError(f"llama.cpp cannot run the model: {_reason(errors)}")

    def free(self) -> None:
        with _logged():
            self._llama.llama_batch_free(self._batch)
            self._llama.llama_free(self.context)
            self._llama.llama_model_free(self._model)


def check_loads(path: Path) -> None:
    """Load a file and read one token in a child process, since llama.cpp aborts on some broken ones."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GGML_NO_BACKTRACE": "1"}
    command = [sys.executable, "-P", "-c", _TRY_TO_LOAD, str(path)]
    child = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    last_line = child.stderr.strip().rpartition("\n")[2]
    if child.returncode == 1:
        raise StructoutError(last_line)
    if child.returncode:
        raise StructoutError(f"llama.cpp crashes on {path} (status {child.returncode}): {last_line}")


def _threads() -> int:
    """By default one for each core, on a machine with two threads to a core."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(asked) if asked.isdecimal() else (os.cpu_count() or 1) // 2)


@contextmanager
def _logged() -> Iterator[list[str]]:
    """Collect llama.cpp's errors, and drop the rest of its log."""
    import llama_cpp as llama
    from llama_cpp._logger import llama_log_callback as usual

    errors: list[str] = []

    def collect(level: int, text: bytes, _: object) -> None:
        if level == _LOG_ERROR:
            errors.append(text.decode(errors="replace"))

    callback = llama.llama_log_callback(collect)
    llama.llama_log_set(callback, None)
    try:
        yield errors
    finally:
        llama.llama_log_set(usual, None)


def _reason(errors: list[str]) -> str:
    """The first error is the cause. It starts with the name of a C function."""
    return re.sub(r"^\w+: (error loading model: )?", "", errors[0]).strip() if errors else "it gives no reason"
