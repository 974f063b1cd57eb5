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

from structout.kernels import BatchMask, MaskTable, apply_bitmask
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


def real_masks() -> tuple[MaskTable, list[int]]:
    """xgrammar's mask at each position of an answer, with the Llama 3 vocabulary."""
    tokenizer = llama3()
    vocabulary = [tokenizer.token_bytes(token) for token in range(tokenizer.vocab_size)]
    info = xgrammar.TokenizerInfo(vocabulary, stop_token_ids=list(tokenizer.stop_tokens))
    matcher = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info).compile_json_schema(json.dumps(SCHEMA)))
    table, numbers = MaskTable(tokenizer.vocab_size), []
    row = xgrammar.allocate_token_bitmask(1, tokenizer.vocab_size)
    for token in tokenizer.encode(json.dumps(ANSWER)):
        matcher.fill_next_token_bitmask(row)
        numbers.append(table.add(row[0].numpy()))
        if not matcher.accept_token(token):
            raise RuntimeError("xgrammar rejected the answer")
    return table, numbers


def measure(table: MaskTable, positions: list[int], batch: int, dtype: torch.dtype, device: str) -> dict[str, float]:
    """Each contender's microseconds a row. On a GPU they include the upload and the wait for the result."""
    rng = random.Random(0)
    draws = [rng.choices(positions, k=batch) for _ in range(max(15, 256 // batch))]
    logits = torch.randn(batch, table.vocab_size).to(device, dtype)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    def contenders(numbers: list[int]) -> dict[str, Callable[[], object]]:
        words = torch.from_numpy(BatchMask(table, numbers).numpy())
        words = words.pin_memory() if device == "cuda" else words
        return {
            "structout": lambda: apply_bitmask(logits, BatchMask(table, numbers)),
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
    for numbers in draws:
        for name, run in rng.sample(list(contenders(numbers).items()), len(times)):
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
    table, positions = real_masks()
    runs = [("cpu", 1), ("cpu", 64)]
    runs += [("cuda", batch) for batch in (1, 8, 64, 256, 1024) if torch.cuda.is_available()]
    report = Table("device", "dtype", "rows", "structout", "xgrammar", "fill_", "xgrammar / ours", "ours / fill_")
    report.title = f"Applying masks to {table.vocab_size:,} logits: µs a row, one thread"
    report.caption = None if torch.cuda.is_available() else "There is no GPU, so the Triton kernel was not measured."
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for device, batch in runs:
            for dtype in (torch.float32, torch.bfloat16):
                ours, theirs, fill = measure(table, positions, batch, dtype, device).values()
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
