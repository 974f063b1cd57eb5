"""Which numbers a schema allows, and how they are written."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from math import gcd, inf, lcm, nextafter
from typing import Any

from structout.lazy import lazy
from structout.memos import shared
from structout.meter import spend
from structout.pattern.automaton import follow
from structout.pattern.search import shortest
from structout.pattern.terms import EMPTY, NOTHING, Term, concat, either, literal, optional, repeat
from structout.schema.multiples import Multiples
from structout.schema.numerals import PRECISION, Grid, Span, decade, span_term


def exact(value: int | float) -> Fraction:
    """The number that a schema's author wrote: 0.1 is a tenth, and not the double nearest to it."""
    return Fraction(repr(float(value))) if isinstance(value, float) else Fraction(value)


# JavaScript writes no exponent from 1e-6 up to 1e21, and Python from 1e-4 up to 1e16. A double has up to 17 digits.
_WIDTH, _DECIMALS = 21, 22
_SMALL_DECADE, _LARGE_DECADE = -4, 16
_SMALLEST, _LARGEST = exact(5e-324), exact(sys.float_info.max)
_ROUND_LIMIT = Fraction(17 * 10**307)
_LAST_EXACT = Fraction(2**53)
_SHORT = 10**PRECISION
_ZERO = Fraction(0)
_SPARE_MULTIPLES = 100


@dataclass(frozen=True)
class Number:
    """The numbers from `low` to `high` that are multiples of `step` and of none of `off_steps`.

    Each allowed text is valid both when it is read exactly and when it is rounded to a double, and none overflows.
    A text has up to 21 digits before the point, or as many as a bound needs, and up to 22 after it. An exponent
    follows one digit other than 0, as in `1.5e-07`. `integer` numbers have no fraction, exponent or negative zero.

    Under steps, a number has 15 significant digits unless it is an integer that rounding cannot spoil. It has an
    exponent only below 1e-4: or else `3.141` would start a multiple of 0.01, and a model would have to add `e16`.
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
        return self._texts.term

    @property
    def regular(self) -> bool:
        return self._texts.regular

    @property
    def is_empty(self) -> bool:
        """Whether no text is allowed. It builds no term."""
        return not (self.is_short_integer or self.as_constant()) and self._texts.is_empty

    @property
    def is_short_integer(self) -> bool:
        """Whether it is one integer that a double holds. An enum may have thousands, so they skip the arithmetic."""
        value = self.low
        if value is None or value is not self.high or self.low_open or self.high_open or self.step or self.off_steps:
            return False
        return value.denominator == 1 and abs(value.numerator) < _SHORT

    def as_constant(self) -> tuple[str, Term] | None:
        """For one number of a usual size: its digits and the zeros that may follow, which together are `term`."""
        value = self.low
        if not value or (value is not self.high and value != self.high):
            return None
        if self.low_open or self.high_open or self.step or self.off_steps:
            return None
        if value.denominator == 1 and abs(value.numerator) < _SHORT:
            return str(value.numerator), EMPTY if self.integer else _trailing_zeros(0)
        if self.integer or not 1e-4 <= abs(value) < 10**PRECISION or value.denominator > 10**PRECISION:
            return None
        digits = repr(float(value))
        return (digits, _trailing_zeros(len(digits.partition(".")[2]))) if Fraction(digits) == value else None

    def allows(self, text: str) -> bool:
        """Whether `text` is a whole allowed number."""
        return self._texts.closing(text) == ""

    def closing(self, text: str = "") -> str | None:
        """A shortest ending that makes `text` an allowed number, or None if there is none."""
        return self._texts.closing(text)

    def intersect(self, other: "Number") -> "Number":
        pair = (self, other)
        low, low_open = max(((n.low, n.low_open) for n in pair if n.low is not None), default=(None, False))
        high, closed = min(((n.high, not n.high_open) for n in pair if n.high is not None), default=(None, True))
        step = _common_multiple(self.step, other.step) if self.step and other.step else self.step or other.step
        integer = self.integer or other.integer
        return Number(low, high, low_open, not closed, integer, step, self.off_steps | other.off_steps)

    def __hash__(self) -> int:
        # A Fraction works out a modular inverse each time it is hashed.
        low, high, step = self.low, self.high, self.step
        ratios = low and low.as_integer_ratio(), high and high.as_integer_ratio(), step and step.as_integer_ratio()
        return hash((ratios, self.low_open, self.high_open, self.integer, self.off_steps))

    def __reduce__(self) -> tuple[Any, ...]:
        return Number, tuple(getattr(self, field.name) for field in fields(self))

    @lazy
    def _texts(self) -> "_Texts":
        return _texts_of(self)


class _Texts:
    """What equal numbers share."""

    nbytes = 2000

    def __init__(self, number: Number) -> None:
        spend(30)
        number = _simplified(number)
        self._step, self._off_steps = number.step, number.off_steps
        self._spans = tuple(_spans(number))
        self._grid = _grid(number.step) if number.step else None
        self.regular = not number.off_steps and (
            self._grid is None
            or (number.step == self._grid.digit * Fraction(10) ** self._grid.power and self._grid.power > -PRECISION)
        )

    @lazy
    @shared
    def term(self) -> Term:
        # A wider term leaves the precision to the arithmetic too, which spares it many states.
        spans = [span._replace(sign="", short=span.short and self.regular) for span in self._spans]
        terms = [
            (span.sign, span_term(unsigned, self._grid)) for span, unsigned in zip(self._spans, spans, strict=True)
        ]
        positive, negative = (either(*(term for sign, term in terms if sign == wanted)) for wanted in ("", "-"))
        if positive == negative:
            return concat(optional(literal("-")), positive)
        return either(positive, concat(literal("-"), negative))

    @lazy
    def is_empty(self) -> bool:
        return self._search("") is None if self._step or self._off_steps else not self._spans

    def closing(self, text: str) -> str | None:
        rest = follow(self.term, text)
        if rest is NOTHING:
            return None
        return shortest(rest) if self.regular else self._search(text)

    def _search(self, text: str) -> str | None:
        sign, unsigned = ("-", text[1:]) if text[:1] == "-" else ("", text)
        best = None
        for multiples in self._multiples:
            if text and multiples.span.sign != sign:
                continue
            start = "" if text else multiples.span.sign
            ending = multiples.closing(unsigned, inf if best is None else len(best) - len(start))
            if ending is not None and not (best := start + ending):
                break
        return best

    @lazy
    def _multiples(self) -> list[Multiples]:
        places = -self._grid.power if self._grid else None
        return [Multiples(span, self._step, self._off_steps, places) for span in self._spans]


_texts_of = shared(_Texts)


@shared
def _trailing_zeros(decimals: int) -> Term:
    if decimals:
        return repeat(literal("0"), 0, _DECIMALS - decimals)
    return optional(concat(literal("."), repeat(literal("0"), 1, _DECIMALS)))


def _simplified(number: Number) -> Number:
    """The same numbers, without the steps that decide nothing or decide everything."""
    step, off_steps = number.step, number.off_steps
    if step is None and not off_steps:
        return number
    spend(3 * len(off_steps))
    if number.integer:  # an integer is a multiple of p/q if and only if it is a multiple of p
        step = Fraction(step.numerator) if step and step.numerator > 1 else None
        off_steps = frozenset(Fraction(off_step.numerator) for off_step in off_steps)
    if number.low is not None and number.low == number.high:
        value = number.low
        fits = not (step and value % step) and all(value % off_step for off_step in off_steps)
        return replace(number, low_open=number.low_open or not fits, step=None, off_steps=frozenset())
    return replace(number, step=step, off_steps=off_steps)


def _spans(number: Number) -> Iterator[Span]:
    """The numerals within the bounds. Every span has some, but perhaps none that suits the steps."""
    bounds = [abs(bound) for bound in (number.low, number.high) if bound is not None]
    needs_integers = number.integer or number.step or number.off_steps or max(bounds, default=0) > _LAST_EXACT
    for sign in ("", "-"):
        spans: list[Span] = []
        if not number.integer and (limits := _magnitudes(number, sign, whole=False)):
            spans += _decimal_spans(sign, *limits, _decimals(bounds), number)
        if needs_integers and (limits := _magnitudes(number, sign, whole=True)):
            spans += _integer_spans(sign, *limits, number)
        for span in spans:
            if span.low <= span.high:
                first, last = span.units((decade(span.low) if span.scientific else 0) - span.decimals)
                if first <= last:
                    yield span


def _decimal_spans(sign: str, low: Fraction, high: Fraction, decimals: int, number: Number) -> Iterator[Span]:
    stepped = bool(number.step or number.off_steps)
    yield Span(sign, low, min(high, _just_under(_WIDTH, decimals)), decimals, short=stepped)
    if stepped:
        low, high = max(low, number.step or low), min(high, _just_under(_SMALL_DECADE, decimals))
    if not (_SMALLEST <= low == high and _SMALL_DECADE <= decade(low) < _LARGE_DECADE):  # a constant needs one notation
        if low < _ROUND_LIMIT and high == _LARGEST:
            # The digits of the largest double make a regex that doubles the time to compile a typical schema.
            yield Span(sign, high, high, decimals, scientific=True)
            high = _ROUND_LIMIT
        yield Span(sign, max(low, _SMALLEST), high, decimals, scientific=True, short=stepped)


def _integer_spans(sign: str, low: Fraction, high: Fraction, number: Number) -> Iterator[Span]:
    """The texts with neither point nor exponent, which Python reads exactly at any length."""
    # A bound in the style of 1.8e308 only says "any double", so it is no reason to allow 309 digits.
    reach = [] if _is_float(high) else [high]
    if number.integer or number.step or number.off_steps or not _is_float(low):
        reach += [low * 10, min((number.step or _ZERO) * _SPARE_MULTIPLES, _LARGEST)]
    width = max([_WIDTH, *(decade(size) + 1 for size in reach if size >= 1)])
    least = 10**PRECISION if not number.integer else 1 if sign else 0  # shorter ones are among the decimals
    low, high = max(low, Fraction(least)), min(high, Fraction(10**width - 1))
    if not _skips_integers(number):
        yield Span(sign, low, high, 0)
        return
    yield Span(sign, low, min(high, _LAST_EXACT), 0)
    yield Span(sign, max(low, _LAST_EXACT + 1), high, 0, short=True)


def _magnitudes(number: Number, sign: str, whole: bool) -> tuple[Fraction, Fraction] | None:
    """The closed range of magnitudes on one side of zero, for texts that are `whole` or have a point or an exponent."""
    low, high = number.low, number.high
    if not (number.integer and low is not None and low == high and not (number.low_open or number.high_open)):
        low = None if low is None else _safe_floor(low, number.low_open, whole)
        high = None if high is None else -_safe_floor(-high, number.high_open, whole)
    if sign:
        low, high = None if high is None else -high, None if low is None else -low
    low, high = _ZERO if low is None else max(low, _ZERO), _LARGEST if high is None else min(high, _LARGEST)
    # Past 2**53 the double nearest to a multiple is not one. Go there only if the schema leaves little else.
    if _skips_integers(number) and low + (number.step or 1) * _SPARE_MULTIPLES <= _LAST_EXACT:
        high = min(high, _LAST_EXACT)
    return (low, high) if low <= high else None


def _skips_integers(number: Number) -> bool:
    """Whether its steps rule out some integers, so that rounding could turn a valid one into an invalid one."""
    return bool(number.off_steps or (number.step and number.step.numerator > 1))


def _safe_floor(bound: Fraction, is_open: bool, whole: bool) -> Fraction:
    """A closed lower bound that holds whether or not the reader rounds the text, the bound or both to doubles."""
    if not is_open and abs(bound.numerator) <= _LAST_EXACT.numerator:
        return bound
    if abs(bound) > _LARGEST:
        return bound
    double = float(bound)
    # Python keeps an integer exact and rounds a float, and compares the one with the other exactly.
    bound_rounds_up = whole and double > bound and _is_float(bound)
    text_rounds_down = not whole and double < bound and bound.denominator == 1 and not _is_float(bound)
    if not (is_open or bound_rounds_up or text_rounds_down):
        return bound
    above = nextafter(double, inf)
    return 2 * _LARGEST if above == inf else exact(above)


def _is_float(bound: Fraction) -> bool:
    """Whether to take a whole bound for a float: it is the repr of one, and too large for writers to spell out."""
    return abs(bound) >= 10**_WIDTH and exact(float(bound)) == bound


def _decimals(bounds: list[Fraction]) -> int:
    """Enough decimals for every double, and for bounds with more digits than a double has."""
    digits = [decade(bound) + 1 - _grid(bound).power for bound in bounds if 10**PRECISION < bound.denominator < 10**400]
    return max([_DECIMALS, *(count + _DECIMALS - 17 for count in digits)])


@shared
def _just_under(exponent: int, decimals: int) -> Fraction:
    """A closed bound that stands for "less than `10**exponent`": no numeral is fine enough to fall between them."""
    return Fraction(10) ** exponent * (1 - Fraction(1, 10 ** (_WIDTH + decimals)))


def _grid(step: Fraction) -> Grid:
    """The coarsest grid that holds every decimal that is a multiple of `step`."""
    twos, fives = (_multiplicity(prime, step.numerator) - _multiplicity(prime, step.denominator) for prime in (2, 5))
    return Grid(2 if twos > fives else 5 if fives > twos else 1, min(twos, fives))


def _multiplicity(prime: int, value: int) -> int:
    count = 0
    while value % prime == 0:
        value, count = value // prime, count + 1
    spend(count // 4)
    return count


def _common_multiple(a: Fraction, b: Fraction) -> Fraction:
    return Fraction(lcm(a.numerator, b.numerator), gcd(a.denominator, b.denominator))
