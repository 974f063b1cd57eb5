"""From a transformers model and a prompt, or many, to Python values."""

import logging
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any, Literal, TypeVar, overload

from structout.hosts.answers import Answer
from structout.hosts.batches import answer_all
from structout.hosts.generation import Generation
from structout.hosts.prompts import Prompt, as_batch
from structout.hosts.questions import Question
from structout.hosts.transformers.generation import TransformersGeneration
from structout.hosts.values import NOTHING_YET, partial_value

logger = logging.getLogger(__name__)

_T = TypeVar("_T")


@overload
def generate(
    model: Any, tokenizer: Any, prompt: Prompt, output_type: type[_T], *, details: Literal[True], **options: Any
) -> Answer[_T]: ...
@overload
def generate(
    model: Any, tokenizer: Any, prompt: Prompt, output_type: type[_T], *, details: Literal[False] = ..., **options: Any
) -> _T: ...
@overload
def generate(model: Any, tokenizer: Any, prompt: Prompt, output_type: object, **options: Any) -> Any: ...
def generate(
    model: Any,
    tokenizer: Any,
    prompt: Prompt,
    output_type: object,
    *,
    show_schema: bool = True,
    drafts: bool = True,
    allow_cut: bool = False,
    details: bool = False,
    source: str | None = None,
    **options: Any,
) -> Any:
    """Ask a transformers model, and get an instance of `output_type`.

    `prompt` is the user's text or a list of chat messages. `output_type` is a Python type, or else any spec or
    grammar: a JSON Schema gives its JSON value, `Tools` give the parsed reply, and the others give text.

    `show_schema` puts the type or the tools into the prompt. `drafts` save passes of the model, and do not
    change its answer. An answer that a budget or a bound has cut raises `IncompleteAnswerError`; with `allow_cut`, its
    value is returned with a warning. `details` gives an `Answer`. `source` is the text that each `Quote` is taken from.

    The other options are `max_tokens`, `bad_words`, `reasoning`, `backend`, `seed`, `chat_template_kwargs`, those of
    `JsonSchema`, and those of `model.generate`.
    """
    generation = TransformersGeneration(
        model, tokenizer, show_schema=show_schema, drafts=drafts, allow_cut=allow_cut, details=details, **options
    )
    question = generation.question(prompt, output_type, source)
    generation.finish([question])
    return generation.result(question.answer(details))


def generate_batch(
    model: Any,
    tokenizer: Any,
    prompts: Iterable[Prompt],
    output_types: object,
    *,
    batch_size: int = 8,
    progress: bool = True,
    source: str | Iterable[str] | None = None,
    **options: Any,
) -> list[Any]:
    """Answer many prompts, `batch_size` at a time. The other options are those of `generate`.

    `output_types` and `source` are each one for all prompts, or a list with one for each. The results are in the order
    of the prompts. Where a prompt fails, its exception takes the place of its value.
    """
    from tqdm.auto import tqdm

    if (listed := as_batch(prompts)) is None:
        raise TypeError("generate_batch takes a list of prompts, each a text or a list of chat messages")
    sources = source if source is None or isinstance(source, str) else list(source)
    generation = TransformersGeneration(model, tokenizer, **options)
    outcomes = answer_all(generation, listed, output_types, batch_size, sources)
    results: list[Any] = [None] * len(listed)
    for row, outcome in tqdm(outcomes, total=len(listed), unit="prompt", disable=not progress):
        try:
            results[row] = outcome if isinstance(outcome, Exception) else generation.result(outcome, row)
        except Exception as error:  # A cut answer, or its warning where warnings are errors.
            results[row] = error
    if failed := [row for row, result in enumerate(results) if isinstance(result, Exception)]:
        message = "%d of %d prompts failed, and have an exception as their result. The first is row %d: %r"
        logger.warning(message, len(failed), len(results), failed[0], results[failed[0]])
    return results


def stream(
    model: Any, tokenizer: Any, prompt: Prompt, output_type: object, *, source: str | None = None, **options: Any
) -> Generator[Any, None, None]:
    """Yield partial values as the answer grows, and last what `generate` would return. The options are the same.

    The partial values of a type or a JSON Schema are plain dicts, lists and strings, which are not validated. Closing
    the iterator stops the model.
    """
    if "streamer" in options or (options.get("num_beams") or 1) > 1:
        raise TypeError("stream takes no streamer and no beams, with which no token is certain before the last")
    generation = TransformersGeneration(model, tokenizer, **options)
    return _values(generation, generation.question(prompt, output_type, source))


def _values(generation: Generation, question: Question) -> Generator[Any, None, None]:
    shown, spec = NOTHING_YET, question.form.spec
    with closing(generation.texts(question, certain=True)) as texts:
        for text in texts:
            value = partial_value(text, spec)
            if value is not NOTHING_YET and value != shown:
                shown = value
                yield partial_value(text, spec)  # A copy, which the caller may change.
    yield generation.result(question.answer(generation.details))
