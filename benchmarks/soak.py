"""A server's worst day: many threads and specs, cancellations, interrupts, bad specs, and `close()` in the midst of it.

Every future must resolve, every finished output must be valid, every budget must be kept, resident memory must level
off, and `close()` must free what was kept. The slowest step is reported for each kind of spec.
Run it with `python -m benchmarks.soak`; the exit status is 1 if one of those does not hold.
`--requests 20000` makes a shorter run.
"""

import argparse
import gc
import random
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import count
from time import thread_time
from typing import Any, NamedTuple

import psutil
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from benchmarks.traffic import KINDS, LONGEST_ANSWER, Case, HastyModel, bad_spec, options, why_wrong
from structout import GrammarError, LimitError, Limits, Matcher, StructoutError, StructuredOutputManager
from tests.support.tokenizers import smollm

MB = 1 << 20
BATCH = 16
PATIENCE_SECONDS = 300
SAMPLES = 20
UNCOUNTED_BYTES = 128 * MB
"""What the process may grow by beside the two caches: the clients' judges, and the allocator's slack."""
CREEP_SHARE = 0.1
"""The share of the caches' bounds by which the second half of a run may raise the peak of resident memory.

It cannot be zero: the allocator's arenas, one for each thread, go on fragmenting a little. With the default bounds it
is 6.4 MB, which a full run exceeds if it leaks 140 bytes a request or 1.4 kB a schema.
"""
KEPT_SHARE = 0.1
"""The share of the objects that a run has added at its peak which may outlive `close()`: tables built on first use."""
_SHARES = (5, 2, 1, 2)
"""Of the kinds of spec."""
_BETWEEN_INTERRUPTS = 50
_CACHES = ("grammar_cache_bytes", "mask_cache_bytes")


class Sample(NamedTuple):
    """A cache that is emptied when it is full makes memory rise and fall, so the peaks so far are what is compared."""

    requests: int
    grown: int
    peak: int
    caches_peak: float
    stats: dict[str, float]
    objects: int = 0
    """The blocks of Python's allocator. They include the core's objects, which the collector cannot see."""


class Report(NamedTuple):
    outcomes: Counter[str]
    samples: list[Sample]
    faults: list[str]
    slowest: dict[str, float]
    """The most CPU seconds that one call took, by the call and the kind of spec."""
    after_close: list[Sample]


class _Request(NamedTuple):
    case: Case | None
    """None for a bad spec."""
    options: dict[str, Any]
    future: Future[Matcher]


class _CollectorClock(threading.local):
    started = seconds = 0.0


class Soak:
    def __init__(self, requests: int, schemas: int, limits: Limits, backend: Any) -> None:
        self._requests, self._schemas, self._limits = requests, schemas, limits
        self._manager = StructuredOutputManager(smollm(), backend=backend, compile_timeout=60, limits=limits)
        small = Limits(grammar_cache_bytes=MB // 4, mask_cache_bytes=MB)
        self._synchronous = StructuredOutputManager(smollm(), limits=small, synchronous=True)
        self._model = HastyModel(smollm())
        self._tickets = count()
        self._lock = threading.Lock()
        self._collections = _CollectorClock()
        self._report = Report(Counter(), [], [], {}, [])

    def run(self, threads: int) -> Report:
        """Call it on the main thread, which is the one that signals reach."""
        console, process, manager, rng = Console(stderr=True), psutil.Process(), self._manager, random.Random(0)
        progress = Progress(console=console, transient=True, disable=not console.is_terminal)
        task = progress.add_task("requests", total=self._requests)
        manager.warm_up()
        for kind in KINDS:  # What they import is no growth, and an import must not be interrupted.
            for _ in range(8):
                self._synchronous.grammar_init(KINDS[kind](rng).spec).exception()
        gc.collect()
        gc.freeze()  # As servers do, so that a step's time has no collection of what was loaded at start-up.
        gc.callbacks.append(self._time_collection)
        samples, resident, objects = self._report.samples, process.memory_info().rss, sys.getallocatedblocks()

        def sample(before: Sample) -> Sample:
            stats, grown = manager.stats(), process.memory_info().rss - resident
            peaks = max(before.peak, grown), max(before.caches_peak, sum(stats[name] for name in _CACHES))
            return Sample(int(stats["requests"]), grown, *peaks, stats, sys.getallocatedblocks() - objects)

        latest, interrupted_at = Sample(0, 0, 0, 0, {}), 0
        # The manager closes while the clients work.
        with progress, ThreadPoolExecutor(threads) as pool, manager, self._synchronous:
            clients = [pool.submit(self._client, random.Random(seed)) for seed in range(threads)]
            while len(samples) < SAMPLES and not wait(clients, 0.02, "FIRST_COMPLETED").done:
                latest = sample(latest)
                progress.update(task, completed=latest.requests)
                if latest.requests >= self._requests * (len(samples) + 1) / SAMPLES:
                    samples.append(latest)
                if latest.requests > interrupted_at + _BETWEEN_INTERRUPTS:
                    interrupted_at = latest.requests
                    self._interrupt_a_compile(rng)
        for client in clients:
            client.result()
        gc.callbacks.remove(self._time_collection)
        manager.close()  # The matchers that outlived it have gone on to fill its caches.
        gc.collect()
        gc.unfreeze()
        self._report.after_close.append(sample(latest))
        if latest.peak > (bound := _bounds(self._limits) + UNCOUNTED_BYTES):
            self._report.faults.append(f"memory grew by {latest.peak // MB} MB, and {bound // MB} MB are allowed")
        return self._report

    def _interrupt_a_compile(self, rng: random.Random) -> None:
        """A real signal, at any moment. The same request must then be served."""
        spec = KINDS[rng.choice(["schemas", "grammars", "tools"])](rng).spec
        before = signal.signal(signal.SIGALRM, signal.default_int_handler)
        # Python drops an interrupt that lands in a weak reference's callback, and prints it.
        hook, sys.unraisablehook = sys.unraisablehook, lambda lost: lost.exc_type is KeyboardInterrupt or hook(lost)
        try:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
            self._synchronous.grammar_init(spec)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            error = self._synchronous.grammar_init(spec).exception(0)
            self._count("interrupted", error and f"{error!r} after an interrupt, from {spec}")
        finally:
            signal.signal(signal.SIGALRM, before)
            sys.unraisablehook = hook

    def _client(self, rng: random.Random) -> None:
        is_open = True
        while is_open:
            (kind,), requests = rng.choices(list(KINDS), _SHARES), []
            try:
                requests += (self._request(kind, rng) for _ in range(BATCH))
            except StructoutError:
                is_open = False
            if late := wait([request.future for request in requests], PATIENCE_SECONDS).not_done:
                raise TimeoutError(f"{len(late)} futures did not resolve")
            self._generate(kind, list(filter(self._has_started, requests)), rng)

    def _request(self, kind: str, rng: random.Random) -> _Request:
        """New specs come at an even pace. Between them come old ones, and the oldest most often."""
        if rng.random() < 0.02:
            return _Request(None, {}, self._manager.grammar_init(bad_spec(rng)))
        newest, rest = divmod(next(self._tickets) * self._schemas, self._requests)
        number = newest if rest < self._schemas else int(newest * rng.random() ** 8)
        case, chosen = KINDS[kind](random.Random(number)), options(rng)
        with self._timed("grammar_init"):
            future = self._manager.grammar_init(case.spec, **chosen)
        if rng.random() < 0.05:
            future.cancel()
        return _Request(case, chosen, future)

    def _has_started(self, request: _Request) -> bool:
        case, _, future = request
        if future.cancelled():
            self._count("cancelled")
        elif (error := future.exception()) and "the manager is closed" in str(error):
            self._count("failed by close")
        elif case is None:
            self._count("bad spec refused", None if isinstance(error, GrammarError | LimitError) else repr(error))
        elif isinstance(error, LimitError) and error.limit == "max_tokens":
            self._count("budget too small")
        elif error:
            is_due = case.may_be_refused and isinstance(error, GrammarError | LimitError)
            self._count("schema refused", None if is_due else f"{error!r} from {case.spec} with {request.options}")
        else:
            return True
        return False

    def _generate(self, kind: str, running: list[_Request], rng: random.Random) -> None:
        manager, in_background = self._manager, rng.random() < 0.25
        while matchers := [request.future.result() for request in running]:
            with self._timed(f"masks of {kind}"):
                mask = manager.start_bitmask(matchers).result() if in_background else manager.grammar_bitmask(matchers)
            tokens = [self._model.choose(row, rng) for row in mask.numpy()]
            with self._timed("accept_tokens"):
                accepted = manager.accept_tokens(matchers, tokens)
            running = [one for one, ok in zip(running, accepted, strict=True) if self._goes_on(one, ok)]

    def _goes_on(self, request: _Request, is_accepted: bool) -> bool:
        (case, chosen, future), budget = request, request.options.get("max_tokens")
        matcher = future.result()
        if not is_accepted:
            self._count("failed", f"{matcher.error!r} after {matcher.tokens} in {case.spec} with {chosen}")
        elif matcher.finished:
            text = b"".join(map(smollm().token_bytes, matcher.tokens[:-1])).decode(errors="replace")
            reason = why_wrong(case, chosen, text)
            self._count("invalid" if reason else "valid", reason and f"{text!r} {reason} in {case.spec} with {chosen}")
        elif len(matcher.tokens) == (budget or LONGEST_ANSWER):
            self._count("dropped unfinished", budget and f"{matcher.tokens} is over its budget in {case.spec}")
        else:
            return True
        return False

    @contextmanager
    def _timed(self, call: str) -> Iterator[None]:
        started = thread_time() - self._collections.seconds
        yield
        self._note(call, thread_time() - self._collections.seconds - started)

    def _time_collection(self, phase: str, details: dict[str, int]) -> None:
        """A collection lands in any call that allocates, so it is counted apart."""
        clock = self._collections
        if phase == "start":
            clock.started = thread_time()
        else:
            seconds = thread_time() - clock.started
            clock.seconds += seconds
            self._note("a garbage collection", seconds)

    def _note(self, call: str, seconds: float) -> None:
        self._report.slowest[call] = max(seconds, self._report.slowest.get(call, 0))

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


def is_freed(report: Report) -> tuple[bool, str]:
    """Objects are counted, because the allocator need not give the pages that held them back to the system."""
    (closed,), most = report.after_close, max(sample.objects for sample in report.samples)
    grounds = (
        f"the run added {most:,} objects at its peak, and {closed.objects:,} are left; "
        f"resident memory is {closed.grown / MB:.1f} MB above the start, from a peak of {closed.peak / MB:.1f} MB"
    )
    return closed.objects <= KEPT_SHARE * most, grounds


def show(report: Report) -> None:
    counts = ("compiles", "grammar_cache_evictions", "mask_cache_evictions")
    table = Table(
        *("requests", "resident growth, MB", "its peak", "grammars, MB", "masks, MB"),
        *("objects", "compiles", "grammars evicted", "mask evictions"),
    )
    for requests, grown, peak, _, stats, objects in report.samples:
        sizes = (f"{size / MB:,.1f}" for size in (grown, peak, *(stats[name] for name in _CACHES)))
        table.add_row(f"{requests:,}", *sizes, f"{objects:,}", *(f"{stats[name]:,.0f}" for name in counts))
    Console(width=140).print(table)
    print(", ".join(f"{number:,} {outcome}" for outcome, number in report.outcomes.most_common()))
    print(f"the slowest call, in CPU time, with batches of {BATCH}:")
    print(*(f"  {call}: {1000 * seconds:.1f} ms" for call, seconds in sorted(report.slowest.items())), sep="\n")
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
    given = parser.parse_args(arguments)
    limits = Limits(grammar_cache_bytes=given.grammar_cache_mb * MB, mask_cache_bytes=given.mask_cache_mb * MB)
    schemas = given.schemas or given.requests // 10
    report = Soak(given.requests, schemas, limits, given.backend).run(given.threads)
    show(report)
    is_level, grounds = levels_off(report.samples, limits)
    print(f"memory {'levels off' if is_level else 'DOES NOT LEVEL OFF'}: {grounds}")
    freed, grounds = is_freed(report)
    print(f"close() {'frees it' if freed else 'DOES NOT FREE IT'}: {grounds}")
    return 0 if is_level and freed and not report.faults else 1


if __name__ == "__main__":
    sys.exit(main())
