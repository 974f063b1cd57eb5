"""`structout smoke`. A mask makes valid JSON of any logits, so the tokenizer and the weights are judged too."""

import json
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from structout.backends import BACKENDS
from structout.cli.models import GgufModel
from structout.cli.smoke import vocabulary
from structout.cli.smoke.results import Result, result_of
from structout.cli.smoke.weights import check_weights
from structout.cli.terminal import one_line, print_table
from structout.errors import StructoutError
from structout.tools.detection import detect_tool_format


def run(arguments: Namespace) -> int:
    results = list(_results(arguments))
    ok = all(result.status != "failed" for result in results)
    if arguments.json:
        checks = [result._asdict() for result in results]
        print(json.dumps({"model": arguments.model, "ok": ok, "checks": checks}, indent=2))
    else:
        warned = any(result.status == "warning" for result in results)
        verdict = "failed" if not ok else "ok, with warnings" if warned else "ok"
        print(f"{one_line(arguments.model)}: {verdict}", flush=True)
        print_table(results)
    return 0 if ok else 1


def _results(arguments: Namespace) -> Iterator[Result]:
    try:
        model = GgufModel(arguments.model, arguments.tokenizer)
    except StructoutError as error:
        yield Result("tokenizer", "failed", str(error))
        return
    tokenizer, header = model.tokenizer, model.header
    size = f"{tokenizer.vocab_size:,} tokens, {len(tokenizer.special_tokens):,} of them special"
    yield Result("tokenizer", "ok", size)
    yield result_of("round trip", partial(vocabulary.round_trip, tokenizer))
    if vocabulary.has_merges(header):
        yield result_of("merges", partial(vocabulary.merges, header, is_replaced=bool(arguments.tokenizer)))
    if arguments.tokenizer:
        yield result_of("pre-tokenizer", partial(vocabulary.agreement, header, tokenizer))
    yield result_of("stop tokens", partial(vocabulary.stop_tokens, header, tokenizer))
    yield Result("tool format", "ok", _tool_format(arguments.model))
    for backend in BACKENDS:
        for kind, sample in vocabulary.SAMPLES.items():
            yield result_of(f"{backend} {kind}", partial(vocabulary.masks, tokenizer, backend, *sample))
    if arguments.no_generate or not model.has_weights:
        yield Result("generation", "skipped", "--no-generate" if arguments.no_generate else "the file has no weights")
    else:
        yield from check_weights(model)


def _tool_format(model: str) -> str:
    """A file is no worse for having none."""
    try:
        return detect_tool_format(model)
    except StructoutError as error:
        return f"none: {error}"
