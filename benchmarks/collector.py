"""What a manager's caches add to a full garbage collection: `python -m benchmarks.collector FOLDER`."""

import argparse
import gc
from contextlib import suppress
from itertools import islice
from pathlib import Path
from time import process_time

# A host has these loaded, and their objects are most of what a collection walks.
import torch  # noqa: F401
import transformers  # noqa: F401

import structout
from benchmarks.corpora import Case, maskbench, stride, text_of
from benchmarks.report import verdict
from tests.support.tokenizers import llama3

TARGET = 1.5


def _collections(when: str) -> float:
    """The milliseconds of the best of a few. The first also frees what has piled up, so it is shown apart."""
    times = []
    for _ in range(5):
        started = process_time()
        gc.collect()
        times.append((process_time() - started) * 1e3)
    print(f"{when}: {min(times):,.0f} ms for {len(gc.get_objects()):,} objects; the first took {times[0]:,.0f} ms")
    return min(times)


def _serve(manager: structout.StructuredOutputManager, case: Case, max_tokens: int | None) -> None:
    for text in [*map(text_of, case.valid)] or [""]:
        batch = [manager.grammar_init(case.schema, max_tokens=max_tokens).result()]
        manager.grammar_bitmask(batch)
        for token in llama3().encode_fragment(text):
            if not manager.accept_tokens(batch, [token])[0]:
                break
            manager.grammar_bitmask(batch)


def main(folder: Path, schemas: int, max_tokens: int | None) -> None:
    with structout.StructuredOutputManager(llama3()) as manager:
        manager.warm_up()
        before = _collections("gc.collect() before")
        for case in islice(maskbench(folder, stride(folder, schemas)), schemas):
            with suppress(structout.GrammarError, structout.LimitError):
                _serve(manager, case, max_tokens)
        ratio = _collections(f"after {schemas:,} schemas") / before
    print(f"after / before: {ratio:.2f}x; target, at most {TARGET}x: {verdict(ratio <= TARGET)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MaskBench's data")
    parser.add_argument("--schemas", type=int, default=1000, metavar="N")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="give each request this budget")
    main(**vars(parser.parse_args()))
