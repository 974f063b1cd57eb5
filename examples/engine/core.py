"""The core process: it schedules the requests and runs the model."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import structout
from examples.engine.messages import Abort, Finish, Output, Request
from examples.engine.model import KVCache, Model

_GRAMMAR_POLL_SECONDS = 0.002


@dataclass
class Sequence:
    id: int
    unread: list[int]
    tokens_left: int
    grammar: Future[structout.Matcher] | None
    cache: KVCache = field(default_factory=dict)

    @property
    def matcher(self) -> structout.Matcher | None:
        return self.grammar.result() if self.grammar else None


class Core:
    def __init__(self, source: str, tokenizer: structout.Tokenizer, max_batch: int) -> None:
        self._model = Model(source)
        self._manager = structout.StructuredOutputManager(tokenizer, vocab_size=self._model.vocab_size)
        self._stop_tokens = tokenizer.stop_tokens
        self._max_batch = max_batch
        self._waiting: dict[int, Sequence] = {}
        self._running: dict[int, Sequence] = {}
        self._outputs: list[Output] = []

    def serve(self, front: Connection) -> None:
        with self._manager:
            self._manager.warm_up()
            front.send(None)
            while self._receive(front):
                self._admit()
                if self._running:
                    self._step(list(self._running.values()))
                if self._outputs:
                    front.send(self._outputs)
                    self._outputs = []

    def _receive(self, front: Connection) -> bool:
        """Take what the front has sent, waiting for it only if there is no step to run. False means shut down."""
        patience = 0 if self._running else _GRAMMAR_POLL_SECONDS if self._waiting else None
        while front.poll(patience):
            patience = 0
            match front.recv():
                case Request() as request:
                    self._add(request)
                case Abort(id):
                    self._finish(id, "abort")
                case None:
                    return False
        return True

    def _add(self, request: Request) -> None:
        id, prompt, spec, max_tokens = request
        if not 0 < max_tokens <= (room := self._model.context_length - len(prompt)):
            self._outputs.append(Output(id, [], ValueError(f"max_tokens must be from 1 to {room} after this prompt")))
            return
        # This returns at once, and whatever is wrong with the spec is in the future.
        grammar = None if spec is None else self._manager.grammar_init(spec, max_tokens=max_tokens)
        self._waiting[id] = Sequence(id, prompt, max_tokens, grammar)

    def _admit(self) -> None:
        """Oldest first, but a request that waits for its grammar holds up no other."""
        for sequence in list(self._waiting.values()):
            if sequence.grammar and not sequence.grammar.done():
                continue
            if sequence.grammar and isinstance(error := sequence.grammar.exception(), Exception):
                self._finish(sequence.id, error)
            elif len(self._running) < self._max_batch:
                self._running[sequence.id] = self._waiting.pop(sequence.id)

    def _step(self, batch: list[Sequence]) -> None:
        matchers = [sequence.matcher for sequence in batch]
        masks = self._manager.start_bitmask(matchers)  # They are filled while the model runs.
        logits = self._model.forward([sequence.unread for sequence in batch], [sequence.cache for sequence in batch])
        structout.apply_bitmask(logits, masks.result())
        tokens = logits.argmax(dim=-1).tolist()
        accepted = self._manager.accept_tokens(matchers, tokens)

        for sequence, matcher, token, is_accepted in zip(batch, matchers, tokens, accepted, strict=True):
            # A matcher that has failed is offered a stop token, and refuses it. So this test must come first.
            if matcher and not is_accepted:
                self._finish(sequence.id, matcher.error or RuntimeError("the model chose a masked token"))
            elif token in self._stop_tokens:
                self._finish(sequence.id, "stop")
            else:
                self._outputs.append(Output(sequence.id, [token]))
                sequence.unread = [token]
                sequence.tokens_left -= 1
                if not sequence.tokens_left:
                    self._finish(sequence.id, "length")

    def _finish(self, id: int, finish: Finish) -> None:
        """Dropping a sequence frees its matcher and its KV cache. An abort may come after the end."""
        if sequence := self._waiting.pop(id, None) or self._running.pop(id, None):
            if sequence.grammar:
                sequence.grammar.cancel()
            self._outputs.append(Output(id, [], finish))
