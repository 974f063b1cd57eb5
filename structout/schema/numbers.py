"""Which numbers a schema allows, and how they are written."""

from dataclasses import dataclass
from fractions import Fraction

from structout.pattern.terms import Term


@dataclass(frozen=True)
class Number:
    """The numbers from `low` to `high` that are multiples of `step` and of none of `off_steps`.

    `integer` numbers are written without a fraction or an exponent.
    """

    low: Fraction | None = None
    high: Fraction | None = None
    low_open: bool = False
    high_open: bool = False
    integer: bool = False
    step: Fraction | None = None
    off_steps: frozenset[Fraction] = frozenset()

    @property
    def term(self) -> Term:
        """A plain term that has every allowed text; if `regular`, no other."""
        raise NotImplementedError

    @property
    def regular(self) -> bool:
        raise NotImplementedError

    def allows(self, text: str) -> bool:
        """Whether `text` is a whole allowed number."""
        raise NotImplementedError

    def closing(self, text: str = "") -> str | None:
        """A shortest ending that makes `text` an allowed number, or None if there is none."""
        raise NotImplementedError
