"""Many prompts, a batch at a time. One that fails harms no other."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from structout.hosts.answers import Answer
from structout.hosts.generation import Generation
from structout.hosts.prompts import Prompt
from structout.hosts.questions import Question

Outcome: TypeAlias = tuple[int, Answer[Any] | Exception]
"""The index of a prompt, and its answer or the error in its place."""


def answer_all(
    generation: Generation,
    prompts: Sequence[Prompt],
    output_types: object,
    batch_size: int,
    sources: object = None,
    rows: Iterable[int] | None = None,
) -> Iterator[Outcome]:
    """The outcomes as they come, which is not in the order of the prompts. A mistake in the call is raised.

    `output_types` and `sources` are each one for all prompts, or a list with one for each. `rows` are the indices of
    prompts that are part of a longer list. A sample depends on its row.
    """
    if isinstance(batch_size, bool) or not isinstance(batch_size, Integral) or int(batch_size) < 1:
        raise ValueError(f"batch_size must be a whole number, 1 or more, not {batch_size!r}")
    types, texts = _each(output_types, len(prompts), "output types"), _each(sources, len(prompts), "sources")
    if not isinstance(output_types, list | tuple) and sources is None:
        generation.form(output_types)  # A bad type is one error, and not one for each prompt.
    questions = []
    for row, prompt, output_type, source in zip(rows or range(len(prompts)), prompts, types, texts, strict=True):
        try:
            questions.append(generation.question(prompt, output_type, source, row))
        except Exception as error:  # A chat template may raise anything.
            yield row, error
    for group in _groups(questions, batch_size):
        for batch in _batches(generation, group, batch_size):
            yield from _outcomes(generation, batch)


def _each(given: Any, count: int, name: str) -> Sequence[Any]:
    if not isinstance(given, list | tuple):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"there are {count:,} prompts and {len(given):,} {name}")
    return given


def _groups(questions: list[Question], size: int) -> list[list[Question]]:
    """Move the questions into groups. A spec that fills a batch has its own, which reads the shown schema only once."""
    counts = Counter(question.form.spec for question in questions)
    groups: defaultdict[object, list[Question]] = defaultdict(list)
    while questions:
        spec = questions[-1].form.spec
        groups[spec if counts[spec] >= size else None].append(questions.pop())
    return sorted(groups.values(), key=lambda group: -max(len(question.prompt.ids) for question in group))


def _batches(generation: Generation, questions: list[Question], size: int) -> Iterator[list[Question]]:
    """Prompts of about one length, so that there is little padding. Any lack of memory shows early, in the longest."""
    questions.sort(key=lambda question: (len(question.prompt.ids), -question.row))
    while questions:
        batch = [questions.pop()]  # Popped, so that its transcript is freed once the batch is done.
        while questions and len(batch) < size and generation.fit_together([*batch, questions[-1]]):
            batch.append(questions.pop())
        yield batch


def _outcomes(generation: Generation, batch: list[Question]) -> list[Outcome]:
    """If the model itself fails, as when memory runs out, each half of the batch is tried alone."""
    try:
        generation.finish(batch)
    except (RuntimeError, IndexError, MemoryError) as error:
        if len(batch) == 1:
            return [(batch[0].row, error.with_traceback(None))]  # Its frames hold the model's tensors.
    else:
        return [_outcome(generation, question) for question in batch]
    return _outcomes(generation, batch[: len(batch) // 2]) + _outcomes(generation, batch[len(batch) // 2 :])


def _outcome(generation: Generation, question: Question) -> Outcome:
    try:
        return question.row, question.answer(generation.details)
    except Exception as error:  # A validator of the user's may raise anything.
        return question.row, error
