"""Ranges of decimal numerals, as terms."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple

from structout.memos import shared
from structout.meter import spend
from structout.pattern.charset import CharSet
from structout.pattern.terms import EMPTY, NOTHING, Term, chars, concat, either, literal, optional, repeat, words

PRECISION = 15
"""A decimal of this many significant digits comes back unchanged from a double."""


class Span(NamedTuple):
    """The numerals in one notation whose magnitude is from `low` to `high`.

    They have up to `decimals` digits after the point. A `scientific` one has one digit before it, which is not 0.
    A `short` one has only zeros after `PRECISION` significant digits.
    """

    sign: str
    low: Fraction
    high: Fraction
    decimals: int
    scientific: bool = False
    short: bool = False

    def units(self, power: int) -> tuple[int, int]:
        """The first and the last multiple of `10**power` in the span, counted in that unit."""
        up, down = (1, 10**power) if power >= 0 else (10**-power, 1)
        low, high = self.low, self.high
        return -(-low.numerator * up // (low.denominator * down)), high.numerator * up // (high.denominator * down)


class Grid(NamedTuple):
    """The multiples of `digit * 10**power`, where `digit` is 1, 2 or 5: those that one digit tells from the others."""

    digit: int
    power: int


def decade(value: Fraction) -> int:
    """The exponent of a positive value in scientific notation."""
    if value.numerator >= value.denominator:
        return len(str(value.numerator // value.denominator)) - 1
    return -len(str((value.denominator - 1) // value.numerator))


@shared
def span_term(span: Span, grid: Grid | None) -> Term:
    """The span's numerals that lie on the grid, without their sign."""
    if span.scientific:
        return either(*_scientific(span, grid))
    return either(*_positional(*span.units(-span.decimals), span.decimals, grid, span.short))


def _positional(low: int, high: int, decimals: int, grid: Grid | None = None, short: bool = False) -> Iterator[Term]:
    """`low` and `high` count units of the last decimal."""
    narrowest, widest = (max(len(str(bound)) - decimals, 1) for bound in (low, high))
    width = narrowest
    while width <= widest:
        layout = _DigitLayout.of(width, decimals, width - 1, grid, short)
        first, last = 10 ** (width + decimals - 1) if width > 1 else 0, 10 ** (width + decimals) - 1
        # Where widths differ only in their count of free digits, one repeat stands for all of them.
        through = widest - (high + 1 < 10 ** (widest + decimals))
        if short:
            through = min(through, PRECISION + min(grid.power if grid else -decimals, 0))
        fixed = max(width - layout.free + 1, 0) if grid else 0
        if low <= first and max(fixed, 1) < width < through:
            free = repeat(_digits(0, 9), width - fixed - 1, through - fixed - 1)
            yield concat(_digits(1, 9), free, layout.rest(width - fixed))
            width = through
        else:
            yield layout.between(max(low, first), min(high, last))
        width += 1


def _scientific(span: Span, grid: Grid | None) -> Iterator[Term]:
    lowest, highest = decade(span.low), decade(span.high)
    first, last = 10**span.decimals, 10 ** (span.decimals + 1) - 1

    def mantissa(exponent: int) -> Term:
        low, high = span.units(exponent - span.decimals)
        return _DigitLayout.of(1, span.decimals, exponent, grid, span.short).between(max(low, first), min(high, last))

    # Off a grid, all exponents but the two outermost take the same mantissas.
    starts = range(lowest, highest + 1) if grid else sorted({lowest, min(lowest + 1, highest), highest})
    spend(3 * len(starts))
    runs = [(term, next(run)) for term, run in groupby(starts, mantissa)]
    for (term, start), end in zip(runs, [start for _, start in runs[1:]] + [highest + 1], strict=True):
        yield concat(term, _exponents(start, end - 1))


@shared
def _exponents(low: int, high: int) -> Term:
    def magnitudes(low: int, high: int) -> Term:
        if low > high:
            return NOTHING
        return either(*_positional(low, high, 0), concat(literal("0"), _digits(low, min(high, 9))))

    negative = concat(literal("-"), magnitudes(max(-high, 1), -low))
    positive = concat(optional(literal("+")), magnitudes(max(low, 0), high))
    return concat(chars(CharSet.of("eE")), either(negative, positive))


@shared
def _digits(low: int, high: int, stride: int = 1) -> Term:
    members = "".join(str(digit) for digit in range(low, high + 1) if digit % stride == 0)
    return chars(CharSet.of(members)) if members else NOTHING


class _DigitLayout(NamedTuple):
    """`width` digits, then perhaps a point and up to `decimals` more.

    Only the first `free` digits may be other than 0, and the last of those is a multiple of `stride`.
    """

    width: int
    decimals: int
    free: int
    stride: int = 1

    @classmethod
    def of(cls, width: int, decimals: int, exponent: int, grid: Grid | None, short: bool) -> "_DigitLayout":
        """`exponent` is the power of ten that the first digit stands for."""
        most = min(width + decimals, PRECISION) if short else width + decimals
        if grid and (free := exponent - grid.power + 1) <= most:
            return cls(width, decimals, max(free, 0), grid.digit)
        return cls(width, decimals, most)

    @shared
    def between(self, low: int, high: int) -> Term:
        """The numerals whose digits, with all decimals written out, read from `low` to `high`."""
        size = self.width + self.decimals
        unit = self.stride * 10 ** (size - self.free)
        low, high = low + -low % unit, high - high % unit
        if low > high:
            return NOTHING
        floor, ceiling = str(low).zfill(size), str(high).zfill(size)
        if low == high:
            return self._exactly(floor)
        spend(2 * size)
        # A numeral follows a bound for some digits and then turns inward. The ways to do so make a flat list, because
        # whatever prints a term recurses into it. From a bound's `end` on, no digit could carry a numeral past it.
        fork = next(place for place in range(size) if floor[place] != ceiling[place])
        beyond = str((high + unit) % 10**size).zfill(size)
        floor_end, ceiling_end, last = (max(len(digits.rstrip("0")), fork + 1) for digits in (floor, beyond, ceiling))

        def turn(bound: str, place: int, least: int, most: int) -> Term:
            digit = _digits(least, most, self._stride_at(place))
            if digit is NOTHING:
                return NOTHING
            return concat(literal(self._pointed(bound[: place + 1])[:-1]), digit, self.rest(place + 1))

        def above(place: int) -> int:
            return int(floor[place]) + (place + 1 < floor_end)

        def below(place: int) -> int:
            return int(ceiling[place]) - (place + 1 < ceiling_end)

        options = [turn(floor, fork, above(fork), below(fork))]
        options += (turn(floor, place, above(place), 9) for place in range(fork + 1, floor_end))
        options += (turn(ceiling, place, 0, below(place)) for place in range(fork + 1, min(last, ceiling_end)))
        if last < ceiling_end:  # the ceiling ends in zeros, from which there is no turning
            options.append(self._exactly(ceiling))
        cut_short = (ceiling[:end] for end in range(self.width, min(last, ceiling_end)))
        options.append(words(self._pointed(digits) for digits in cut_short if digits.ljust(size, "0") >= floor))
        return either(*options)

    @shared
    def rest(self, place: int) -> Term:
        """All that may follow the first `place` digits."""
        if place > self.width:
            return self._up_to(place, 0)
        whole = [repeat(digit, count, count) for digit, count in self._runs(place, self.width)]
        return concat(*whole, optional(concat(literal("."), self._up_to(self.width, 1))))

    def _exactly(self, digits: str) -> Term:
        place = max(len(digits.rstrip("0")), self.width)
        return concat(literal(self._pointed(digits[:place])), self._replace(free=0).rest(place))

    def _up_to(self, place: int, least: int) -> Term:
        """At least `least` of the decimals from `place` on."""
        options, before = [NOTHING if least else EMPTY], EMPTY
        for digit, count in self._runs(place, self.width + self.decimals):
            if before is EMPTY:
                options = [repeat(digit, least, count)]
            else:
                options.append(concat(before, repeat(digit, 1, count)))
            before = concat(before, repeat(digit, count, count))
        return either(*options)

    def _runs(self, start: int, end: int) -> list[tuple[Term, int]]:
        spend((end - start) // 4)
        strides = groupby(map(self._stride_at, range(start, end)))
        return [(_digits(0, 9, stride), len(list(run))) for stride, run in strides]

    def _stride_at(self, place: int) -> int:
        return 1 if place + 1 < self.free else self.stride if place < self.free else 10

    def _pointed(self, digits: str) -> str:
        return f"{digits[: self.width]}.{digits[self.width :]}" if len(digits) > self.width else digits
