"""structout in one scheduler of a server: the manager, the log and the counts."""

import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from structout.errors import GrammarError, LimitError
from structout.hosts.serving.metrics import Metrics
from structout.hosts.serving.settings import Settings
from structout.manager import StructuredOutputManager
from structout.matcher import Matcher
from structout.options import Reasoning
from structout.tokenizer import load_tokenizer
from structout.tokenizer.core import for_host
from structout.version import __version__


class Service:
    """With `has_peers`, other ranks must come to the same decisions.

    No error's text goes into the log, because it may quote the client's schema.
    """

    def __init__(
        self,
        tokenizer: object,
        vocab_size: int,
        stop_tokens: Iterable[int],
        settings: Settings,
        logger: logging.Logger,
        metrics: Metrics,
        *,
        has_peers: bool,
    ) -> None:
        self.tokenizer = for_host(load_tokenizer(tokenizer), stop_tokens)
        self.manager = StructuredOutputManager(
            self.tokenizer,
            vocab_size,
            compile_timeout=settings.compile_timeout,
            limits=settings.limits,
            deterministic=has_peers,
        )
        self.settings = settings
        self.metrics = metrics
        self.answers_cut = 0
        self._logger = logger

    def start(self, device: str | None = None) -> None:
        """`device` is where structout's own kernel will apply the masks, if it does."""
        self.manager.warm_up(device=device)
        core = "" if self.manager.stats()["core_compiled"] else "; its core is not compiled, so it is slow"
        self._logger.info("structout %s enforces structured outputs (%s)%s", __version__, self.settings, core)

    def compile(
        self,
        read_spec: Callable[[], object],
        stop_tokens: Iterable[int] | None = None,
        reasoning: Reasoning | None = None,
    ) -> Future[Matcher]:
        """The future also raises what is wrong with the request's fields. Cancelling it stops the compile."""
        start = time.perf_counter()
        try:
            matcher = self.manager.grammar_init(read_spec(), stop_tokens=stop_tokens, reasoning=reasoning)
        except Exception as error:
            matcher = Future()
            matcher.set_exception(error)
        observe = partial(self.metrics.observe, "compile_duration_seconds")
        matcher.add_done_callback(lambda _: observe(time.perf_counter() - start))
        return matcher

    def note_refusal(self, what: str, error: BaseException) -> None:
        self.metrics.count("refusals_by_reason", reason := _reason(error))
        self._logger.info("structout refused %s (reason: %s)", what, reason)

    def note_failure(self, what: str, error: BaseException) -> None:
        self.metrics.count("failures_by_reason", reason := _reason(error))
        self._logger.warning("structout ended %s in mid-answer (reason: %s)", what, reason)

    def stats(self) -> dict[str, float]:
        with self.metrics.lock:
            refused = self.metrics.reasons["refusals_by_reason"].total()
        return self.manager.stats() | {"requests_refused": refused, "answers_cut": self.answers_cut}

    def report(self) -> dict[str, Any]:
        """A copy of all its numbers, to be sent to another process."""
        stats, metrics = self.stats(), self.metrics
        with metrics.lock:
            reasons = {name: dict(counts) for name, counts in metrics.reasons.items()}
            histograms = {name: (list(counts), metrics.sums[name]) for name, counts in metrics.buckets.items()}
        return {"stats": stats, "reasons": reasons, "histograms": histograms}


def _reason(error: BaseException) -> str:
    """One of a few words, fit for a metric's label."""
    if isinstance(error, LimitError):
        return error.limit
    return "invalid_constraint" if isinstance(error, GrammarError) else type(error).__name__
