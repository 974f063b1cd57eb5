"""Dates, times and durations as pydantic reads them, within their bounds."""

from datetime import date, datetime, time, timedelta, timezone
from itertools import pairwise
from typing import TypeVar

from pydantic import TypeAdapter

from structout.pattern.spellings import DATE, MINUTE
from structout.python_types.cores import Core
from structout.python_types.keywords import Schema, matching, noted, whole
from structout.python_types.ranges import Box, any_of, boxes, decimals, digit, digit_boxes, naturals

_T = TypeVar("_T", date, time, datetime, timedelta)

_TICK, _DAY = timedelta(microseconds=1), timedelta(days=1)
_CLOCK = rf"{MINUTE}:[0-5]\d(\.\d{{1,6}})?"
_OFFSET = f"[+-]{MINUTE}"
_SOME_DAY = date(2000, 1, 2)
_FUTURE_MOVES = "what is in the future changes; the grammar holds it to the time at which its spec was made"


def date_schema(core: Core) -> Schema:
    bounds = _bounds(core, date)
    if when := core.get("now_op"):
        bounds.append(("lt" if when == "past" else "gt", date.today()))
    schema: Schema = {"type": "string", "format": "date"}
    if bounds:
        first, last = _ends([(name, day - date.min) for name, day in bounds], date.max - date.min, _DAY)
        texts = [(date.min + end).isoformat() for end in (first, last)] if first <= last else []
        schema = matching(schema, f"^{_between(*texts) if texts else any_of([])}$")
    return noted(schema, "now_op", _FUTURE_MOVES) if when == "future" else schema


def datetime_schema(core: Core) -> Schema:
    bounds = _bounds(core, datetime)
    if when := core.get("now_op"):  # To the hour, for which the schema of a type is kept.
        hour = datetime.now().astimezone().replace(minute=0, second=0, microsecond=0)
        bounds.append(("lt" if when == "past" else "gt", hour))
    schema = _with_offsets(core, bounds, datetime.min, datetime.max)
    return noted(schema, "now_op", _FUTURE_MOVES) if when == "future" else schema


def time_schema(core: Core) -> Schema:
    bounds = [(name, datetime.combine(_SOME_DAY, bound)) for name, bound in _bounds(core, time)]
    return _with_offsets(core, bounds, datetime.combine(_SOME_DAY, time.min), datetime.combine(_SOME_DAY, time.max))


def _bounds(core: Core, kind: type[_T]) -> list[tuple[str, _T]]:
    """Pydantic takes a bound in any form that it takes a value in."""
    named = [(name, core[name]) for name in ("gt", "ge", "lt", "le") if core.get(name) is not None]
    return [(name, TypeAdapter(kind).validate_python(bound)) for name, bound in named]


def _ends(bounds: list[tuple[str, timedelta]], most: timedelta, step: timedelta) -> tuple[timedelta, timedelta]:
    """The first and last values from zero to `most` that are within the bounds."""
    lows = [min(bound, most) + step * (name == "gt") for name, bound in bounds if name in ("gt", "ge")]
    highs = [max(bound, -step) - step * (name == "lt") for name, bound in bounds if name in ("lt", "le")]
    is_beyond = any(name in ("gt", "ge") and bound > most for name, bound in bounds)
    return max([timedelta(), *lows]), -step if is_beyond else min([most, *highs])


def _with_offsets(core: Core, bounds: list[tuple[str, datetime]], start: datetime, end: datetime) -> Schema:
    """A value has an offset unless its type forbids one. Under bounds that have none, it may go without."""
    is_time, zone = core["type"] == "time", core.get("tz_constraint")
    own = [offset for _, bound in bounds if (offset := bound.utcoffset()) is not None]
    schema: Schema = {"type": "string", "format": "time" if is_time else "date-time"}
    # Each ending, with the offset that it stands for. None stands for any, and for none.
    endings: dict[str, timedelta | None] = {}
    if zone == "naive" or (zone is None and bounds and not own):
        endings["" if zone else f"(Z|{_OFFSET})?"] = None
        schema = whole(f"{'' if is_time else DATE + 'T'}{_CLOCK}{next(iter(endings))}", f"local-{schema['format']}")
    elif isinstance(zone, int):
        endings[_ending(timedelta(seconds=zone))] = timedelta(seconds=zone)
    elif not bounds:
        return schema
    else:
        endings = {_ending(offset): offset for offset in (timedelta(), *own) if own} | {f"(Z|{_OFFSET})": None}
    if zone == "naive" and not bounds:
        return schema
    options = []
    for ending, offset in endings.items():
        local = [(name, _in_local_time(name, bound, offset, zone == "naive", start)) for name, bound in bounds]
        first, last = _ends(local, end - start, _TICK)
        if first <= last:
            low, high = ((start + at).isoformat(timespec="microseconds")[11 * is_time :] for at in (first, last))
            options.append(_between(low, high) + ending)
    return matching(schema, f"^{any_of(options)}$")


def _in_local_time(name: str, bound: datetime, offset: timedelta | None, is_naive: bool, start: datetime) -> timedelta:
    """A bound as a clock with this offset shows it, counted from `start`. An unknown offset may be up to a day."""
    shown, own = bound.replace(tzinfo=None) - start, bound.utcoffset()
    if own is None or is_naive:  # Pydantic then compares what the clocks show.
        return shown
    return shown - own + (offset if offset is not None else _DAY if name in ("gt", "ge") else -_DAY)


def _ending(offset: timedelta) -> str:
    text = time(tzinfo=timezone(offset)).isoformat()[8:14].replace("+", r"\+")
    return text if offset else f"(Z|{text})"


def _between(low: str, high: str) -> str:
    """The texts from `low` to `high`, which have their digits in the same places. It knows nothing of the calendar."""
    whole = low.partition(".")[0]
    options = []
    for box in digit_boxes(*("".join(filter(str.isdigit, end)) for end in (low, high))):
        spans = iter(box)
        text = "".join(digit(*next(spans)) if char.isdigit() else char for char in whole)
        options.append(text + (decimals(list(spans)) if whole != low else ""))
    return any_of(options)


def _units(*units: tuple[str, int]) -> str:
    """One or more of these units in their order, each with up to so many digits."""
    (letter, digits), *later = units
    count = rf"\d{{1,{digits}}}"
    if not later:
        return f"{count}{letter}"
    rest = _units(*later)
    return f"({count}{letter}({rest})?|{rest})"


# The digits are bounded so that the sum fits in what pydantic counts with.
_FRACTION = r"(\.\d{1,6})?"
_DAYS = _units(("Y", 6), ("M", 6), ("W", 6), ("D", 6))
_HOURS_ON = rf"T({_units(('H', 5), ('M', 7), (_FRACTION + 'S', 9))}|\d{{1,5}}\.\d{{1,6}}[HM])"
_ISO_DURATION = rf"-?P({_DAYS}({_HOURS_ON})?|{_HOURS_ON}|\d{{1,5}}\.\d{{1,6}}[YMWD])"
_PYTHON_DURATION = rf"-?(\d{{1,6}} days?(, (\d:[0-5]\d|{MINUTE}):[0-5]\d{_FRACTION})?|\d\d?:[0-5]\d:[0-5]\d{_FRACTION})"
_SECONDS = {"Y": 365 * 86400, "W": 7 * 86400, "D": 86400, "H": 3600, "M": 60, "S": 1}
_LONGEST = timedelta(days=365 * 10**6 - 1)


def timedelta_schema(core: Core, *, as_seconds: bool) -> Schema:
    """With `as_seconds`, a number is a duration too."""
    bounds = [(name, max(min(bound, _LONGEST), -_LONGEST)) for name, bound in _bounds(core, timedelta)]
    schema: Schema = {"type": "string", "anyOf": [{"format": "duration"}, whole(f"{_ISO_DURATION}|{_PYTHON_DURATION}")]}
    mirrored = {"gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}
    ends = {"": _ends(bounds, _LONGEST, _TICK)}
    ends["-"] = _ends([("gt", timedelta()), *((mirrored[name], -bound) for name, bound in bounds)], _LONGEST, _TICK)
    ends = {sign: (first, last) for sign, (first, last) in ends.items() if first <= last}
    if bounds:
        schema = whole(_ISO_DURATION, "iso8601-duration")
        schema = matching(schema, f"^{any_of([f'{sign}P{_durations(*span)}' for sign, span in ends.items()])}$")
    if not (as_seconds and ends):
        return schema
    seconds = [int(f"{sign}1") * end.total_seconds() for sign, span in ends.items() for end in span]
    return {
        "anyOf": [schema, {"type": "number", "minimum": max(min(seconds), -1e9), "maximum": min(max(seconds), 1e9)}]
    }


def _durations(first: timedelta, last: timedelta) -> str:
    """What follows the P. Any unit may be the first, and each later one is less than the one before it."""
    options: list[str] = []
    for letters in ("YDHMS", "DHMS", "HMS", "MS", "S"):
        sizes = [_SECONDS[letter] * 10**6 for letter in letters] + [10**power for power in reversed(range(6))]
        largest = [0] + [larger // size - 1 for larger, size in pairwise(sizes)]
        low, high = (_fields(end // _TICK, sizes) for end in (first, last))
        options += (_duration(letters, box) for box in boxes(low, high, largest))
    week = timedelta(weeks=1)
    return any_of([*options, any_of(naturals(-(-first // week), last // week)) + "W"])


def _fields(ticks: int, sizes: list[int]) -> list[int]:
    fields = []
    for size in sizes:
        count, ticks = divmod(ticks, size)
        fields.append(count)
    return fields


def _duration(letters: str, box: Box) -> str:
    """It lets through a T with nothing after it, which the pattern of all durations does not."""
    fraction = box[len(letters) :]
    days, hours_on, needs_hours = "", "", False
    for letter, (low, high) in zip(letters, box, strict=False):
        is_needed = low > 0 or (letter == "S" and any(least for least, _ in fraction))
        field = f"({any_of(naturals(low, high))}{decimals(fraction) if letter == 'S' else ''}{letter})"
        field += "" if is_needed else "?"
        if letter in "YD":
            days += field
        else:
            hours_on, needs_hours = hours_on + field, needs_hours or is_needed
    return f"{days}(T{hours_on}){'' if needs_hours else '?'}"
