"""Finishing a numeral as a multiple of a step, by integer arithmetic: no small automaton knows what 0.07 divides."""

from collections.abc import Iterable
from fractions import Fraction
from math import lcm

from structout.memos import shared
from structout.schema.numerals import PRECISION, Span, decade

_FIRST_LONG = 10**PRECISION


class Multiples:
    """The numerals of a span that are multiples of `step` and of none of `off_steps`.

    `step` has `places` decimals. A scientific span has negative exponents only.
    """

    def __init__(self, span: Span, step: Fraction | None, off_steps: Iterable[Fraction], places: int | None) -> None:
        self.span = span
        self._step, self._off_steps, self._places = step, tuple(off_steps), places
        self._scales: dict[int, tuple[int, int, int, tuple[int, ...]]] = {}
        if span.scientific:
            self._exponents = decade(span.low), decade(span.high)
        else:
            self._widths = len(str(int(span.low))), len(str(int(span.high)))

    def closing(self, text: str, shorter_than: float) -> str | None:
        """A shortest ending of `text`, which starts a JSON number and has no sign."""
        if self.span.scientific:
            return self._close_scientific(text, shorter_than)
        whole, point, fraction = text.partition(".")
        if "e" in text or "E" in text or (point and not self.span.decimals):
            return None
        narrowest, widest = self._widths
        if point or whole == "0":
            widest = min(widest, len(whole))
        best = None
        for width in range(max(narrowest, len(whole)), widest + 1):
            if width - len(text) >= shorter_than:
                break
            ending = self._fill(text, whole + fraction, width, width - 1, shorter_than)
            if ending is not None:
                best, shorter_than = ending, len(ending)
        return best

    def _close_scientific(self, text: str, shorter_than: float) -> str | None:
        mantissa, mark, exponent = text.replace("E", "e").partition("e")
        whole, _, fraction = mantissa.partition(".")
        if len(whole) > 1 or whole == "0":
            return None
        best = None
        for tail, power in _exponent_endings(mark + exponent, *self._exponents):
            if len(tail) >= shorter_than:
                break
            ending = self._fill(mantissa, whole + fraction, 1, power, 1 if mark else shorter_than - len(tail))
            if ending is not None:
                best, shorter_than = ending + tail, len(ending + tail)
        return best

    def _fill(self, text: str, digits: str, width: int, exponent: int, shorter_than: float) -> str | None:
        """Finish `text` with `width` digits before the point, of which the first stands for `10**exponent`."""
        known, head = len(digits), int(digits or 0)
        fewest = max(known - width, 1) if "." in text else 0
        leads = width > 1 or self.span.scientific
        # Decimals past the step's own, or past the precision, could only be zeros.
        most = self.span.decimals if self._places is None else self._places + exponent - width + 1
        if self.span.short and (leads or digits[:1] > "0"):
            most = min(most, PRECISION - width)
        for decimals in range(fewest, min(max(most, fewest), self.span.decimals) + 1):
            size = width + decimals
            if size + (decimals > 0) - len(text) >= shorter_than:
                break
            room = 10 ** (size - known)
            start = head * room if known or not leads else room // 10
            if (found := self._first(exponent + 1 - size, start, (head + 1) * room - 1)) is not None:
                full = str(found).zfill(size)
                return (f"{full[:width]}.{full[width:]}" if decimals else full)[len(text) :]
        return None

    def _first(self, power: int, start: int, end: int) -> int | None:
        """The least allowed value from `start` to `end`, all in units of `10**power`."""
        low, high, stride, off_strides = self._scales.get(power) or self._scale(power)
        value, end = max(start, low), min(end, high)
        while (value := value + -value % stride) <= end:
            if value > _FIRST_LONG and self.span.short:
                stride = lcm(stride, 10 ** (len(str(value)) - PRECISION))
                if value % stride:
                    continue
            for off_stride in off_strides:
                if stride % off_stride == 0:
                    return None
                if value % off_stride == 0:
                    break
            else:
                return value
            value += 1
        return None

    def _scale(self, power: int) -> tuple[int, int, int, tuple[int, ...]]:
        unit = Fraction(10) ** power
        stride = (self._step / unit).numerator if self._step else 1
        off_strides = tuple((off_step / unit).numerator for off_step in self._off_steps)
        scale = self._scales[power] = (*self.span.units(power), stride, off_strides)
        return scale


@shared
def _exponent_endings(typed: str, lowest: int, highest: int) -> tuple[tuple[str, int], ...]:
    """The ways to finish an exponent, shortest first, each with its value."""
    spellings = {f"e{power:{padding}}": power for power in range(lowest, highest + 1) for padding in ("", "03")}
    endings = [(text[len(typed) :], power) for text, power in spellings.items() if text.startswith(typed)]
    return tuple(sorted(endings, key=lambda ending: (len(ending[0]), -ending[1])))
