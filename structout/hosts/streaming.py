"""Partial values, while a transformers model writes its answer."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from structout.hosts.generation import Generation, Question
from structout.hosts.prompts import Prompt
from structout.hosts.values import NOTHING_YET, partial_value

if TYPE_CHECKING:
    from torch import Tensor


def stream(
    model: Any, tokenizer: Any, prompt: Prompt, output_type: object, **options: Any
) -> Generator[Any, None, None]:
    """Yield partial values as the answer grows, and last what `generate` would return. The options are the same.

    The partial values of a type or a JSON Schema are plain dicts, lists and strings, which are not validated. Closing
    the iterator stops the model.
    """
    if "streamer" in options or (options.get("num_beams") or 1) > 1:
        raise TypeError("stream takes no streamer and no beams, with which no token is certain before the last")
    generation = Generation(model, tokenizer, **options)
    return _values(generation, generation.question(prompt, output_type, generation.grammar(output_type)))


def _values(generation: Generation, question: Question) -> Generator[Any, None, None]:
    tokens: list[int] = []
    matcher, shown = question.matcher(), NOTHING_YET
    with closing(_tokens(generation, question)) as coming:
        for token in coming:
            tokens.append(token)
            if not matcher.accept(token) or matcher.finished or not matcher.in_answer:
                continue
            # Without a flush, a character is held back until its last byte has come.
            text = question.grammar.tokenizer.detokenizer().step(matcher.answer_tokens)
            value = partial_value(text, question.grammar.spec)
            if value is not NOTHING_YET and value != shown:
                shown = value
                yield partial_value(text, question.grammar.spec)  # A copy, which the caller may change.
    yield question.value(tokens)


def _tokens(generation: Generation, question: Question) -> Generator[int, None, None]:
    """`generate` only calls back, so it runs in a thread."""
    streamer = _Streamer(generation.answer_start([question]))
    with ThreadPoolExecutor(1, "structout-stream") as pool:
        running = pool.submit(generation.run, [question], streamer=streamer, num_beams=1)
        running.add_done_callback(lambda _: streamer.queue.put(None))
        try:
            yield from iter(streamer.queue.get, None)
        finally:
            streamer.is_closed = True
        running.result()


class _Closed(Exception):
    """Ends a `generate` whose answer nobody reads any more."""


class _Streamer:
    """transformers gives it the prompt, and then each token once it is certain."""

    def __init__(self, prompt_length: int) -> None:
        self.queue: SimpleQueue[int | None] = SimpleQueue()
        self.is_closed = False
        self._skipped = prompt_length

    def put(self, ids: "Tensor") -> None:
        if self.is_closed:
            raise _Closed
        tokens = ids.flatten().tolist()
        for token in tokens[self._skipped :]:
            self.queue.put(token)
        self._skipped = max(self._skipped - len(tokens), 0)

    def end(self) -> None:
        """The end is sent when the thread is done, so that an error ends the stream too."""
