"""What an operator may set, under the same names on both servers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, TypeAdapter, ValidationError

from structout.errors import StructoutError
from structout.limits import Limits
from structout.specs.kinds import KeyOrder

RECOMMENDED = {"closed": True, "budget": True}


@dataclass(frozen=True)
class Settings:
    closed: bool = False
    """Forbid undeclared keys where a schema is silent about them, as xgrammar does."""
    budget: bool = False
    """Finish each answer within its request's `max_tokens` and the context."""
    end_values: bool = True
    """Mask with `constrain_logits`, so that a value ends where the model ends it."""
    key_order: KeyOrder = "auto"
    compile_timeout: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = 10.0
    limits: Limits = field(default_factory=Limits)
    """Each is set by its own name, which is the one that a refusal gives."""

    @classmethod
    def of(cls, given: object) -> Self:
        """The values may be JSON's or text."""
        if not isinstance(given, Mapping):
            raise StructoutError(f"structout's settings are an object with some of the keys {', '.join(_TYPES)}")
        values = {name: _read(name, value) for name, value in given.items()}
        limits = Limits(**{name: values.pop(name) for name in _LIMITS if name in values})
        return cls(**values, limits=limits)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        return cls.of({name: value for name in _TYPES if (value := environment.get(f"STRUCTOUT_{name.upper()}"))})

    def __str__(self) -> str:
        """The recommended settings, and any others that are not at their defaults."""
        own, usual = (asdict(one) | asdict(one.limits) for one in (self, Settings()))
        shown = [name for name in _TYPES if name in RECOMMENDED or own[name] != usual[name]]
        return ", ".join(f"{name}={own[name]}".lower() for name in shown)


_LIMITS = {limit.name: NonNegativeInt for limit in fields(Limits)}
_TYPES: dict[str, Any] = {one.name: one.type for one in fields(Settings) if one.name != "limits"} | _LIMITS


def _read(name: str, value: object) -> Any:
    if name not in _TYPES:
        raise StructoutError(f"structout has no setting {name!r}; it has {', '.join(_TYPES)}")
    text = str(value).lower()
    try:
        return TypeAdapter(_TYPES[name]).validate_python(None if text in ("none", "null") else text)
    except ValidationError as error:
        raise StructoutError(f"structout's setting {name!r} cannot be {value!r}. {error.errors()[0]['msg']}") from None
