"""`/metrics` under SGLang. Another process serves it, from the files where Prometheus' client keeps each value."""

import threading
import time

from prometheus_client import Counter, Gauge, Histogram

from structout.hosts.serving.metrics import BUCKETS, COUNTERS, HISTOGRAMS, Metrics, described, is_gauge
from structout.hosts.serving.service import Service

_EXPORT_SECONDS = 2.0


class ExportedMetrics(Metrics):
    def __init__(self, labels: dict[str, int]) -> None:
        super().__init__()
        self._labels = labels
        self._counters = {name: Counter(*described(name), [*labels, "reason"]) for name in COUNTERS}
        self._histograms = {
            name: Histogram(*described(name), labels, buckets=BUCKETS).labels(**labels) for name in HISTOGRAMS
        }

    def count(self, name: str, reason: str) -> None:
        super().count(name, reason)
        self._counters[name].labels(**self._labels, reason=reason).inc()

    def observe(self, name: str, seconds: float) -> None:
        self._histograms[name].observe(seconds)

    def export_stats(self, service: Service) -> None:
        """Copy the service's statistics every few seconds, on a thread."""
        names, labels = list(service.stats()), self._labels
        gauges = {
            name: Gauge(*described(name), labels, multiprocess_mode="livemax") for name in filter(is_gauge, names)
        }
        counters = {name: Counter(*described(name), labels) for name in names if name not in gauges}

        def export() -> None:
            before = dict.fromkeys(names, 0.0)
            while True:
                stats = service.stats()
                for name, gauge in gauges.items():
                    gauge.labels(**labels).set(stats[name])
                for name, counter in counters.items():
                    counter.labels(**labels).inc(max(stats[name] - before[name], 0))
                before = stats
                time.sleep(_EXPORT_SECONDS)

        threading.Thread(target=export, name="structout-metrics", daemon=True).start()
