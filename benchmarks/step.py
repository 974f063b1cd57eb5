"""The warm step, beside the engines' batch calls: `python -m benchmarks.step`."""

import random
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from time import perf_counter

import torch

from benchmarks.peers import Contender, Structout, engines
from benchmarks.report import Figures, show
from benchmarks.workload import SCHEMAS, WITHOUT_MAX_LENGTH, answers
from tests.support.tokenizers import llama3

ANSWERS = 2000
_TURN = 8


class Server:
    """Keeps a batch full: a new request replaces each that ends."""

    def __init__(self, contender: Contender, work: Iterator[tuple[str, list[int]]], batch: int) -> None:
        self.contender, self._work = contender, work
        self.requests, self._scripts = [None] * batch, [[] for _ in range(batch)]
        self.started = self.rows = 0
        self.seconds = 0.0

    def step(self, logits: torch.Tensor | None = None) -> float:
        contender, requests = self.contender, self.requests
        for row, script in enumerate(self._scripts):
            if not script:
                name, tokens = next(self._work)
                requests[row] = contender.start(name, SCHEMAS[name])
                script += reversed(tokens)
                self.started += 1
        tokens = [script.pop() for script in self._scripts]
        started = perf_counter()
        masks = contender.fill(requests)
        if logits is not None:
            contender.apply(logits, masks)
        accepted = contender.accept(requests, tokens)
        seconds = perf_counter() - started
        if not all(accepted):
            raise RuntimeError(f"{contender.name} refused a valid token")
        self.seconds += seconds
        self.rows += len(requests)
        return seconds


def warm(contender: Contender, names: list[str]) -> None:
    server = Server(contender, answers(names, seed=1), 256)
    while server.started < ANSWERS:
        server.step()


def race(contenders: list[Contender], names: list[str], batch: int, count: int, apply: bool) -> Figures:
    """Microseconds a row over `count` answers. The contenders take short turns, in a new order each time."""
    work = list(islice(answers(names, seed=batch + 1), count + 2 * batch + 64))
    servers = [Server(contender, iter(work), batch) for contender in contenders]
    logits = torch.zeros(batch, llama3().vocab_size) if apply else None
    rng = random.Random(0)
    for server in servers:
        server.step(logits)  # llguidance compiles its kernel for each new shape
        server.seconds = server.rows = 0
    while servers[0].started < count + batch:
        for server in rng.sample(servers, len(servers)):
            for _ in range(_TURN if batch < 1024 else 1):
                server.step(logits)
    return {server.contender.name: server.seconds / server.rows * 1e6 for server in servers}


def main() -> dict[str, Figures]:
    tokenizer = llama3()
    torch.set_num_threads(1)
    contenders = [Structout(tokenizer), *engines(tokenizer)]
    extras: list[Contender] = [Structout(tokenizer, "structout, max_tokens=4096", max_tokens=4096)]
    if find_spec("vllm"):
        from benchmarks.vllm_peer import VllmManager

        extras.append(VllmManager(tokenizer))
    for contender in contenders + extras:
        warm(contender, list(SCHEMAS))
    results = {
        "batch 256": race(contenders + extras, list(SCHEMAS), 256, ANSWERS, apply=False),
        "batch 256, no maxLength": race(contenders + extras, WITHOUT_MAX_LENGTH, 256, ANSWERS, apply=False),
    }
    for batch, count in ((1, 100), (32, 200), (1024, 100)):
        results[f"batch {batch:,} with apply"] = race(contenders, WITHOUT_MAX_LENGTH, batch, count, apply=True)
    show("Warm step, µs a row", results)
    return results


if __name__ == "__main__":
    main()
