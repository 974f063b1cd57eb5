"""A server's worst day: many threads, many schemas, cancellations, bad specs, and `close()` in the midst of it.

Every future must resolve, every finished output must be valid, and resident memory must level off.
Run it with `python -m benchmarks.soak`; the exit status is 1 if one of those does not hold.
`--requests 20000` makes a shorter run.
"""

import argparse
import random
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import count
from typing import Any, NamedTuple

import psutil
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from benchmarks.workload import FLAG, INTEGER, NUMBER, TEXT, array, enum, nullable, record
from structout import Ebnf, GrammarError, LimitError, Limits, Matcher, Regex, StructoutError, StructuredOutputManager
from tests.support.models import RandomModel
from tests.support.schemas import random_schema
from tests.support.tokenizers import smollm
from tests.support.validation import why_invalid

MB = 1 << 20
BATCH = 16
LONGEST_ANSWER = 96
PATIENCE_SECONDS = 300
SAMPLES = 20
UNCOUNTED_BYTES = 128 * MB
"""What the process may grow by beside the two caches: automata that all managers share, and the allocator's slack."""
CREEP_SHARE = 0.1
"""The share of the caches' bounds by which the second half of a run may raise the peak of resident memory.

It cannot be zero: the allocator's arenas, one for each thread, go on fragmenting a little. With the default bounds it
is 6.4 MB, which a full run exceeds if it leaks 140 bytes a request or 1.4 kB a schema.
"""
_CACHES = ("grammar_cache_bytes", "mask_cache_bytes")


class Sample(NamedTuple):
    """A cache that is emptied when it is full makes memory rise and fall, so the peaks so far are what is compared."""

    requests: int
    grown: int
    peak: int
    caches_peak: float
    stats: dict[str, float]


class Report(NamedTuple):
    outcomes: Counter[str]
    samples: list[Sample]
    faults: list[str]


def schema_number(number: int) -> Any:
    """No two are the same. Most are like an application's; one in five mixes keywords at random."""
    rng = random.Random(number)
    word = "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6))
    if number % 5 == 4:
        schema = random_schema(rng, 2)
        return {"title": word, **(schema if isinstance(schema, dict) else {})}
    members = [
        *(TEXT, INTEGER, NUMBER, FLAG, nullable(TEXT), array(INTEGER), enum(f"{word} other{number}")),
        {**TEXT, "pattern": f"^{word[:3]}-[0-9]{{1,{rng.randint(1, 9)}}}$"},
        {**TEXT, "maxLength": rng.randint(1, 200)},
        {**INTEGER, "minimum": 0, "maximum": number},
        {"type": "object"},
    ]
    return record(**{f"{word}_{number}_{at}": rng.choice(members) for at in range(rng.randint(1, 4))})


def bad_spec(rng: random.Random) -> object:
    salt = rng.randrange(1000)
    nested = "(" * (1000 + salt)
    return rng.choice(
        [{"type": f"text{salt}"}, {"$ref": "#"}, f"{{not json {salt}", Regex(f"a{salt}("), Ebnf(f"root ::= {nested}")]
    )


class Soak:
    def __init__(self, requests: int, schemas: int, limits: Limits, backend: Any) -> None:
        self._requests, self._schemas, self._limits = requests, schemas, limits
        self._manager = StructuredOutputManager(smollm(), backend=backend, compile_timeout=60, limits=limits)
        self._model = RandomModel(smollm())
        self._tickets = count()
        self._lock = threading.Lock()
        self._report = Report(Counter(), [], [])

    def run(self, threads: int) -> Report:
        console, process, manager = Console(stderr=True), psutil.Process(), self._manager
        progress = Progress(console=console, transient=True, disable=not console.is_terminal)
        task = progress.add_task("requests", total=self._requests)
        manager.warm_up()
        samples, baseline = self._report.samples, process.memory_info().rss
        peak = caches_peak = 0
        with progress, ThreadPoolExecutor(threads) as pool, manager:  # The manager closes while the clients work.
            clients = [pool.submit(self._client, random.Random(seed)) for seed in range(threads)]
            while len(samples) < SAMPLES and not wait(clients, 0.02, "FIRST_COMPLETED").done:
                stats, grown = manager.stats(), process.memory_info().rss - baseline
                peak, caches_peak = max(peak, grown), max(caches_peak, sum(stats[name] for name in _CACHES))
                progress.update(task, completed=stats["requests"])
                if stats["requests"] >= self._requests * (len(samples) + 1) / SAMPLES:
                    samples.append(Sample(int(stats["requests"]), grown, peak, caches_peak, stats))
        for client in clients:
            client.result()
        if peak > (bound := _bounds(self._limits) + UNCOUNTED_BYTES):
            self._report.faults.append(f"resident memory grew by {peak // MB} MB, and {bound // MB} MB are allowed")
        return self._report

    def _client(self, rng: random.Random) -> None:
        is_open = True
        while is_open:
            requests: list[tuple[Any, Future[Matcher]]] = []
            try:
                requests += (self._request(rng) for _ in range(BATCH))
            except StructoutError:
                is_open = False
            if late := wait([future for _, future in requests], PATIENCE_SECONDS).not_done:
                raise TimeoutError(f"{len(late)} futures did not resolve")
            self._generate(
                [(schema, future.result()) for schema, future in requests if self._started(schema, future)], rng
            )

    def _request(self, rng: random.Random) -> tuple[Any, Future[Matcher]]:
        """New schemas come at an even pace. Between them come old ones, and the oldest most often."""
        if rng.random() < 0.02:
            return None, self._manager.grammar_init(bad_spec(rng))
        newest, rest = divmod(next(self._tickets) * self._schemas, self._requests)
        schema = schema_number(newest if rest < self._schemas else int(newest * rng.random() ** 8))
        future = self._manager.grammar_init(schema, max_tokens=LONGEST_ANSWER if rng.random() < 0.25 else None)
        if rng.random() < 0.05:
            future.cancel()
        return schema, future

    def _started(self, schema: Any, future: Future[Matcher]) -> bool:
        if future.cancelled():
            self._count("cancelled")
        elif isinstance(error := future.exception(), GrammarError | LimitError):
            is_ordinary = schema is not None and "title" not in schema and isinstance(error, GrammarError)
            fault = f"{error!r} from {schema}" if is_ordinary else None
            self._count("bad spec refused" if schema is None else "schema refused", fault)
        elif error:
            self._count("failed by close", None if "closed" in str(error) else f"{error!r} from {schema}")
        elif schema is None:
            self._count("bad spec taken", "a bad spec was taken")
        else:
            return True
        return False

    def _generate(self, batch: list[tuple[Any, Matcher]], rng: random.Random) -> None:
        manager, running = self._manager, batch
        for _ in range(LONGEST_ANSWER):
            if not (matchers := [matcher for _, matcher in running]):
                break
            tokens = [self._model.choose(row, rng, 0.7) for row in manager.start_bitmask(matchers).result().numpy()]
            accepted = manager.accept_tokens(matchers, tokens)
            for (schema, matcher), is_accepted in zip(running, accepted, strict=True):
                if not is_accepted:
                    self._count("failed", f"{matcher.error!r} after {matcher.tokens} in {schema}")
                elif matcher.finished:
                    text = b"".join(map(smollm().token_bytes, matcher.tokens[:-1]))
                    reason = why_invalid(schema, text)
                    self._count("invalid" if reason else "valid", reason and f"{text!r} {reason} in {schema}")
            running = [pair for pair, ok in zip(running, accepted, strict=True) if ok and not pair[1].finished]
        for _ in running:
            self._count("dropped unfinished")

    def _count(self, outcome: str, fault: str | None = None) -> None:
        with self._lock:
            self._report.outcomes[outcome] += 1
            self._report.faults.extend([fault] if fault else [])


def _bounds(limits: Limits) -> int:
    return limits.grammar_cache_bytes + limits.mask_cache_bytes


def levels_off(samples: Sequence[Sample], limits: Limits) -> tuple[bool, str]:
    """A verdict and its grounds. Caches that are still filling in the second half are not a leak: they have bounds."""
    half, last = samples[len(samples) // 2 - 1], samples[-1]
    grown, filled = last.peak - half.peak, last.caches_peak - half.caches_peak
    allowed = CREEP_SHARE * _bounds(limits)
    grounds = (
        f"from request {half.requests:,} to {last.requests:,}, the peak of resident memory rose by {grown / MB:.1f} MB "
        f"and that of the caches by {filled / MB:.1f} MB; the difference may be {allowed / MB:.1f} MB"
    )
    if not (half.stats["grammar_cache_evictions"] and half.stats["mask_cache_evictions"]):
        grounds += ". A cache had evicted nothing by half-way: smaller bounds or more requests would prove more"
    return grown - filled <= allowed, grounds


def show(report: Report) -> None:
    counts = ("compiles", "grammar_cache_evictions", "mask_cache_evictions")
    table = Table(
        *("requests", "resident growth, MB", "its peak", "grammars, MB", "masks, MB"),
        *("compiles", "grammars evicted", "mask evictions"),
    )
    for requests, grown, peak, _, stats in report.samples:
        sizes = (f"{size / MB:,.1f}" for size in (grown, peak, *(stats[name] for name in _CACHES)))
        table.add_row(f"{requests:,}", *sizes, *(f"{stats[name]:,.0f}" for name in counts))
    Console(width=130).print(table)
    print(", ".join(f"{number:,} {outcome}" for outcome, number in report.outcomes.most_common()))
    print(*report.faults[:20] or ["no faults"], sep="\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--schemas", type=int, help="by default, one for every ten requests")
    parser.add_argument("--threads", type=int, default=16)
    # The caches are small so that they fill early, and the second half of a run shows the steady state.
    parser.add_argument("--grammar-cache-mb", type=int, default=32)
    parser.add_argument("--mask-cache-mb", type=int, default=32)
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args(arguments)
    limits = Limits(grammar_cache_bytes=options.grammar_cache_mb * MB, mask_cache_bytes=options.mask_cache_mb * MB)
    schemas = options.schemas or options.requests // 10
    report = Soak(options.requests, schemas, limits, options.backend).run(options.threads)
    show(report)
    is_level, grounds = levels_off(report.samples, limits)
    print(f"memory {'levels off' if is_level else 'DOES NOT LEVEL OFF'}: {grounds}")
    return 0 if is_level and not report.faults else 1


if __name__ == "__main__":
    sys.exit(main())
