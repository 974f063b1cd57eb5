"""`structout smoke`. A mask makes valid JSON of any logits, so the tokenizer and the weights are judged too."""

from collections.abc import Iterator
from functools import partial

from structout.backends import BACKENDS
from structout.errors import StructoutError
from structout.models.sources import GgufModel
from structout.smoke_test import vocabulary
from structout.smoke_test.results import Result, result_of
from structout.smoke_test.weights import check_weights
from structout.tools.detection import detect_tool_format


def run_checks(source: str, given: str | None, generate: bool) -> Iterator[Result]:
    try:
        model = GgufModel(source, given)
    except StructoutError as error:
        yield Result("tokenizer", "failed", str(error))
        return
    tokenizer, header = model.tokenizer, model.header
    size = f"{tokenizer.vocab_size:,} tokens, {len(tokenizer.special_tokens):,} of them special"
    yield Result("tokenizer", "ok", size)
    yield result_of("round trip", partial(vocabulary.round_trip, tokenizer))
    if vocabulary.has_merges(header):
        yield result_of("merges", partial(vocabulary.merges, header, is_replaced=bool(given)))
    if given:
        yield result_of("pre-tokenizer", partial(vocabulary.agreement, header, tokenizer))
    yield result_of("stop tokens", partial(vocabulary.stop_tokens, header, tokenizer))
    yield Result("tool format", "ok", _tool_format(source))
    for backend in BACKENDS:
        for kind, sample in vocabulary.SAMPLES.items():
            yield result_of(f"{backend} {kind}", partial(vocabulary.masks, tokenizer, backend, *sample))
    if not generate or not model.has_weights:
        yield Result("generation", "skipped", "--no-generate" if not generate else "the file has no weights")
    else:
        yield from check_weights(model)


def _tool_format(model: str) -> str:
    """A file is no worse for having none."""
    try:
        return detect_tool_format(model)
    except StructoutError as error:
        return f"none: {error}"
