"""What background work costs the host's thread: `python -m benchmarks.background`. Run it on an idle machine."""

import argparse
import gc
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from threading import Event
from time import perf_counter, process_time, thread_time
from unittest.mock import patch

import torch
from rich.console import Console
from rich.table import Table

from benchmarks.report import verdict
from structout import Limits, Regex, StructuredOutputManager
from tests.support.tokenizers import smollm

TARGET = 2 / 3
_UNLIMITED = Limits(work=10**12, mask_milliseconds=10**9)
_ENDLESS = "(?=(?:a|b)*a(?:a|b){30}$)(?:a|b)*b(?:a|b){30}"
_MANY_STATES = Regex("(a|b)*a(a|b){40}")
_serials = count()


def _forward_pass(width: int) -> Callable[[], object]:
    """Each of its operations drops the GIL and takes it again. Narrow layers do so the most often."""
    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(width, width), torch.nn.GELU())]
    return torch.inference_mode()(partial(torch.nn.Sequential(*layers), torch.ones(8, width)))


def _quick_schema() -> dict:
    serial = next(_serials)
    return {"properties": {f"key{serial}_{key}": {"type": "string", "maxLength": 9 + key} for key in range(30)}}


@contextmanager
def _slow_compiles(many: int, manager: StructuredOutputManager) -> Iterator[None]:
    futures = [manager.grammar_init(Regex(f"{_ENDLESS}{next(_serials)}")) for _ in range(many)]
    yield
    assert all(future.cancel() for future in futures)


@contextmanager
def _quick_compiles(manager: StructuredOutputManager) -> Iterator[None]:
    futures = [manager.grammar_init(_quick_schema()) for _ in range(1000)]
    yield
    assert any([future.cancel() for future in futures]), "the compiles ended too soon"  # noqa: C419


@contextmanager
def _slow_masks(manager: StructuredOutputManager) -> Iterator[None]:
    """Each token of a random draft leads to a new state. When one step's masks are done, the next are started."""
    matcher, stop, stopped = manager.grammar_init(_MANY_STATES).result(), Event(), Event()
    letters = [*smollm().encode("a"), *smollm().encode("b")]

    def start_next(_: object = None) -> None:
        if stop.is_set():
            stopped.set()
        else:
            manager.start_bitmask([matcher], [random.choices(letters, k=200)]).add_done_callback(start_next)

    start_next()
    yield
    stop.set()
    stopped.wait()
    assert matcher.error is None


def _speed(host: Callable[[], object], seconds: float) -> tuple[float, float]:
    """The host's calls a second, and the share of a CPU that other threads got meanwhile."""
    started, others, calls = perf_counter(), process_time() - thread_time(), 0
    while (elapsed := perf_counter() - started) < seconds:
        host()
        calls += 1
    return calls / elapsed, (process_time() - thread_time() - others) / elapsed


def _failures_among_quick_schemas(cpus: int) -> int:
    """Each takes a few milliseconds, so a time-out that counted waiting would fail most."""
    with (
        patch("os.sched_getaffinity", lambda _: range(cpus), create=True),
        patch("os.cpu_count", lambda: cpus),
        StructuredOutputManager(smollm(), compile_timeout=0.1) as manager,
    ):
        manager.warm_up()
        futures = [manager.grammar_init(_quick_schema()) for _ in range(cpus)]
        return sum(future.exception() is not None for future in futures)


def main(seconds: float) -> None:
    torch.set_num_threads(1)
    gc.freeze()  # As servers do: a collection of all that torch has imported is no part of a compile.
    hosts = {
        "forward pass, 64 wide": _forward_pass(64),
        "1,024 wide": _forward_pass(1024),
        "plain Python": lambda: sum(range(10_000)),
    }
    loads = {
        "1 slow compile": partial(_slow_compiles, 1),
        "64 slow compiles": partial(_slow_compiles, 64),
        "1,000 quick compiles": _quick_compiles,
        "slow masks": _slow_masks,
    }
    table, worst = Table("beside", *hosts, title="The host's speed (and the background's share of a CPU)"), 1.0
    with StructuredOutputManager(smollm(), compile_timeout=None, limits=_UNLIMITED) as manager:
        manager.warm_up()
        for name, load in loads.items():
            cells = []
            for host in hosts.values():
                alone, _ = _speed(host, seconds)
                with load(manager):
                    beside, share = _speed(host, seconds)
                worst = min(worst, beside / alone)
                cells.append(f"{beside / alone:.2f}x ({share:.2f})")
            table.add_row(name, *cells)
    Console(width=130).print(table)
    print(f"worst: {worst:.2f}x; target, at least {TARGET:.2f}x: {verdict(worst >= TARGET)}")
    print(f"of 64 quick schemas at once, with 64 CPUs reported, {_failures_among_quick_schemas(64)} fail")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="how long each speed is measured")
    main(**vars(parser.parse_args()))
