"""SmolLM2 with and without a grammar, and what jump-forward saves: `python -m benchmarks.end_to_end`."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.table import Table

import structout
from structout.backends import BACKENDS
from structout.hosts.decoding import decode
from structout.hosts.prompts import encode_prompt
from structout.hosts.runners import Logits, TransformersRunner
from tests.support.pretrained import auto_tokenizer, smollm_model

PERSON = Path(__file__).parents[1] / "examples" / "person.json"
PROMPT = "Describe Ada Lovelace."
MAX_TOKENS = 128
SPECS = {
    "person.json": structout.JsonSchema(PERSON),
    "person.json, compact": structout.JsonSchema(PERSON, max_whitespace=0),
    "a template regex": structout.Regex(r"Name: [A-Za-z ]{3,30}\nCountry of birth: [A-Z][a-z]+\nYear of birth: \d{4}"),
}


class CountingRunner(TransformersRunner):
    passes = 0

    def forward(self, tokens: Sequence[int]) -> Logits:
        self.passes += 1
        return super().forward(tokens)


class TimedProcessor:
    def __init__(self, processor: Callable[..., Any]) -> None:
        self._processor = processor
        self.seconds: list[float] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        started = time.perf_counter()
        scores = self._processor(input_ids, scores)
        self.seconds.append(time.perf_counter() - started)
        return scores


def median_seconds(runs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The contenders take turns, so that a change in the machine's load falls on all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            started = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times) for name, times in seconds.items()}


def throughput(rounds: int) -> Table:
    """transformers' own `generate`. The free run writes as many tokens as the constrained ones."""
    model, tokenizer = smollm_model(), auto_tokenizer()
    inputs = {"input_ids": torch.tensor([encode_prompt(tokenizer, PROMPT)])}
    processors = {
        backend: TimedProcessor(structout.compile(PERSON, tokenizer, backend=backend).logits_processor())
        for backend in BACKENDS
    }
    runs = {
        backend: partial(model.generate, **inputs, logits_processor=[processor], max_new_tokens=MAX_TOKENS)
        for backend, processor in processors.items()
    }
    (count,) = {run().shape[1] - inputs["input_ids"].shape[1] for run in runs.values()}
    free = partial(model.generate, **inputs, min_new_tokens=count, max_new_tokens=count)
    seconds = median_seconds({"no grammar": free} | runs, rounds)

    table = Table("", "tokens a second", "of no grammar", "µs a token in the processor")
    table.title = f"model.generate, {count} tokens of person.json"
    for name, taken in seconds.items():
        own = f"{statistics.mean(processors[name].seconds[count:]) * 1e6:,.0f}" if name in processors else ""
        table.add_row(name, f"{count / taken:.1f}", f"{seconds['no grammar'] / taken:.1%}", own)
    return table


def jump_forward(rounds: int) -> Table:
    """The loop of `structout generate`. The answers may differ, as forced text is cut into its usual tokens."""
    model, tokenizer = smollm_model(), auto_tokenizer()
    prompt = encode_prompt(tokenizer, PROMPT)

    def answer(grammar: structout.Grammar, jump: bool) -> tuple[int, int]:
        runner, matcher = CountingRunner(model), grammar.matcher(max_tokens=MAX_TOKENS)
        steps = decode(runner, prompt, matcher, MAX_TOKENS, jump_forward=jump)
        return sum(map(len, steps)) + 1, runner.passes

    table = Table("", "tokens", "forward passes", "seconds", "time saved", title="Without → with jump-forward")
    for name, spec in SPECS.items():
        grammar = structout.compile(spec, tokenizer)
        runs = {"without": partial(answer, grammar, False), "with": partial(answer, grammar, True)}
        counts = zip(*(run() for run in runs.values()), strict=True)
        slow, fast = median_seconds(runs, rounds).values()
        table.add_row(name, *(f"{a} → {b}" for a, b in counts), f"{slow:.2f} → {fast:.2f}", f"{1 - fast / slow:.0%}")
    return table


def main(rounds: int = 5) -> None:
    console = Console(width=110)
    console.print(throughput(rounds))
    console.print(jump_forward(rounds))


if __name__ == "__main__":
    main()
