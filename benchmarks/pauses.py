"""Pauses and resident memory under streams of new specs: `python -m benchmarks.pauses FOLDER`.

Each stream has a process of its own, a batch of 32 that refills, `max_tokens=8192` and caches of 64 MB each.
"""

import argparse
import gc
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from time import thread_time

import numpy as np
import psutil

from benchmarks.corpora import maskbench, stride, text_of
from benchmarks.report import verdict
from benchmarks.workload import TEXT, array, english, record
from structout import Lark, Limits, Matcher, StructuredOutputManager
from tests.support.tokenizers import llama3

BATCH = 32
CACHE_BYTES = 64 << 20
TARGETS = {"step p99.9, ms": 10, "worst step, ms": 40, "longest collection, ms": 20, "memory / bounds": 1.5}
_SQL = """
start: select (("UNION" | "EXCEPT") select)* ";"
select: "SELECT" ["DISTINCT"] sum ("," sum)* "FROM" table ("JOIN" table "ON" test)* ["WHERE" test] ["ORDER" "BY" sum]
table: NAME ["AS" NAME] | "(" select ")" | "{table}"
test: test ("AND" | "OR") test | "NOT" test | sum ("=" | "<" | ">" | "LIKE") sum | sum "IN" "(" select ")"
sum: sum ("+" | "-" | "*") atom | atom
atom: NAME ("." NAME)? | NAME "(" sum ")" | NUMBER | /'[^']*'/ | "(" sum ")"
NAME: /[a-z_][a-z0-9_]*/
%import common.NUMBER
%ignore " "
"""


def schemas(folder: Path, requests: int) -> Iterator[tuple[object, str]]:
    return ((case.schema, text_of(case.valid[0])) for case in maskbench(folder, stride(folder, requests)) if case.valid)


def grammars(folder: Path, requests: int) -> Iterator[tuple[object, str]]:
    """They differ in one literal."""
    for number in range(requests // 2):
        query = f"SELECT a.x, max(y + {number}) FROM T{number} JOIN b AS c ON c.k = 'v' WHERE z IN (SELECT w FROM d);"
        yield Lark(_SQL.format(table=f"T{number}")), query


def enums(folder: Path, requests: int) -> Iterator[tuple[object, str]]:
    rng = random.Random(0)
    for number in range(requests // 2):
        values = [f"{word} {number}" for word in rng.sample(english(), 3000)]
        yield record(tags=array({"enum": values}), note=TEXT), json.dumps({"tags": values[:12], "note": "Hello"})


STREAMS = {stream.__name__: stream for stream in (schemas, grammars, enums)}


def measure(work: Iterator[tuple[object, str]]) -> list[float]:
    tokenizer, process = llama3(), psutil.Process()
    limits = Limits(grammar_cache_bytes=CACHE_BYTES, mask_cache_bytes=CACHE_BYTES)
    steps: list[float] = []
    edges: list[float] = []
    running: list[tuple[Matcher, list[int]]] = []
    with StructuredOutputManager(tokenizer, limits=limits) as manager:
        manager.warm_up()
        english()
        gc.collect()
        gc.freeze()
        gc.callbacks.append(lambda phase, details: edges.append(thread_time()))
        before = peak = process.memory_info().rss
        for step in count():
            while len(running) < BATCH and (new := list(islice(work, BATCH - len(running)))):
                futures = [(manager.grammar_init(spec, max_tokens=8192), text) for spec, text in new]
                running += [
                    (one.result(), tokenizer.encode(text)[::-1]) for one, text in futures if not one.exception()
                ]
            if not running:
                break
            matchers, tokens = [matcher for matcher, _ in running], [script.pop() for _, script in running]
            started = thread_time()
            manager.grammar_bitmask(matchers)
            accepted = manager.accept_tokens(matchers, tokens)
            steps.append(thread_time() - started)
            running = [request for request, goes_on in zip(running, accepted, strict=True) if goes_on and request[1]]
            peak = max(peak, process.memory_info().rss) if step % 16 == 0 else peak
    collections = np.diff(edges)[::2]
    pauses = np.percentile(steps, 99.9), max(steps), collections.max(initial=0)
    return [*(1e3 * seconds for seconds in pauses), (peak - before) / (2 * CACHE_BYTES)]


def main(folder: Path, requests: int, stream: str | None) -> None:
    if stream is None:
        for name in STREAMS:
            subprocess.run([sys.executable, "-m", __spec__.name, *sys.argv[1:], "--stream", name], check=True)
        return
    print(stream)
    for (name, target), figure in zip(TARGETS.items(), measure(STREAMS[stream](folder, requests)), strict=True):
        print(f"  {name}: {figure:.2f}; target, at most {target}: {verdict(figure <= target)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MaskBench's data")
    parser.add_argument(
        "--requests", type=int, default=2000, metavar="N", help="of the schemas; half as many of others"
    )
    parser.add_argument("--stream", choices=STREAMS, help="run only this one")
    main(**vars(parser.parse_args()))
