"""Regexes for the numerals between two bounds."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

Box: TypeAlias = list[tuple[int, int]]
"""A range for each field of a numeral, such as its digits, or its hours and minutes."""


def boxes(low: Sequence[int], high: Sequence[int], largest: Sequence[int]) -> Iterator[Box]:
    """The tuples from `low` to `high` in sorted order, where each field goes from 0 to its `largest`."""
    if not low:
        yield []
        return
    (first, *floor), (last, *ceiling), rest = low, high, list(largest[1:])
    zeros = [0] * len(rest)
    if first == last:
        yield from ([(first, first), *box] for box in boxes(floor, ceiling, rest))
    elif first < last:
        if floor != zeros:
            yield from ([(first, first), *box] for box in boxes(floor, rest, rest))
            first += 1
        if ceiling != rest:
            yield from ([(last, last), *box] for box in boxes(zeros, ceiling, rest))
            last -= 1
        if first <= last:
            yield [(first, last), *((0, most) for most in rest)]


def digit_boxes(low: str, high: str) -> Iterator[Box]:
    """`low` and `high` have as many digits as each other."""
    return boxes([*map(int, low)], [*map(int, high)], [9] * len(low))


def digit(low: int, high: int) -> str:
    return str(low) if low == high else r"\d" if high - low == 9 else f"[{low}-{high}]"


def naturals(low: int, high: int | None) -> list[str]:
    """Alternatives for the whole numbers from `low` to `high`, with no leading zero."""
    widths = range(len(str(low)), len(str(low if high is None else high)) + 1)
    ends = [(max(low, 10 ** (width - 1) if width > 1 else 0), 10**width - 1) for width in widths]
    ends = [(first, last if high is None else min(last, high)) for first, last in ends]
    found = [box for first, last in ends if first <= last for box in digit_boxes(str(first), str(last))]
    longer = [rf"[1-9]\d{{{widths[-1]},}}"] if high is None else []
    return ["".join(digit(*span) for span in box) for box in found] + longer


def integers(low: int | None, high: int | None) -> str:
    options = naturals(max(low or 0, 0), high) if high is None or high >= 0 else []
    if low is None or low < 0:
        negative = naturals(1 if high is None else max(-high, 1), None if low is None else -low)
        options += (f"-{option}" for option in negative)
    return any_of(options)


def decimals(box: Box) -> str:
    """A point and the digits of `box`. Trailing zeros may be left out, and so may a point that has only those."""
    free = len(box)
    while free and box[free - 1] == (0, 9):
        free -= 1
    if not free:
        return rf"(\.\d{{1,{len(box)}}})?"
    text, is_optional = rf"\d{{0,{len(box) - free}}}", True
    for at in reversed(range(free)):
        text = (r"\." if at == 0 else "") + digit(*box[at]) + text
        if is_optional := is_optional and box[at][0] == 0:
            text = f"({text})?"
    return text


def any_of(options: Sequence[str]) -> str:
    return f"({'|'.join(options)})" if options else r"[^\s\S]"
