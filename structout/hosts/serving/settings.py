"""What an operator may set, under the same names on both servers."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self, get_args

from structout.errors import StructoutError
from structout.limits import Limits
from structout.specs.kinds import KeyOrder

RECOMMENDED = {"closed": True, "budget": True}

_SWITCHES = {"1": True, "true": True, "0": False, "false": False}
_LIMITS = [limit.name for limit in fields(Limits)]


@dataclass(frozen=True)
class Settings:
    closed: bool = False
    """Forbid undeclared keys where a schema is silent about them, as xgrammar does."""
    budget: bool = False
    """Finish each answer within its request's `max_tokens` and the context."""
    end_values: bool = True
    """Mask with `constrain_logits`, so that a value ends where the model ends it."""
    key_order: KeyOrder = "auto"
    compile_timeout: float | None = 10.0
    limits: Limits = field(default_factory=Limits)
    """Each is set by its own name, which is the one that a refusal gives."""

    @classmethod
    def of(cls, given: object) -> Self:
        """The values may be JSON's or text."""
        if not isinstance(given, Mapping):
            raise StructoutError(f"structout's settings are an object with some of the keys {', '.join(_READERS)}")
        values = {}
        for name, value in given.items():
            if name not in _READERS:
                raise StructoutError(f"structout has no setting {name!r}; it has {', '.join(_READERS)}")
            read, expected = _READERS[name]
            try:
                values[name] = read(str(value).lower())
            except (KeyError, ValueError):
                raise StructoutError(f"structout's setting {name!r} is {expected}, not {value!r}") from None
        limits = Limits(**{name: values.pop(name) for name in _LIMITS if name in values})
        return cls(**values, limits=limits)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        return cls.of({name: value for name in _READERS if (value := environment.get(f"STRUCTOUT_{name.upper()}"))})

    def __str__(self) -> str:
        """The recommended settings, and any others that are not at their defaults."""
        defaults = Settings()._by_name()
        shown = {
            name: value for name, value in self._by_name().items() if name in RECOMMENDED or value != defaults[name]
        }
        return ", ".join(f"{name}={str(value).lower()}" for name, value in shown.items())

    def _by_name(self) -> dict[str, Any]:
        values = asdict(self)
        limits: dict[str, Any] = values.pop("limits")
        return values | limits


def _seconds(text: str) -> float | None:
    if text in ("none", "null"):
        return None
    if not 0 < (seconds := float(text)) < float("inf"):
        raise ValueError
    return seconds


def _count(text: str) -> int:
    if (count := int(text)) < 0:
        raise ValueError
    return count


_KEY_ORDERS = {order: order for order in get_args(KeyOrder)}
_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    **dict.fromkeys(("closed", "budget", "end_values"), (_SWITCHES.__getitem__, "true or false")),
    "key_order": (_KEY_ORDERS.__getitem__, f"one of {', '.join(_KEY_ORDERS)}"),
    "compile_timeout": (_seconds, "a positive number of seconds, or null"),
    **dict.fromkeys(_LIMITS, (_count, "a whole number, 0 or more")),
}
