"""`structout generate`."""

import sys
from argparse import Namespace
from collections.abc import Iterable

from structout.cli.generate_file import answer_file
from structout.cli.inputs import STDIN, read_prompt, read_spec
from structout.cli.templates import Template
from structout.cli.terminal import CommandError, printable, say, status
from structout.errors import GrammarError
from structout.hosts.answers import Answer
from structout.intake.stand_ins import Spec
from structout.models.generation import ModelGeneration
from structout.models.sources import open_model
from structout.specs import Choice, JsonSchema, Regex


def run(arguments: Namespace) -> int:
    if arguments.schema == arguments.prompt == STDIN:
        raise CommandError("the schema and the prompt cannot both come from standard input")
    if (arguments.input is None) != (arguments.output is None):
        raise CommandError("--input and --output go together")
    spec, prompt = spec_of(arguments), read_prompt(arguments.prompt)
    if arguments.input is not None:
        answer_file(arguments, spec, Template(prompt), lambda: load(arguments, spec))
        return 0
    generation = load(arguments, spec)
    question = generation.question(prompt, spec)
    shown = None
    if sys.stdout.isatty():
        shown = _show(generation.texts(question))
    else:
        generation.finish([question])
    # The answer may lack a value that was shown while the mask made it up.
    if (text := text_of(question.answer(details=False), arguments.allow_cut)) != shown:
        print(text)
    return 0


def load(arguments: Namespace, spec: Spec) -> ModelGeneration:
    generation = ModelGeneration(
        open_model(arguments.model, arguments.tokenizer),
        temperature=arguments.temperature,
        seed=arguments.seed,
        max_tokens=arguments.max_tokens,
        backend=arguments.backend,
        show_schema=arguments.show_schema,
        drafts=arguments.drafts,
        key_order=arguments.key_order,
        max_whitespace=0 if arguments.compact else None,
    )
    with status("Compiling"):
        warnings = generation.check(spec)
    for warning in warnings:
        say("warning", warning)
    with status("Loading the model"):
        _ = generation.runner
    return generation


def text_of(answer: Answer[object], allow_cut: bool) -> str:
    """A cut answer is an error, or with `allow_cut` a warning."""
    if answer.cut is not None:
        reason = str(answer.cut).replace("raise max_tokens", "raise --max-tokens")
        if not (allow_cut and answer.cut.has_value):
            raise CommandError(reason + " (--allow-cut prints it all the same)" * answer.cut.has_value)
        say("warning", reason)
    return answer.text


def spec_of(arguments: Namespace) -> Spec:
    spec: Spec
    if arguments.schema is not None:
        try:
            spec = read_spec(arguments.schema)
        except GrammarError as error:
            named = arguments.schema in error.reason or arguments.schema == STDIN
            raise CommandError(error if named else f"{arguments.schema}: {error}") from error
    else:
        spec = Regex(arguments.regex) if arguments.choice is None else Choice(arguments.choice)
    if (arguments.compact or arguments.key_order) and not isinstance(spec, JsonSchema):
        raise CommandError(f"{'--compact' if arguments.compact else '--key-order'} goes only with a JSON Schema")
    return spec


def _show(texts: Iterable[str]) -> str:
    """Print a text as it grows, and return the whole."""
    shown = ""
    try:
        for text in texts:
            print(printable(text[len(shown) :]), end="", flush=True)
            shown = text
    finally:
        if shown:
            print()
    return shown
