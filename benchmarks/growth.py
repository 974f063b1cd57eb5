"""What must stay flat, and a warm step while schemas compile: `python -m benchmarks.growth`."""

import gc
import json
import threading
from itertools import count
from time import perf_counter, sleep

import numpy as np
import psutil

import structout
from benchmarks.peers import Structout
from benchmarks.report import Figures, show
from benchmarks.step import Server, warm
from benchmarks.workload import INTEGER, SCHEMAS, TEXT, answers, array, record
from tests.support.tokenizers import llama3

_WINDOW = 10_000
_FORWARD_PASS = 0.005


def long_outputs(manager: structout.StructuredOutputManager) -> dict[str, Figures]:
    outputs = {
        "one string": (TEXT, " ".join(f"word {n}" for n in range(30_000))),
        "array of records": (array(record(id=INTEGER, name=TEXT)), [{"id": n, "name": "x y"} for n in range(8000)]),
        "map": ({"additionalProperties": INTEGER}, {f"key {n}": n for n in range(15_000)}),
        "unique strings": ({**array(TEXT), "uniqueItems": True}, [f"item {n}" for n in range(20_000)]),
        "unique integers": ({**array(INTEGER), "uniqueItems": True}, list(range(25_000))),
        "minItems, in a budget": ({**array(INTEGER), "minItems": 10_000}, [7] * 10_000),
    }
    results = {}
    for name, (schema, value) in outputs.items():
        tokens = llama3().encode(json.dumps(value))[:100_000]
        max_tokens = len(tokens) + 100 if "minItems" in schema else None
        batch, times = [manager.grammar_init(schema, max_tokens=max_tokens).result()], []
        for token in tokens:
            started = perf_counter()
            manager.grammar_bitmask(batch)
            if manager.accept_tokens(batch, [token]) != [True]:
                raise RuntimeError(f"{name}: a valid token was refused")
            times.append(perf_counter() - started)
        results[name] = {
            "structout, tokens 10,000 to 20,000": np.mean(times[_WINDOW : 2 * _WINDOW]) * 1e6,
            f"structout, the last 10,000 of {len(times):,}": np.mean(times[-_WINDOW:]) * 1e6,
        }
    return results


def many_requests(ours: Structout) -> dict[str, Figures]:
    server, results = Server(ours, answers(list(SCHEMAS), seed=7), 256), {}
    for requests in (10_000, 50_000, 100_000):
        while server.started < requests:
            server.step()
        gc.collect()
        results[f"{requests:,} requests"] = {
            "structout, process": psutil.Process().memory_info().rss / 2**20,
            "structout, mask cache": ours.manager.stats()["mask_cache_bytes"] / 2**20,
        }
    return results


def while_compiling(ours: Structout) -> dict[str, Figures]:
    """A step counts from the end of the forward pass before it, so that it includes the wait for the GIL."""
    server, done = Server(ours, answers(list(SCHEMAS), seed=8), 256), threading.Event()
    salts = count()

    def compile_another(_: object = None) -> None:
        if not done.is_set():
            members = {f"f{next(salts)}": {"oneOf": [SCHEMAS["contact"], record(id=INTEGER)]} for _ in range(40)}
            ours.manager.grammar_init(record(**members)).add_done_callback(compile_another)

    def latencies() -> Figures:
        times = []
        for _ in range(1500):
            due = perf_counter() + _FORWARD_PASS
            sleep(_FORWARD_PASS)
            times.append(perf_counter() - due + server.step())
        return {f"structout, p{rank}": np.percentile(times, rank) * 1e6 for rank in (50, 99)}

    results = {"idle": latencies()}
    for _ in range(4):
        compile_another()
    results["compiling"] = latencies()
    done.set()
    return results


def main() -> None:
    ours = Structout(llama3())
    warm(ours, list(SCHEMAS))
    gc.freeze()  # as vLLM and SGLang do once they have started
    show("Memory, MiB", many_requests(ours))
    show("A long output, µs a token", long_outputs(ours.manager))
    show("A step of 256 rows, µs", while_compiling(ours))
    ours.manager.close()


if __name__ == "__main__":
    main()
