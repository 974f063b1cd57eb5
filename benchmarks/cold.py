"""Schemas seen for the first time, beside bare llguidance: `python -m benchmarks.cold FOLDER`.

The modes are plain, with an ample max_tokens, and with glrmask as a further peer on a few of the schemas. Each gets a
process of its own; a single mode runs in this one, so that a profiler sees it.
"""

import argparse
import json
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from llguidance import LLMatcher

import structout
from benchmarks.corpora import maskbench, stride, text_of
from benchmarks.peers import llguidance_tokenizer
from benchmarks.processes import in_new_process
from benchmarks.report import Figures, show
from tests.support.tokenizers import llama3

TARGETS = {
    "plain": {"first mask, p50": 0.7, "token, mean": 0.25, "token, p99": 0.5, "ten slowest": 1},
    "max_tokens": {"first mask, p50": 1, "token, mean": 0.33, "token, p99": 0.75, "ten slowest": 1},
    "glrmask": {},
}
"""For each mode, the share of llguidance's time that structout may take."""
_SPARE_TOKENS = 8192
_GLRMASK_SCHEMAS = 200


def run_structout(
    manager: structout.StructuredOutputManager, budgeted: bool, schema: Any, texts: list[list[int]]
) -> array | None:
    """The seconds to the first mask, then those of each token; None if the schema or a token is refused."""
    max_tokens = max(map(len, texts), default=0) + _SPARE_TOKENS if budgeted else None
    started = perf_counter()
    try:
        manager.grammar_bitmask([manager.grammar_init(schema, max_tokens=max_tokens).result()])
    except structout.StructoutError:
        return None
    times = array("d", [perf_counter() - started])
    for tokens in texts:
        batch = [manager.grammar_init(schema, max_tokens=max_tokens).result()]
        for token in tokens:
            started = perf_counter()
            manager.grammar_bitmask(batch)
            accepted = manager.accept_tokens(batch, [token])
            times.append(perf_counter() - started)
            if not accepted[0]:
                return None
    return times


def run_llguidance(row: np.ndarray, schema: Any, texts: list[list[int]]) -> array | None:
    if not isinstance(schema, dict):
        return None
    address, size = row.ctypes.data, row.nbytes
    started = perf_counter()
    template = LLMatcher(llguidance_tokenizer(), LLMatcher.grammar_from_json_schema(json.dumps(schema)), log_level=0)
    template.unsafe_compute_mask_ptr(address, size)
    times = array("d", [perf_counter() - started])
    if template.is_error():
        return None
    for tokens in texts:
        matcher = template.deep_copy()
        for token in tokens:
            started = perf_counter()
            matcher.unsafe_compute_mask_ptr(address, size)
            accepted = matcher.consume_token(token)
            times.append(perf_counter() - started)
            if not accepted:
                return None
    return times


class Timings:
    """Those of the schemas that all contenders pass. They are kept in flat arrays, which the collector never walks."""

    def __init__(self, contenders: Sequence[str]) -> None:
        self.first_masks = {name: array("d") for name in contenders}
        self.steps = {name: array("d") for name in contenders}
        self.tokens = array("i")
        self.schemas: list[str] = []
        self._starts = array("q")
        """Where each schema's part of `tokens` and of `steps` begins."""

    def add(self, schema: str, texts: list[list[int]], times: dict[str, array]) -> None:
        self.schemas.append(schema)
        self._starts.append(len(self.tokens))
        for tokens in texts:
            self.tokens.extend(tokens)
        for name, seconds in times.items():
            self.first_masks[name].append(seconds[0])
            self.steps[name].extend(seconds[1:])

    def figures(self) -> dict[str, Figures]:
        p99 = partial(np.percentile, q=99)
        summaries = {
            "first mask, p50": (self.first_masks, np.median),
            "first mask, p99": (self.first_masks, p99),
            "token, mean": (self.steps, np.mean),
            "token, p50": (self.steps, np.median),
            "token, p99": (self.steps, p99),
            "ten slowest": (self.steps, lambda seconds: np.sort(seconds)[-10:].mean()),
        }
        return {
            title: {name: float(summary(seconds)) * 1e6 for name, seconds in times.items()}
            for title, (times, summary) in summaries.items()
        }

    def list_slowest(self, count: int) -> None:
        ours, theirs = (np.array(self.steps[name]) for name in ("structout", "llguidance"))
        print("\nThe slowest tokens: µs, llguidance's µs, schema, the text before the token, the token")
        for at in np.argsort(-ours)[:count]:
            schema = bisect_right(self._starts, at) - 1
            *before, token = map(llama3().token_bytes, self.tokens[max(self._starts[schema], at - 20) : at + 1])
            place = f"{self.schemas[schema]}  {b''.join(before)[-60:]!r}  {token!r}"
            print(f"{ours[at] * 1e6:>10,.0f}{theirs[at] * 1e6:>10,.0f}  {place}")

        print("\nThe schemas whose tokens took longest: ms, llguidance's ms, share of all, tokens, schema")
        parts = zip(self.schemas, np.split(ours, self._starts[1:]), np.split(theirs, self._starts[1:]), strict=True)
        totals = sorted(((mine.sum(), other.sum(), len(mine), name) for name, mine, other in parts), reverse=True)
        for mine, other, tokens, name in totals[:count]:
            print(f"{mine * 1e3:>10,.1f}{other * 1e3:>10,.1f}{mine / ours.sum():>8.1%}{tokens:>8,}  {name}")

        print("\nThe slowest first masks: ms, llguidance's ms, schema")
        firsts = zip(self.first_masks["structout"], self.first_masks["llguidance"], self.schemas, strict=True)
        for mine, other, name in sorted(firsts, reverse=True)[:count]:
            print(f"{mine * 1e3:>10,.1f}{other * 1e3:>10,.1f}  {name}")


def measure(mode: str, folder: Path, every: int, slowest: int) -> dict[str, Figures]:
    tokenizer = llama3()
    with structout.StructuredOutputManager(tokenizer) as manager, ExitStack() as stack:
        manager.warm_up()
        runs = {
            "structout": partial(run_structout, manager, mode == "max_tokens"),
            "llguidance": partial(run_llguidance, np.zeros(-(-tokenizer.vocab_size // 32), np.int32)),
        }
        runs["llguidance"]({"type": "object"}, [])  # Its tokenizer is built here, and not timed.
        if mode == "glrmask":
            from benchmarks.glrmask_peer import Glrmask

            runs["glrmask"] = stack.enter_context(closing(Glrmask())).run
            every = max(every, stride(folder, _GLRMASK_SCHEMAS))
        timings, failures = Timings(list(runs)), Counter()
        for index, case in enumerate(maskbench(folder, every)):
            texts = [tokenizer.encode_fragment(text_of(instance)) for instance in case.valid]
            times = {name: runs[name](case.schema, texts) for name in list(runs)[:: 1 if index % 2 else -1]}
            if failed := [name for name in runs if times[name] is None]:
                failures[" and ".join(failed)] += 1
            else:
                timings.add(case.name, texts, times)

    results = timings.figures()
    title = f"Cold, {mode}, µs: {len(timings.schemas):,} schemas and {len(timings.tokens):,} tokens"
    show(title, results, against="llguidance", targets=TARGETS[mode] and [TARGETS[mode].get(name) for name in results])
    # A slow schema that structout gave up on would improve its figures, so those are counted in plain sight.
    print("Left out:", ", ".join(f"{count:,} failed by {names}" for names, count in failures.items()) or "none")
    if slowest:
        timings.list_slowest(slowest)
    return results


def main(folder: Path, every: int = 1, modes: Sequence[str] = (), slowest: int = 0) -> dict[str, dict[str, Figures]]:
    modes = modes or [mode for mode in TARGETS if mode != "glrmask" or find_spec("glrmask")]
    run = measure if len(modes) == 1 else partial(in_new_process, measure)
    return {mode: run(mode, folder, every, slowest) for mode in modes}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MaskBench's data")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth schema")
    parser.add_argument("--modes", nargs="+", choices=TARGETS, help="by default all; glrmask only if it is installed")
    parser.add_argument("--slowest", type=int, default=0, metavar="N", help="list the N slowest tokens and schemas")
    main(**vars(parser.parse_args()))
