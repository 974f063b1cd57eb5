"""The types of numbers, within their bounds."""

from enum import Flag
from fractions import Fraction
from math import ceil, floor, isinf
from typing import Any

from structout.python_types.checks import DECIMAL
from structout.python_types.cores import Core
from structout.python_types.keywords import Schema, also, noted, whole
from structout.python_types.ranges import integers

_KEYWORDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}
_DOUBLE_DIGITS = 15
_ROUNDS_WITHIN_TOLERANCE = 10**6
_MOST_FLAGS = 4096
_UNSIGNED = r"(0|[1-9][0-9]{0,20})(\.[0-9]{1,22})?"


def number_schema(core: Core, kind: str = "number") -> Schema:
    given = {keyword: core[name] for name, keyword in _KEYWORDS.items() if core.get(name) is not None}
    numbers = {keyword: _json_number(value) for keyword, value in given.items()}
    return {"type": kind} | {key: value for key, value in numbers.items() if isinstance(value, int) or not isinf(value)}


def _json_number(value: Any) -> int | float:
    """A bound may be a Decimal, a Fraction, a number of numpy or a text."""
    if isinstance(value, float) or (not isinstance(value, int) and isinf(float(value))):
        return float(value)
    exact = Fraction(value if isinstance(value, int) else str(value))
    return exact.numerator if exact.denominator == 1 else float(exact)


def float_schema(core: Core) -> Schema:
    """Pydantic divides in floating point, and allows for rounding only if the step is the float's own constraint."""
    schema = number_schema(core)
    step = schema.get("multipleOf", 1)
    ends = [core.get(names[0], core.get(names[1])) for names in (("ge", "gt"), ("le", "lt"))]
    is_small = all(end is not None and abs(float(end)) <= _ROUNDS_WITHIN_TOLERANCE for end in ends)
    if Fraction(repr(step)) != step and ("multiple_of" in core.get("after", ()) or not is_small):
        return noted(schema, "multiple_of", f"rounding can make pydantic refuse a multiple of {step}; use a Decimal")
    return schema


def fraction_schema(core: Core) -> Schema:
    number = number_schema(core)
    if len(number) == 1:
        return {"anyOf": [number, whole(f"-?({_UNSIGNED}|(0|[1-9][0-9]{{0,20}})/[1-9][0-9]{{0,20}})")]}
    for closed, exclusive in (("ge", "gt"), ("le", "lt")):  # The float nearest to a bound may lie outside it.
        if _KEYWORDS[closed] in number and number[_KEYWORDS[closed]] != core[closed]:
            number = also(number, {_KEYWORDS[exclusive]: number[_KEYWORDS[closed]]})
    if "multipleOf" in number:
        return noted(number, "multiple_of", "a float may be no exact multiple of a fraction")
    return number


def flag_schema(flag: type[Flag]) -> Schema:
    """The combinations of a flag's members, the empty one among them."""
    values = [member.value for member in flag.__members__.values() if member.value >= 0]
    combined, every = {0}, 0
    for value in values:
        every |= value
        if len(combined) <= _MOST_FLAGS:
            combined |= {value | other for other in combined}
    span = {"minimum": 0, "maximum": every}
    if all(1 << bit in values for bit in range(every.bit_length())):
        return span
    if len(combined) <= _MOST_FLAGS:
        return {"enum": sorted(combined)}
    return noted(span, "enum", "this flag has too many combinations to list, and only their range is enforced")


def complex_schema() -> Schema:
    return whole(f"-?{_UNSIGNED}(j|[+-]{_UNSIGNED}j)?")


def decimal_schema(core: Core) -> Schema:
    number = number_schema(core)
    is_bounded = len(number) > 1
    digits, places = core.get("max_digits"), core.get("decimal_places")
    if digits is not None or places is not None:
        number["anyOf"] = [_decimal_number(*split) for split in _digit_splits(digits, places, _DOUBLE_DIGITS)]
    if is_bounded:  # No keyword bounds the value of a string.
        return number | {DECIMAL: True}
    texts = "|".join(_decimal_text(*split) for split in _digit_splits(digits, places, 100))
    return {"anyOf": [number, whole(f"-?({texts})")], DECIMAL: True}


def _digit_splits(digits: int | None, places: int | None, most_places: int) -> list[tuple[int | None, int | None]]:
    """The ways to share a decimal's digits: how many may stand before the point, and how many after it."""
    if digits is None:
        return [(None, places)]
    afters = range(min(digits, most_places) + 1) if places is None else [min(places, digits)]
    return [(digits - after, after) for after in afters]


def _decimal_number(before: int | None, after: int | None) -> Schema:
    size = {} if before is None else {"exclusiveMinimum": -(10**before), "exclusiveMaximum": 10**before}
    return size | {"multipleOf": float(f"1e-{min(after or 0, _DOUBLE_DIGITS)}")}


def _decimal_text(before: int | None, after: int | None) -> str:
    units = "0" if before == 0 else f"(0|[1-9][0-9]{{0,{'' if before is None else before - 1}}})"
    fraction = "" if after == 0 else rf"(\.[0-9]{{1,{after or ''}}})"
    return units + fraction + ("?" if fraction and before != 0 else "")


def numeral_schema(number: Schema) -> Schema:
    """The texts of the numbers of a schema, as keys of an object."""
    lows = [ceil(number[key]) if key == "minimum" else floor(number[key]) + 1 for key in number if "inimum" in key]
    highs = [floor(number[key]) if key == "maximum" else ceil(number[key]) - 1 for key in number if "aximum" in key]
    low, high = max(lows, default=None), min(highs, default=None)
    if number["type"] == "integer":
        schema = whole(integers(low, high))
    elif low is None and high is None:
        schema = whole(f"-?{_UNSIGNED}")
    else:  # A fraction takes a number away from zero, by less than one.
        above = integers(max(low or 0, 0), None if high is None else high - 1)
        below = integers(None if low is None else low + 1, -1 if high is None else min(high, -1))
        schema = whole(rf"{integers(low, high)}|({above}|{below})\.[0-9]{{1,9}}")
    if "multipleOf" in number or "anyOf" in number:
        return noted(schema, "multiple_of", "the digits of a key are not checked against a step", warns=True)
    return schema
