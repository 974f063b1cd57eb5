"""Would it pay to spread a step's misses over threads? `python -m benchmarks.threads`."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from time import perf_counter

import structout
from benchmarks.report import Figures, show
from benchmarks.workload import SCHEMAS, answers
from structout.pool import usable_cpus
from tests.support.tokenizers import llama3

_BATCH = 64
_NESTED = r"""
root ::= value
value ::= "{" ws (text ":" ws value ("," ws text ":" ws value)*)? ws "}" | "[" ws (value ("," ws value)*)? ws "]"
    | text | [0-9.]+ | "true" | "false" | "null"
text ::= "\"" ([^"\\] | "\\" [^u])* "\""
ws ::= [ \n]{0,%d}
"""


def race(specs: list[object], scripts: list[list[int]], pool: ThreadPoolExecutor, threads: int) -> Figures:
    """Microseconds a row. Each way has a manager of its own, and so the same misses."""

    def spread(manager: structout.StructuredOutputManager, matchers: list[structout.Matcher]) -> None:
        shares = [matchers[first::threads] for first in range(threads)]
        others = [pool.submit(manager.grammar_bitmask, share) for share in shares[1:]]
        manager.grammar_bitmask(shares[0])
        for other in others:
            other.result()

    ways = {"structout": structout.StructuredOutputManager.grammar_bitmask, f"split over {threads} threads": spread}
    managers = {name: structout.StructuredOutputManager(llama3(), synchronous=True) for name in ways}
    batches = {name: [managers[name].grammar_init(spec).result() for spec in specs] for name in ways}
    seconds, rng = dict.fromkeys(ways, 0.0), random.Random(0)
    for step in range(max(map(len, scripts))):
        live = [row for row, script in enumerate(scripts) if step < len(script)]
        for name in rng.sample(list(ways), len(ways)):
            matchers = [batches[name][row] for row in live]
            started = perf_counter()
            ways[name](managers[name], matchers)
            seconds[name] += perf_counter() - started
            if not all(managers[name].accept_tokens(matchers, [scripts[row][step] for row in live])):
                raise RuntimeError("a valid token was refused")
    return {name: taken / sum(map(len, scripts)) * 1e6 for name, taken in seconds.items()}


def main() -> None:
    names, scripts = map(list, zip(*islice(answers(list(SCHEMAS), seed=3), _BATCH), strict=True))
    batches: dict[str, list[object]] = {
        "64 new schemas": [{**SCHEMAS[name], "title": str(row)} for row, name in enumerate(names)],
        "one recursive grammar": [structout.Ebnf(_NESTED % 20)] * _BATCH,
        "64 recursive grammars": [structout.Ebnf(_NESTED % (20 + row)) for row in range(_BATCH)],
    }
    threads = max(usable_cpus(), 2)
    with structout.StructuredOutputManager(llama3()) as manager, ThreadPoolExecutor(threads) as pool:
        manager.warm_up()
        results = {name: race(specs, scripts, pool, threads) for name, specs in batches.items()}
    show("Masks that miss, µs a row", results)


if __name__ == "__main__":
    main()
