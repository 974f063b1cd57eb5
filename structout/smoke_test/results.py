"""A check is a function that returns what it found, or raises what is wrong."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from structout.errors import StructoutError


class Result(NamedTuple):
    name: str
    status: Literal["ok", "warning", "skipped", "failed"]
    detail: str


@dataclass(frozen=True, repr=False)
class Report:
    """The result of each check on one model. It is true if the model passes."""

    model: str
    checks: tuple[Result, ...]
    strict: bool

    @property
    def ok(self) -> bool:
        return not any(check.status == "failed" or self.strict for check in self.problems)

    @property
    def problems(self) -> list[Result]:
        """The failures, and then the warnings."""
        return [check for status in ("failed", "warning") for check in self.checks if check.status == status]

    @property
    def verdict(self) -> str:
        return "failed" if not self.ok else "ok, with warnings" if self.problems else "ok"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = (f"\n  {name} ({status}): {detail}" for name, status, detail in self.problems)
        return f"{self.model}: {self.verdict}{''.join(lines)}"


class Doubt(Exception):
    """What a check raises for a warning: something that sound files seldom have, but that proves no fault."""


def refuse(found: Iterable[str]) -> None:
    """Fail if there are any. One cause may give hundreds, so only the first are named."""
    if faults := list(found):
        more = f"; and {len(faults) - 3:,} more" if len(faults) > 3 else ""
        raise StructoutError("; ".join(faults[:3]) + more)
