"""Hard requests, each one new and a token at a time: `python -m benchmarks.stalls [NAME ...]`.

Times are the thread's CPU time for a mask and an accept. Their unit is llguidance's mean for a token of the warm step's
schemas. Each request runs with no budget, with an ample one, and with a tight one that ends a dozen tokens too soon.
"""

import argparse
import json
import random
import re
from array import array
from collections.abc import Sequence
from fnmatch import fnmatch
from functools import partial
from itertools import islice
from time import perf_counter, thread_time
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher
from llguidance.tiktoken import lltokenizer_from_encoding

import structout
from benchmarks.hard_requests import Request, hard_requests
from benchmarks.log import Log
from benchmarks.processes import in_new_process
from benchmarks.report import verdict
from benchmarks.workload import SCHEMAS, answers
from tests.support.models import RandomModel, allows
from tests.support.tokenizers import llama3, llama3_encoding
from tests.support.validation import why_invalid

MEAN_TARGET, TIGHT_MEAN_TARGET, WORST_TARGET = 10, 30, 500
_BUDGETS = ("none", "ample", "tight")


class Run(NamedTuple):
    start_seconds: float
    """From `grammar_init` to the matcher. It has no target, but work that leaves the masks may have moved here."""
    times: array
    fault: str | None


def unit_seconds() -> float:
    # Not through `peers`: the process of every run imports this module again, and would wait for torch.
    tokenizer = lltokenizer_from_encoding(llama3_encoding(), eos_token=min(llama3().stop_tokens))
    row = np.zeros(-(-llama3().vocab_size // 32), np.int32)
    address, size = row.ctypes.data, row.nbytes
    templates = {name: LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(SCHEMAS[name])) for name in SCHEMAS}

    def mean(seed: int) -> float:
        work = [(templates[name].deep_copy(), tokens) for name, tokens in islice(answers(list(SCHEMAS), seed), 300)]
        started = thread_time()
        for matcher, tokens in work:
            for token in tokens:
                matcher.unsafe_compute_mask_ptr(address, size)
                matcher.consume_token(token)
        return (thread_time() - started) / sum(len(tokens) for _, tokens in work)

    mean(0)  # This warms the lexers.
    return float(np.median([mean(seed) for seed in (1, 2, 3)]))


def tokens_of(request: Request) -> list[int]:
    return [*llama3().encode_fragment(request.text), min(llama3().stop_tokens)]


def run(request: Request, max_tokens: int | None, cut: int | None = None) -> Run:
    """Follow the text while the masks allow it, and then a model that stops only when it must. `cut` ends it sooner."""
    script, model, rng, times = tokens_of(request), RandomModel(llama3()), random.Random(0), array("d")
    is_tight = max_tokens is not None and max_tokens < len(script)
    with structout.StructuredOutputManager(llama3()) as manager, Log() as log:
        manager.warm_up()
        started = perf_counter()
        future = manager.grammar_init(request.spec, max_tokens=max_tokens, reasoning=request.reasoning)
        if error := future.exception():
            return Run(perf_counter() - started, times, f"refused: {error}")
        result = partial(Run, perf_counter() - started, times)
        batch, on_script = [matcher := future.result()], True
        for wanted in script[:max_tokens][:cut]:
            started = thread_time()
            mask = manager.grammar_bitmask(batch)
            seconds = thread_time() - started
            row = mask.numpy()[0]
            on_script = on_script and allows(row, wanted)
            if not (on_script or is_tight):
                times.append(seconds)
                return result(f"token {len(times)} of the text is not allowed: {matcher.error or 'the mask lacks it'}")
            token = wanted if on_script else model.choose(row, rng, reluctant=True)
            started = thread_time()
            [accepted] = manager.accept_tokens(batch, [token])
            times.append(seconds + thread_time() - started)
            if not accepted:
                return result(f"token {len(times)} was offered and then refused: {matcher.error}")
            if matcher.finished:
                break
        return result(next(iter(log.faults()), None) or (None if len(times) == cut else _fault_in(request, matcher)))


def _fault_in(request: Request, matcher: structout.Matcher) -> str | None:
    """A quick mask is worth nothing if it is wrong."""
    if not matcher.finished:
        return "over its budget"
    text = b"".join(map(llama3().token_bytes, matcher.tokens[:-1])).decode()
    if request.reasoning:
        text = text.partition(request.reasoning.end)[2]
    if isinstance(request.spec, structout.Regex):
        return None if re.fullmatch(request.spec.pattern, text) else "the text breaks the pattern"
    if isinstance(request.spec, structout.Tools):
        (call,), (tool,) = request.spec.parse(text).calls, request.spec.definitions
        return why_invalid(tool["function"]["parameters"], json.dumps(call.arguments))
    return why_invalid(request.spec.schema, text)


def main(names: Sequence[str], budgets: Sequence[str], cut: int | None, same_process: bool) -> None:
    requests = hard_requests()
    if unknown := [pattern for pattern in names if not any(fnmatch(name, pattern) for name in requests)]:
        raise SystemExit(f"no request is called {unknown[0]}; there are {', '.join(requests)}")
    unit, measure = unit_seconds(), run if same_process else partial(in_new_process, run)
    print(f"A unit is {unit * 1e6:.1f} µs. Targets: a mean of at most {MEAN_TARGET} units, ", end="")
    print(f"or {TIGHT_MEAN_TARGET} when the budget binds, and no token over {WORST_TARGET}.")
    print(f"{'':<20}{'max_tokens':>11}{'tokens':>8}{'start, ms':>11}{'mean':>10}{'worst':>10}{'at token':>10}")
    for name, request in requests.items():
        if names and not any(fnmatch(name, pattern) for pattern in names):
            continue
        length = len(tokens_of(request))
        choices = {"none": [None], "ample": [8192], "tight": [length - 12, *request.more_budgets]}
        for max_tokens in (choice for budget in budgets for choice in choices[budget]):
            start_seconds, times, fault = measure(request, max_tokens, cut)
            units = np.array(times or [np.nan]) / unit
            target = TIGHT_MEAN_TARGET if max_tokens and max_tokens < length else MEAN_TARGET
            outcome = f"FAULT: {fault}" if fault else verdict(units.mean() <= target and units.max() <= WORST_TARGET)
            print(
                f"{name:<20}{max_tokens or '':>11}{len(times):>8,}{start_seconds * 1e3:>11,.1f}"
                f"{units.mean():>10,.1f}{units.max():>10,.0f}{units.argmax() + 1:>10,}  {outcome}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="requests by name or by glob, such as 'unique-*'")
    parser.add_argument("--budgets", nargs="+", choices=_BUDGETS, default=_BUDGETS)
    parser.add_argument("--tokens", dest="cut", type=int, metavar="N", help="stop each run after N tokens")
    parser.add_argument("--same-process", action="store_true", help="for profiling; later runs are then not fully cold")
    main(**vars(parser.parse_args()))
