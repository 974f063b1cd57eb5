"""The compile of a spec with ten times the properties, enum values or tools: `python -m benchmarks.scaling`."""

import argparse
import random
from collections.abc import Callable
from itertools import pairwise
from time import perf_counter

from rich.console import Console
from rich.table import Table

import structout
from benchmarks.workload import FLAG, INTEGER, TEXT, english, record
from tests.support.tokenizers import llama3


def _names(count: int, rng: random.Random) -> list[str]:
    """Three words each, so that no name comes twice in a run and no cache can help."""
    return ["_".join(rng.choices(english(), k=3)) for _ in range(count)]


def _properties(count: int, rng: random.Random) -> dict:
    return record(**{name: rng.choice([TEXT, INTEGER, FLAG]) for name in _names(count, rng)})


def _tools(count: int, rng: random.Random) -> list[dict]:
    return [
        {"type": "function", "function": {"name": name, "parameters": _properties(3, rng)}}
        for name in _names(count, rng)
    ]


_SIZES = (100, 1000, 10_000)
_KINDS: dict[str, tuple[Callable, Callable[[int, random.Random], object], tuple[int, ...]]] = {
    "required properties": (structout.JsonSchema, _properties, _SIZES),
    "optional properties": (structout.JsonSchema, lambda n, rng: _properties(n, rng) | {"required": []}, _SIZES),
    "enum of strings": (structout.JsonSchema, lambda n, rng: {"enum": _names(n, rng)}, _SIZES),
    "enum of integers": (structout.JsonSchema, lambda n, rng: {"enum": rng.sample(range(10**7), n)}, _SIZES),
    "tools": (lambda tools: structout.Tools(tools, choice="required"), _tools, (10, 100, 1000)),
}
"""For each kind: how a spec is made from plain data, how that data is made, and the sizes."""


def main(runs: int) -> None:
    rng = random.Random(0)
    title = f"From plain data to the first mask, best of {runs}. The target is about 10x for each step"
    table = Table("", "sizes", "ms", "ms", "ms", "first step", "second step", title=title)
    with structout.StructuredOutputManager(llama3()) as manager:
        manager.warm_up()

        def milliseconds(make_spec: Callable[[object], object], data: object) -> float:
            started = perf_counter()
            manager.grammar_bitmask([manager.grammar_init(make_spec(data)).result()])
            return (perf_counter() - started) * 1e3

        for kind, (make_spec, make_data, sizes) in _KINDS.items():
            times = [min(milliseconds(make_spec, make_data(size, rng)) for _ in range(runs)) for size in sizes]
            steps = (f"{larger / smaller:.1f}x" for smaller, larger in pairwise(times))
            table.add_row(kind, " / ".join(f"{size:,}" for size in sizes), *(f"{time:,.1f}" for time in times), *steps)
    Console(width=130).print(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="take the best of N")
    main(**vars(parser.parse_args()))
