"""`structout generate --input ROWS --output ANSWERS`."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from structout.cli.answer_file import AnswerFile, Result
from structout.cli.rows import Row, read_rows
from structout.cli.templates import Template
from structout.cli.terminal import CommandError, one_line
from structout.hosts.answers import Answer
from structout.hosts.batches import answer_all
from structout.hosts.generation import Generation
from structout.intake.stand_ins import Spec


def answer_file(arguments: Namespace, spec: Spec, template: Template, load: Callable[[], Generation]) -> None:
    """Answer the rows that the output lacks. The model is loaded last, and only if there are any."""
    source, target = Path(arguments.input), Path(arguments.output)
    if not template.columns:
        raise CommandError("the prompt names no column, so all rows would get the same; write {column} in it")
    rows = read_rows(source, template.columns)
    if arguments.output == "-" or (target.exists() and not target.is_file()):
        raise CommandError("--output must be a file, which a later run can go on with")
    if target.exists() and target.samefile(source):
        raise CommandError("--output is the same file as --input")
    with target.open("a+b") as file:
        answers = AnswerFile(file, rows)
        if answers.done < len(rows):
            generation = load()
            with tqdm(total=len(rows), initial=answers.done, unit="row", disable=None) as bar:
                while batch := range(len(rows))[answers.done : answers.done + arguments.batch_size]:
                    answers.append(_results(generation, spec, template, rows, batch, arguments.allow_cut))
                    bar.update(len(batch))
    if failed := answers.failed:
        raise CommandError(
            f"{len(failed):,} of {len(rows):,} rows have an error, first at line {failed[0]} of {target}"
        )


def _results(
    generation: Generation, spec: Spec, template: Template, rows: Sequence[Row], batch: range, allow_cut: bool
) -> list[Result]:
    prompts, results = {}, {}
    for at in batch:
        try:
            prompts[at] = template.fill(rows[at])
        except KeyError as column:
            results[at] = {"error": f"the row has no column {column}"}
    for at, outcome in answer_all(generation, list(prompts.values()), spec, len(batch), rows=prompts):
        results[at] = _result(outcome, allow_cut)
    return [results[at] for at in batch]


def _result(outcome: Answer[object] | Exception, allow_cut: bool) -> Result:
    if isinstance(outcome, Exception):
        return {"error": one_line(outcome) or type(outcome).__name__}
    if outcome.cut is None:
        return {"answer": outcome.value}
    reason = str(outcome.cut)
    return {"answer": outcome.value, "cut": reason} if allow_cut and outcome.cut.has_value else {"error": reason}
