"""What the adapters for vLLM and SGLang share: the settings, the log and the statistics."""

import logging
import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Self

from structout.errors import LimitError, StructoutError
from structout.manager import StructuredOutputManager
from structout.tokenizer import load_tokenizer
from structout.tokenizer.core import for_host

_GAUGES = ("_bytes", "_compiled", "_entries", "_masks", "_max", "_waiting")
_SWITCHES = {"1": True, "true": True, "0": False, "false": False, "": False}


@dataclass(frozen=True)
class Settings:
    """What an operator may turn on, beside structout itself."""

    closed: bool = False
    """Forbid undeclared keys where a schema is silent about them, as xgrammar does."""
    budget: bool = False
    """Finish each answer within its request's `max_tokens` and the context."""

    @classmethod
    def of(cls, given: object) -> Self:
        names = [field.name for field in fields(cls)]
        if not isinstance(given, Mapping):
            raise StructoutError(f"structout's settings are an object with the keys {' and '.join(names)}")
        values = {}
        for name, value in given.items():
            if name not in names:
                raise StructoutError(f"structout has no setting {name!r}; it has {' and '.join(names)}")
            if (switch := _SWITCHES.get(str(value).lower())) is None:
                raise StructoutError(f"structout's setting {name!r} is true or false, not {value!r}")
            values[name] = switch
        return cls(**values)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        return cls.of({field.name: environment.get(f"STRUCTOUT_{field.name.upper()}", "") for field in fields(cls)})


RECOMMENDED = Settings(closed=True, budget=True)


class Service:
    """structout in one scheduler of a server. With `has_peers`, other ranks must come to the same decisions."""

    def __init__(
        self,
        tokenizer: object,
        vocab_size: int,
        stop_tokens: Iterable[int],
        settings: Settings,
        logger: logging.Logger,
        *,
        has_peers: bool,
    ) -> None:
        self.tokenizer = for_host(load_tokenizer(tokenizer), stop_tokens)
        self.manager = StructuredOutputManager(self.tokenizer, vocab_size, deterministic=has_peers)
        self.settings = settings
        self._logger = logger
        self._counts = {"requests_refused": 0, "answers_cut": 0}
        self._lock = threading.Lock()

    def start(self, device: str | None = None) -> None:
        """`device` is where structout's own kernel will apply the masks, if it does."""
        from structout import __version__

        self.manager.warm_up(device=device)
        settings = ", ".join(f"{name}={str(value).lower()}" for name, value in asdict(self.settings).items())
        core = "" if self.manager.stats()["core_compiled"] else "; its core is not compiled, so it is slow"
        self._logger.info("structout %s enforces structured outputs (%s)%s", __version__, settings, core)

    def note_refusal(self, what: str, error: BaseException) -> None:
        """The error's text is left out of the log, because it may quote the client's schema."""
        self._count("requests_refused")
        cause = f"it is past the limit {error.limit}" if isinstance(error, LimitError) else type(error).__name__
        self._logger.info("structout refused %s: %s", what, cause)

    def note_cut(self) -> None:
        self._count("answers_cut")

    def _count(self, name: str) -> None:
        with self._lock:
            self._counts[name] += 1

    def stats(self) -> dict[str, float]:
        return self.manager.stats() | self._counts


def is_gauge(name: str) -> bool:
    """Whether one of the statistics is a present value, and not a count since the start."""
    return name.endswith(_GAUGES)


def metric(name: str) -> tuple[str, str]:
    """Its name and its help text for Prometheus."""
    return f"structout_{name}", f"structout: {name.replace('_', ' ')}."
