"""Schemas seen for the first time, beside bare llguidance: `python -m benchmarks.cold FOLDER`."""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from llguidance import LLMatcher

import structout
from benchmarks.corpora import maskbench
from benchmarks.peers import llguidance_tokenizer
from benchmarks.report import Figures, show
from tests.support.tokenizers import llama3

Times = dict[str, list[float]]


def timed(work: Callable[[], Any], times: list[float]) -> Any:
    started = perf_counter()
    result = work()
    times.append(perf_counter() - started)
    return result


def run_structout(manager: structout.StructuredOutputManager, schema: Any, texts: list[list[int]]) -> Times | None:
    times: Times = defaultdict(list)
    try:
        timed(lambda: manager.grammar_bitmask([manager.grammar_init(schema).result()]), times["first"])
    except structout.StructoutError:
        return None
    for tokens in texts:
        batch = [timed(lambda: manager.grammar_init(schema).result(), times["again"])]
        for token in tokens:
            started = perf_counter()
            manager.grammar_bitmask(batch)
            accepted = manager.accept_tokens(batch, [token])
            times["token"].append(perf_counter() - started)
            if not accepted[0]:
                return None
    return times


def run_llguidance(row: np.ndarray, schema: Any, texts: list[list[int]]) -> Times | None:
    times: Times = defaultdict(list)
    address, size = row.ctypes.data, row.nbytes

    def first_mask() -> LLMatcher:
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(schema))
        template = LLMatcher(llguidance_tokenizer(), grammar, log_level=0)
        template.unsafe_compute_mask_ptr(address, size)
        return template

    if not isinstance(schema, dict) or (template := timed(first_mask, times["first"])).is_error():
        return None
    for tokens in texts:
        matcher = template.deep_copy()
        for token in tokens:
            started = perf_counter()
            matcher.unsafe_compute_mask_ptr(address, size)
            accepted = matcher.consume_token(token)
            times["token"].append(perf_counter() - started)
            if not accepted:
                return None
    return times


def main(folder: Path, every: int = 1) -> dict[str, Figures]:
    """Only the schemas on which both pass every valid instance count."""
    tokenizer = llama3()
    row = np.zeros(-(-tokenizer.vocab_size // 32), np.int32)
    totals: dict[str, Times] = {"structout": defaultdict(list), "llguidance": defaultdict(list)}
    llguidance_tokenizer()
    with structout.StructuredOutputManager(tokenizer) as manager:
        manager.warm_up()
        for index, case in enumerate(maskbench(folder, every)):
            written = (json.dumps(value, ensure_ascii=False).encode(errors="replace").decode() for value in case.valid)
            texts = [tokenizer.encode_fragment(text) for text in written]
            runs = [("structout", run_structout, manager), ("llguidance", run_llguidance, row)]
            results = {name: run(tool, case.schema, texts) for name, run, tool in runs[:: 1 if index % 2 else -1]}
            if all(results.values()):
                for name, times in results.items():
                    for kind, seconds in times.items():
                        totals[name][kind] += seconds

    def figure(kind: str, summary: Callable[[list[float]], float]) -> Figures:
        return {name: summary(times[kind]) * 1e6 for name, times in totals.items() if times[kind]}

    results = {
        "first mask, p50": figure("first", np.median),
        "first mask, p99": figure("first", lambda times: np.percentile(times, 99)),
        "token, p50": figure("token", np.median),
        "token, mean": figure("token", np.mean),
        "token, p99": figure("token", lambda times: np.percentile(times, 99)),
    }
    ours = totals["structout"]
    show(f"Cold, µs: {len(ours['first']):,} schemas and {len(ours['token']):,} tokens", results)
    again, first = np.median(ours["again"]), np.median(ours["first"])
    print(f"grammar_init of a cached schema: {again * 1e6:.1f} µs, or {again / first:.1%} of a cold first mask (p50)")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MaskBench's data")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth schema")
    main(**vars(parser.parse_args()))
