"""`apply_bitmask` beside xgrammar's kernels and a plain fill: `python -m benchmarks.kernels`."""

import json
import random
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import xgrammar
from rich.console import Console
from rich.table import Table

from structout import Matcher, StructuredOutputManager, apply_bitmask
from tests.support.tokenizers import llama3

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "born": {"type": "integer"},
        "field": {"enum": ["mathematics", "physics", "computing"]},
        "summary": {"type": "string"},
        "works": {"type": "array", "items": {"type": "string", "pattern": "^[A-Za-z ]+$"}},
        "alive": {"type": "boolean"},
    },
    "required": ["name", "born", "field", "summary", "works", "alive"],
    "additionalProperties": False,
}
ANSWER = {
    "name": "Augusta Ada King, Countess of Lovelace",
    "born": 1815,
    "field": "mathematics",
    "summary": "She saw that Babbage's Analytical Engine could do more than arithmetic, and wrote a program for it.",
    "works": ["Sketch of the Analytical Engine", "Note G"],
    "alive": False,
}


def real_positions(manager: StructuredOutputManager) -> list[Matcher]:
    """A matcher at each position of an answer."""
    matcher, positions = manager.grammar_init(SCHEMA).result(), []
    for token in llama3().encode(json.dumps(ANSWER)):
        positions.append(matcher.fork())
        if not matcher.accept(token):
            raise RuntimeError("the answer was refused")
    return positions


def measure(
    manager: StructuredOutputManager, positions: list[Matcher], batch: int, dtype: torch.dtype, device: str
) -> dict[str, float]:
    """Each contender's microseconds a row. On a GPU they include the upload and the wait for the result."""
    rng = random.Random(0)
    draws = [rng.choices(positions, k=batch) for _ in range(max(15, 256 // batch))]
    logits = torch.randn(batch, llama3().vocab_size).to(device, dtype)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    def contenders(matchers: list[Matcher]) -> dict[str, Callable[[], object]]:
        mask = manager.grammar_bitmask(matchers)
        words = torch.from_numpy(mask.numpy())
        words = words.pin_memory() if device == "cuda" else words
        return {
            "structout": lambda: apply_bitmask(logits, mask),
            "xgrammar": lambda: xgrammar.apply_token_bitmask_inplace(logits, words.to(device, non_blocking=True)),
            "fill": partial(logits.fill_, -torch.inf),
        }

    warm_up, results = contenders(draws[0]), []
    for name in ("structout", "xgrammar"):
        logits.zero_()
        warm_up[name]()
        results.append(logits.isneginf().cpu().numpy())
    if not np.array_equal(*results):
        raise RuntimeError("the kernels disagree")

    times: dict[str, list[float]] = {name: [] for name in warm_up}
    for matchers in draws:
        for name, run in rng.sample(list(contenders(matchers).items()), len(times)):
            logits.zero_()  # each finds the logits as a model leaves them: just written
            wait()
            started = time.perf_counter()
            run()
            wait()
            times[name].append(time.perf_counter() - started)
    # One row is either nearly all allowed or nearly all forbidden, so a median would hide one kind.
    average = statistics.mean if batch == 1 else statistics.median
    return {name: average(seconds) * 1e6 / batch for name, seconds in times.items()}


def main() -> None:
    manager = StructuredOutputManager(llama3(), synchronous=True)
    positions = real_positions(manager)
    runs = [("cpu", 1), ("cpu", 64)]
    runs += [("cuda", batch) for batch in (1, 8, 64, 256, 1024) if torch.cuda.is_available()]
    report = Table("device", "dtype", "rows", "structout", "xgrammar", "fill_", "xgrammar / ours", "ours / fill_")
    report.title = f"Applying masks to {llama3().vocab_size:,} logits: µs a row, one thread"
    report.caption = None if torch.cuda.is_available() else "There is no GPU, so the Triton kernel was not measured."
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for device, batch in runs:
            for dtype in (torch.float32, torch.bfloat16):
                ours, theirs, fill = measure(manager, positions, batch, dtype, device).values()
                figures = [
                    f"{ours:.1f}",
                    f"{theirs:.1f}",
                    f"{fill:.1f}",
                    f"{theirs / ours:.1f}x",
                    f"{ours / fill:.2f}x",
                ]
                report.add_row(device, str(dtype).removeprefix("torch."), str(batch), *figures)
    finally:
        torch.set_num_threads(threads)
    Console(width=110).print(report)


if __name__ == "__main__":
    main()
