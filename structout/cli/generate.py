"""`structout generate`."""

import sys
from argparse import Namespace
from collections.abc import Iterable

from structout.cli.inputs import STDIN, read_prompt, read_spec
from structout.cli.terminal import CommandError, printable, say, status
from structout.compiler import compile
from structout.errors import GrammarError
from structout.hosts.answers import IncompleteAnswerError, budget_for
from structout.hosts.decoding import decode
from structout.intake.stand_ins import Spec
from structout.models.sources import open_model
from structout.processors.budget import budget_overrides
from structout.specs import Choice, JsonSchema, Regex
from structout.tokenizer import Tokenizer


def run(arguments: Namespace) -> int:
    if arguments.schema == arguments.prompt == STDIN:
        raise CommandError("the schema and the prompt cannot both come from standard input")
    spec, prompt = _spec(arguments), read_prompt(arguments.prompt)
    model = open_model(arguments.model, arguments.tokenizer)
    with status("Compiling"):
        grammar = compile(spec, model.tokenizer, backend=arguments.backend)
        grammar.matcher(max_tokens=budget_for(grammar, arguments.max_tokens, None).promised)
    for warning in grammar.warnings:
        say("warning", warning)

    if not (ids := model.encode(prompt)):
        raise CommandError("the prompt is empty")
    with status("Loading the model"):
        runner = model.runner()
    budget = budget_for(grammar, arguments.max_tokens, runner.context_length and runner.context_length - len(ids))
    matcher = grammar.matcher(max_tokens=budget.promised)
    overridden: list[bool] = []
    steps = decode(
        runner,
        ids,
        matcher,
        budget.limit,
        temperature=arguments.temperature,
        seed=arguments.seed,
        observe=lambda scores: overridden.append(budget_overrides(matcher, scores)),
    )
    streaming = sys.stdout.isatty()
    text = _text(steps, model.tokenizer, streaming)
    if not matcher.can_stop:
        raise IncompleteAnswerError(f"it was cut off after {budget.limit:,} tokens; raise --max-tokens", text)
    if not streaming:
        print(text)
    if any(overridden) or not matcher.finished:
        kept = f"the answer was kept within {budget.limit:,} tokens against the model's choice"
        say("note", f"{kept}; it may be wrong or lack data, so raise the budget with --max-tokens")
    return 0


def _spec(arguments: Namespace) -> Spec:
    spec: Spec
    if arguments.schema is not None:
        try:
            spec = read_spec(arguments.schema)
        except GrammarError as error:
            named = arguments.schema in error.reason or arguments.schema == STDIN
            raise CommandError(error if named else f"{arguments.schema}: {error}") from error
    else:
        spec = Regex(arguments.regex) if arguments.choice is None else Choice(arguments.choice)
    if not arguments.compact:
        return spec
    if not isinstance(spec, JsonSchema):
        raise CommandError("--compact goes only with a JSON Schema")
    return JsonSchema(spec.text, max_whitespace=0)


def _text(steps: Iterable[list[int]], tokenizer: Tokenizer, streaming: bool) -> str:
    stream, pieces = tokenizer.detokenizer(), []
    try:
        for tokens in steps:
            pieces.append(stream.step(tokens))
            if streaming:
                print(printable(pieces[-1]), end="", flush=True)
    finally:
        if streaming and pieces:
            print()
    return "".join(pieces)
