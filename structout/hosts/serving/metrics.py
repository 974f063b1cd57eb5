"""What `/metrics` has beside the manager's statistics."""

import threading
from bisect import bisect_left
from collections import Counter

COUNTERS = {
    "refusals_by_reason": "Requests refused, by the limit that they are past or the kind of error.",
    "failures_by_reason": "Requests that failed in mid-answer, by the limit that they met or the kind of error.",
}
HISTOGRAMS = {
    "compile_duration_seconds": "How long a request waited for its grammar.",
    "mask_duration_seconds": "How long the masks of one batch took.",
}
BUCKETS = (0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, float("inf"))

_GAUGES = ("_bytes", "_compiled", "_entries", "_masks", "_max", "_waiting")


class Metrics:
    """Plain numbers, since the process that serves `/metrics` is not the one that counts."""

    def __init__(self) -> None:
        self.reasons = {name: Counter[str]() for name in COUNTERS}
        self.buckets = {name: [0] * len(BUCKETS) for name in HISTOGRAMS}
        self.sums = dict.fromkeys(HISTOGRAMS, 0.0)
        self.lock = threading.Lock()

    def count(self, name: str, reason: str) -> None:
        with self.lock:
            self.reasons[name][reason] += 1

    def observe(self, name: str, seconds: float) -> None:
        with self.lock:
            self.buckets[name][bisect_left(BUCKETS, seconds)] += 1
            self.sums[name] += seconds


def is_gauge(name: str) -> bool:
    """Whether one of the statistics is a present value, and not a count since the start."""
    return name.endswith(_GAUGES)


def described(name: str) -> tuple[str, str]:
    """A metric's name and help text for Prometheus."""
    return f"structout_{name}", (COUNTERS | HISTOGRAMS).get(name, f"structout: {name.replace('_', ' ')}.")
