"""The core process: it schedules the requests and runs the model."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from torch import Tensor

import structout
from examples.engine.messages import Abort, Finish, Output, Request
from examples.engine.model import KVCache, Model, forget

_GRAMMAR_POLL_SECONDS = 0.002
_DRAFT_TOKENS = 8


@dataclass
class Sequence:
    id: int
    prompt: list[int]
    unread: list[int]
    tokens_left: int
    grammar: Future[structout.Matcher] | None
    cache: KVCache = field(default_factory=dict)
    is_cut: bool = False
    """Whether `max_tokens` has overridden the model. The answer is then valid, but not what the model meant."""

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
            self._manager.warm_up(self._model.device)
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
        self._waiting[id] = Sequence(id, prompt, prompt, max_tokens, grammar)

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
        drafts = self._manager.draft(matchers, _DRAFT_TOKENS, [sequence.prompt for sequence in batch])
        masks = self._manager.start_bitmask(matchers, drafts)  # They are filled while the model runs.
        unread = [sequence.unread + draft for sequence, draft in zip(batch, drafts, strict=True)]
        counts = [1 + len(draft) for draft in drafts]
        logits = self._model.forward(unread, [sequence.cache for sequence in batch], counts)
        unmasked = logits.clone()
        structout.constrain_logits(logits, masks.result())
        scores, tokens = (column.tolist() for column in logits.max(dim=-1))

        first = 0
        for sequence, draft in zip(batch, drafts, strict=True):
            # The row after a guess counts only if the model has chosen that guess itself.
            for at, row in enumerate(range(first, first + 1 + len(draft))):
                sequence.is_cut |= _is_overridden(sequence.matcher, unmasked[row], scores[row])
                if not self._take(sequence, tokens[row]) or draft[at : at + 1] != [tokens[row]]:
                    forget(sequence.cache, len(draft) - at)
                    break
            first += 1 + len(draft)

    def _take(self, sequence: Sequence, token: int) -> bool:
        """Whether the sequence goes on after the token."""
        # A matcher that has failed is offered a stop token, and refuses it. So this test must come first.
        if (matcher := sequence.matcher) and not matcher.accept(token):
            self._finish(sequence.id, matcher.error or RuntimeError("the model chose a masked token"))
        elif token in self._stop_tokens:
            self._finish(sequence.id, "length" if sequence.is_cut else "stop")
        else:
            self._outputs.append(Output(sequence.id, [token]))
            sequence.unread = [token]
            sequence.tokens_left -= 1
            if not sequence.tokens_left:
                self._finish(sequence.id, "length")
        return sequence.id in self._running

    def _finish(self, id: int, finish: Finish) -> None:
        """Dropping a sequence frees its matcher and its KV cache. An abort may come after the end."""
        if sequence := self._waiting.pop(id, None) or self._running.pop(id, None):
            if sequence.grammar:
                sequence.grammar.cancel()
            self._outputs.append(Output(id, [], finish))


def _is_overridden(matcher: structout.Matcher | None, unmasked: Tensor, chosen: float) -> bool:
    """Whether the model liked a token that only the budget has ruled out at least as well as the one it got."""
    if matcher is None or (ruled_out := matcher.ruled_out_by_budget()) is None:
        return False
    structout.apply_bitmask(unmasked, ruled_out)
    return unmasked.max().item() >= chosen
