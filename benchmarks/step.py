"""The warm step, beside the engines' batch calls: `python -m benchmarks.step`."""

import argparse
import random
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import islice
from time import perf_counter

import torch

from benchmarks.peers import Contender, Structout, engines
from benchmarks.report import Figures, show
from benchmarks.workload import SCHEMAS, WITHOUT_MAX_LENGTH, answers, bad_words
from tests.support.tokenizers import llama3

ANSWERS = 2000
TARGETS = {"plain": 60, "max_tokens": 60, "bad_words": 10}
"""How many times as long the faster engine should take, for each kind of request."""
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


def warm(contender: Contender, names: list[str], count: int = ANSWERS) -> None:
    server = Server(contender, answers(names, seed=1), 256)
    while server.started < count:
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


def main(
    kinds: Sequence[str] = tuple(TARGETS), count: int = ANSWERS, apply: bool = True, alone: bool = False
) -> dict[str, Figures]:
    tokenizer = llama3()
    torch.set_num_threads(1)
    options = {"plain": {}, "max_tokens": {"max_tokens": 6096}, "bad_words": {"bad_words": bad_words()}}
    ours = [Structout(tokenizer, f"structout, {kind}", **options[kind]) for kind in kinds]
    peers = [] if alone else engines(tokenizer)
    hosts: list[Contender] = []
    if not alone and find_spec("vllm"):
        from benchmarks.vllm_peer import VllmManager

        hosts.append(VllmManager(tokenizer))
    for contender in ours + peers + hosts:
        warm(contender, list(SCHEMAS), count)

    # The engines have neither a budget nor bad words, so each kind of request is set against their plain step.
    figures = race(ours + peers + hosts, list(SCHEMAS), 256, count, apply=False)
    theirs = {peer.name: figures[peer.name] for peer in peers + hosts}
    results = {f"batch 256, {kind}": {"structout": figures[f"structout, {kind}"], **theirs} for kind in kinds}
    show("Warm step, µs a row", results, targets=[TARGETS[kind] for kind in kinds])
    if apply:
        applied = {
            f"batch {batch:,} with apply": race(ours[:1] + peers, WITHOUT_MAX_LENGTH, batch, count // part, apply=True)
            for batch, part in ((1, 20), (32, 10), (1024, 20))
        }
        show("Warm step, µs a row", applied)
        results |= applied
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=TARGETS, default=list(TARGETS), help="the kinds of request")
    parser.add_argument(
        "--answers", dest="count", type=int, default=ANSWERS, metavar="N", help="warm with N, and time N others"
    )
    parser.add_argument("--no-apply", dest="apply", action="store_false", help="skip the slow rows that apply masks")
    parser.add_argument("--alone", action="store_true", help="leave out the engines, for profiling")
    main(**vars(parser.parse_args()))
