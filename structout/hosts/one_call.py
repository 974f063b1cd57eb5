"""From a transformers model and a prompt, or many, to Python values."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, overload

from structout.backends.protocol import BackendChoice
from structout.hosts.generation import Generation, Question
from structout.hosts.prompts import Prompt
from structout.options import Reasoning
from structout.specs.kinds import KeyOrder

logger = logging.getLogger(__name__)

_T = TypeVar("_T")


@overload
def generate(model: Any, tokenizer: Any, prompt: Prompt, output_type: type[_T], **options: Any) -> _T: ...
@overload
def generate(model: Any, tokenizer: Any, prompt: Prompt, output_type: object, **options: Any) -> Any: ...
def generate(
    model: Any,
    tokenizer: Any,
    prompt: Prompt,
    output_type: object,
    *,
    max_tokens: int | None = None,
    key_order: KeyOrder | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    bad_words: Iterable[str] | None = None,
    reasoning: Reasoning | None = None,
    backend: BackendChoice = "auto",
    **generate_options: Any,
) -> Any:
    """Ask a transformers model, and get an instance of `output_type`.

    `prompt` is the user's text or a list of chat messages. `output_type` is a Python type, or else any spec or
    grammar: a JSON Schema gives its JSON value, `Tools` give the parsed reply, and the others give text. The answer
    is brought to an end within `max_tokens`, with a `BudgetWarning` if that overrides the model. With
    `key_order="any"` the model chooses the order of the fields. `chat_template_kwargs` go to the chat template, and
    further arguments to `model.generate`.
    """
    generation = Generation(
        model,
        tokenizer,
        max_tokens=max_tokens,
        key_order=key_order,
        chat_template_kwargs=chat_template_kwargs,
        bad_words=bad_words,
        reasoning=reasoning,
        backend=backend,
        **generate_options,
    )
    question = generation.question(prompt, output_type, generation.grammar(output_type))
    (tokens,) = generation.run([question])
    return question.value(tokens)


def generate_batch(
    model: Any,
    tokenizer: Any,
    prompts: Iterable[Prompt],
    output_types: object,
    *,
    batch_size: int = 8,
    progress: bool = True,
    **options: Any,
) -> list[Any]:
    """Answer many prompts, `batch_size` at a time. The other options are those of `generate`.

    `output_types` is one type for all prompts, or a list with one for each. The results are in the order of the
    prompts. Where a prompt fails, its exception takes the place of its value.
    """
    from tqdm.auto import tqdm

    if type(batch_size) is not int or batch_size < 1:
        raise ValueError(f"batch_size must be a whole number, 1 or more, not {batch_size!r}")
    generation = Generation(model, tokenizer, **options)
    questions, results = _questions(generation, _listed(prompts), output_types)
    with tqdm(total=len(questions) + len(results), initial=len(results), unit="prompt", disable=not progress) as bar:
        for batch in _batches(generation, questions, batch_size):
            for row, outcome in _outcomes(generation, batch):
                try:
                    results[row] = outcome if isinstance(outcome, Exception) else batch[row].value(outcome, row)
                except Exception as error:  # A validator of the user's may raise anything.
                    results[row] = error
                bar.update()
    ordered = [results[row] for row in range(len(results))]
    if failed := [row for row, result in enumerate(ordered) if isinstance(result, Exception)]:
        message = "%d of %d prompts failed, and have an exception as their result. The first is row %d: %r"
        logger.warning(message, len(failed), len(ordered), failed[0], ordered[failed[0]])
    return ordered


def _listed(prompts: Iterable[Prompt]) -> list[Prompt]:
    listed = [] if isinstance(prompts, str | Mapping) else list(prompts)
    if isinstance(prompts, str | Mapping) or (listed and all(isinstance(prompt, Mapping) for prompt in listed)):
        raise TypeError("generate_batch takes a list of prompts, each a text or a list of chat messages")
    return listed


def _questions(
    generation: Generation, prompts: list[Prompt], output_types: object
) -> tuple[dict[int, Question], dict[int, Any]]:
    """By row: the prompts that can be asked, and the errors of the others."""
    if isinstance(output_types, list | tuple):
        if len(output_types) != len(prompts):
            raise ValueError(f"there are {len(prompts):,} prompts and {len(output_types):,} output types")
        types, shared = output_types, None
    else:
        types, shared = [output_types] * len(prompts), generation.grammar(output_types)
    questions, errors = {}, {}
    for row, (prompt, output_type) in enumerate(zip(prompts, types, strict=True)):
        try:
            questions[row] = generation.question(prompt, output_type, shared or generation.grammar(output_type))
        except Exception as error:  # A chat template may raise anything.
            errors[row] = error
    return questions, errors


def _batches(generation: Generation, questions: dict[int, Question], size: int) -> Iterator[dict[int, Question]]:
    """Prompts of about one length, so that there is little padding. Any lack of memory shows early, in the longest."""
    batch: dict[int, Question] = {}
    for row in sorted(questions, key=lambda row: -len(questions[row].prompt)):
        question = questions.pop(row)  # What it has recorded is freed with its batch.
        if batch and (len(batch) == size or not generation.fit_together([*batch.values(), question])):
            yield batch
            batch = {}
        batch[row] = question
    if batch:
        yield batch


def _outcomes(generation: Generation, batch: dict[int, Question]) -> list[tuple[int, list[int] | Exception]]:
    """If the model itself fails, as when memory runs out, each half of the batch is tried alone."""
    try:
        return list(zip(batch, generation.run(list(batch.values())), strict=True))
    except (RuntimeError, IndexError, MemoryError) as error:
        if len(batch) == 1:
            return [(row, error.with_traceback(None)) for row in batch]  # Its frames hold the model's tensors.
    rows = list(batch.items())
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return [outcome for half in halves for outcome in _outcomes(generation, dict(half))]
