"""An agent's catalogue, beside bare llguidance: `python -m benchmarks.catalogue FOLDER`.

Each request has another 150 of 300 known tools, `max_tokens=4096`, and one call. The tools' schemas and arguments are
MaskBench's. llguidance gets the same tools as one `anyOf`.
"""

import argparse
import json
import random
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import structout
from benchmarks.cold import run_llguidance
from benchmarks.corpora import maskbench
from benchmarks.report import show
from tests.support.tokenizers import llama3

_KNOWN, _OFFERED, _REQUESTS = 300, 150, 200
_TARGETS = {"first mask, p50": 0.5, "token, mean": 1}


class Tool(NamedTuple):
    name: str
    parameters: dict[str, Any]
    arguments: Any

    def call(self) -> str:
        return json.dumps({"name": self.name, "arguments": self.arguments}, ensure_ascii=False)

    def as_schema(self) -> dict[str, Any]:
        properties = {"name": {"const": self.name}, "arguments": self.parameters}
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def known_tools(folder: Path, row: np.ndarray) -> list[Tool]:
    """Objects without references, which could not be joined in one schema, and with an instance that both take."""

    def is_usable(tool: Tool) -> bool:
        text = json.dumps(tool.parameters)
        if tool.parameters.get("type") != "object" or len(text) > 2000 or '"$' in text:
            return False
        if run_llguidance(row, tool.as_schema(), [llama3().encode_fragment(tool.call())]) is None:
            return False
        try:
            return structout.compile(tool.as_schema()).matches(tool.call())
        except structout.StructoutError:
            return False

    cases = (case for case in maskbench(folder, 7) if isinstance(case.schema, dict))
    tools = (Tool(f"tool_{at}", case.schema, data) for at, case in enumerate(cases) for data in case.valid[:1])
    return list(islice(filter(is_usable, tools), _KNOWN))


def run_structout(manager: structout.StructuredOutputManager, offered: list[Tool], called: Tool) -> list[float]:
    """The seconds to the first mask, and then those of each token."""
    definitions = [{"name": tool.name, "parameters": tool.parameters} for tool in offered]
    tokens = llama3().encode_fragment(f"<tool_call>\n{called.call()}\n</tool_call>")
    started = perf_counter()
    batch = [manager.grammar_init(structout.Tools(definitions, choice="required"), max_tokens=4096).result()]
    manager.grammar_bitmask(batch)
    times = [perf_counter() - started]
    for token in tokens:
        started = perf_counter()
        manager.grammar_bitmask(batch)
        [accepted] = manager.accept_tokens(batch, [token])
        times.append(perf_counter() - started)
        if not accepted:
            raise RuntimeError(f"a valid call of {called.name} was refused")
    return times


def main(folder: Path) -> None:
    rng, row = random.Random(0), np.zeros(-(-llama3().vocab_size // 32), np.int32)
    tools, runs = known_tools(folder, row), {"structout": [], "llguidance": []}
    with structout.StructuredOutputManager(llama3()) as manager:
        manager.warm_up()
        run_structout(manager, tools, tools[0])  # From here on, the tools are known.
        for _ in range(_REQUESTS):
            offered = rng.sample(tools, _OFFERED)
            called, schema = rng.choice(offered), {"anyOf": [tool.as_schema() for tool in offered]}
            runs["structout"].append(run_structout(manager, offered, called))
            runs["llguidance"].append(run_llguidance(row, schema, [llama3().encode_fragment(called.call())]))
    firsts = {name: np.median([times[0] for times in each]) * 1e6 for name, each in runs.items()}
    tokens = {name: np.concatenate([times[1:] for times in each]).mean() * 1e6 for name, each in runs.items()}
    results = dict(zip(_TARGETS, (firsts, tokens), strict=True))
    show(f"{_OFFERED} of {len(tools)} tools, µs", results, against="llguidance", targets=list(_TARGETS.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MaskBench's data")
    main(**vars(parser.parse_args()))
