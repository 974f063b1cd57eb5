"""What one request may cost."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The bounds on what one request may cost. Past one, `LimitError` names it."""

    spec_bytes: int = 4 << 20
    """The size of a spec as text."""
    depth: int = 128
    """The nesting of a schema, a regex or a grammar."""
    work: int = 3_000_000
    """The steps spent on compiling one spec, or later on one mask or token."""
    mask_milliseconds: int = 200
    """The CPU time that one request's masks may take on average. A few may take 25 times this between them."""
    regex_size: int = 100_000
    """The characters in one regex."""
    bad_words: int = 10_000
    """The words in one request's list."""
    waiting_compiles: int = 4096
    """The distinct specs that a manager has queued or is compiling."""
    grammar_cache_bytes: int = 512 << 20
    """The compiled grammars, whether kept for reuse or held by live requests, and the caches that they share."""
    mask_cache_bytes: int = 256 << 20
    """The masks that are kept for reuse, which all grammars share."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 0:
                raise ValueError(f"Limits.{field.name} must be a whole number, 0 or more, not {value!r}")


def checked_limits(limits: Limits | None) -> Limits:
    if limits is not None and not isinstance(limits, Limits):
        raise TypeError(f"limits must be a structout.Limits, such as Limits(depth=32), not {type(limits).__name__}")
    return limits or Limits()
