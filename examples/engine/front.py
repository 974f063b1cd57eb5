"""The front process: it turns text into tokens and back, and never loads torch."""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Self

import structout
from examples.engine.messages import Abort, Finish, Output, Request

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


class Stream:
    """One answer, piece by piece. Iterating raises the request's error, if it has one."""

    def __init__(self, tokenizer: structout.Tokenizer, prompt: list[int], abort: Callable[[], None]) -> None:
        self.abort = abort
        self.finish: Finish | None = None
        self.outputs: SimpleQueue[Output] = SimpleQueue()
        self._detokenizer = tokenizer.detokenizer(prompt)

    def __iter__(self) -> Iterator[str]:
        while self.finish is None:
            _, tokens, self.finish = self.outputs.get()
            if piece := self._detokenizer.step(tokens) + (self._detokenizer.flush() if self.finish else ""):
                yield piece
        if isinstance(self.finish, Exception):
            raise self.finish


class Engine:
    """Runs SmolLM2 from the hub, a folder or a `.gguf` file. Any number of threads may submit requests."""

    def __init__(self, model: str = SMOLLM, max_batch: int = 16) -> None:
        self._tokenizer = structout.load_tokenizer(model)
        self._ids = count()
        self._streams: dict[int, Stream] = {}
        self._sending = threading.Lock()
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self.core = context.Process(target=_run_core, args=(far_end, model, self._tokenizer, max_batch), daemon=True)
        self.core.start()
        far_end.close()
        try:
            self._pipe.recv()
        except EOFError:
            raise RuntimeError(f"the core could not start with {model}") from None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def submit(self, prompt: str, spec: object = None, max_tokens: int = 128) -> Stream:
        """`spec` is anything that structout compiles and that pickles; None leaves the answer free."""
        request = Request(next(self._ids), self._tokenizer.encode(CHAT.format(prompt)), spec, max_tokens)
        context = request.prompt if spec is None else []  # A structured answer is a text of its own.
        stream = Stream(self._tokenizer, context, partial(self._tell, Abort(request.id)))
        with self._sending:
            if self._pipe.closed:
                raise RuntimeError("the core has stopped")
            self._streams[request.id] = stream
            self._pipe.send(request)
        return stream

    def close(self) -> None:
        """Requests that are under way fail."""
        self._tell(None)
        self._reader.join()
        self.core.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _tell(self, message: Abort | None) -> None:
        with self._sending, suppress(OSError):  # A core that has stopped need not be told.
            self._pipe.send(message)

    def _read(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                for output in self._pipe.recv():
                    stream = self._streams.pop(output.id) if output.finish else self._streams[output.id]
                    stream.outputs.put(output)
        with self._sending:
            self._pipe.close()
        for id, stream in self._streams.items():
            stream.outputs.put(Output(id, [], RuntimeError("the core has stopped")))


def _run_core(front: Connection, model: str, tokenizer: structout.Tokenizer, max_batch: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches both processes, and the front decides.
    from examples.engine.core import Core

    core = Core(model, tokenizer, max_batch)
    with suppress(EOFError, ConnectionError):  # The front has died.
        core.serve(front)
