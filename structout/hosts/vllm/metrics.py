"""The engines' numbers in Prometheus' text format."""

import asyncio
import logging
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from structout.hosts.serving.metrics import BUCKETS, COUNTERS, HISTOGRAMS, described, is_gauge

_LABELS = ["engine", "model_name"]
_WAIT_SECONDS = 2.0


async def metrics_text(state: Any) -> bytes:
    """An engine answers between two steps. One that is stuck or dead must not take vLLM's own metrics with it."""
    try:
        asked = state.engine_client.engine_core.call_utility_all_async("structout_report")
        engines = await asyncio.wait_for(asyncio.shield(asked), _WAIT_SECONDS)
    except Exception as error:
        logging.getLogger("vllm.structout").warning("structout's statistics are missing from /metrics: %r", error)
        return b""
    model = state.vllm_config.model_config.served_model_name
    return bytes(generate_latest(_Collector({(str(engine), model): report for engine, report in engines if report})))


class _Collector:
    def __init__(self, reports: dict[tuple[str, str], dict[str, Any]]) -> None:
        self._reports = reports

    def collect(self) -> Iterator[Any]:
        reports = self._reports.items()
        for name in {name: None for _, report in reports for name in report["stats"]}:
            family = (GaugeMetricFamily if is_gauge(name) else CounterMetricFamily)(*described(name), labels=_LABELS)
            for labels, report in reports:
                family.add_metric(labels, report["stats"][name])
            yield family
        for name in COUNTERS:
            family = CounterMetricFamily(*described(name), labels=[*_LABELS, "reason"])
            for labels, report in reports:
                for reason, count in report["reasons"][name].items():
                    family.add_metric([*labels, reason], count)
            yield family
        for name in HISTOGRAMS:
            family = HistogramMetricFamily(*described(name), labels=_LABELS)
            for labels, report in reports:
                counts, total = report["histograms"][name]
                family.add_metric(
                    labels, list(zip(map(floatToGoString, BUCKETS), accumulate(counts), strict=True)), total
                )
            yield family
