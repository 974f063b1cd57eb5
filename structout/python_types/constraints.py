"""Moves a constraint to the type that it is about.

Pydantic builds a bound, a length or a pattern into a type's core schema only if it stands right after a type that has
it. After a validator or on a union, it adds a function that checks it, which its JSON Schema knows little of.
"""

from datetime import date, datetime, time, timedelta
from enum import IntFlag
from fractions import Fraction
from functools import partial
from math import gcd, lcm
from numbers import Number
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from structout.python_types.cores import COMPOSITES, Core, Definitions, changed, function_of, name_of
from structout.python_types.validators import BOUNDS, LENGTHS, NUMERIC, TEXTUAL, known_validator

_TAKEN_BY = {
    **dict.fromkeys(("int", "float", "fraction"), NUMERIC),
    **dict.fromkeys(("date", "time", "datetime", "timedelta"), BOUNDS),
    **dict.fromkeys(("bytes", "url", "multi-host-url", "list", "deque", "tuple", "set", "frozenset"), LENGTHS),
    **dict.fromkeys(("generator", "dict", "frozendict", "ordered-dict", "counter"), LENGTHS),
    "decimal": NUMERIC | {"max_digits", "decimal_places"},
    "str": TEXTUAL,
}
_TEMPORAL = (datetime, date, time, timedelta)
_ANY_WITH_CONSTRAINTS = [{"type": kind} for kind in ("float", "str", "list", "dict")]


def constraints_checked_by(core: Core) -> dict[str, Any] | None:
    """The constraints that a function or a step of a chain is there to check, or None if it is there for more."""
    function = function_of(core)
    name = "" if function is None else name_of(function)
    if name.endswith("._apply_constraint_with_incompatibility_info"):
        return {key: value for key, value in core["schema"].items() if key in TEXTUAL and value is not False}
    is_ours = isinstance(function, partial) and name.startswith("pydantic._internal._validators.")
    return dict(function.keywords) if is_ours and core["type"] == "function-after" and function.keywords else None


def constrained(core: Core, definitions: Definitions, name: str, value: Any) -> Core | None:
    """`core` with the constraint built in. None if it has no value that the constraint applies to."""
    kind, known = core["type"], known_validator(core)
    if known or kind in _TAKEN_BY:
        return _with(core, name, value) if name in (known.takes if known else _TAKEN_BY[kind]) else None
    if kind == "enum" and issubclass(core["cls"], IntFlag):
        return _with(core, name, value) if name in NUMERIC else None
    if kind in ("literal", "enum", "bool"):
        members = core.get("expected") or core.get("members") or (True, False)
        if not (passing := [member for member in members if _passes(member, name, value)]):
            return None
        return changed(core, members=passing) if kind == "enum" else changed(core, type="literal", expected=passing)
    if kind == "any":
        core = changed(core, type="union", choices=_ANY_WITH_CONSTRAINTS)
    elif kind not in COMPOSITES:
        return None
    return definitions.narrow_inside(core, lambda inner: constrained(inner, definitions, name, value))


def _with(core: Core, name: str, value: Any) -> Core | None:
    """`after` names the constraints that Python checks on the finished value."""
    if name in BOUNDS and not _is_comparable(core["type"], value):
        return None
    more = {name: value, "after": (*core.get("after", ()), name)}
    if name == "pattern":
        more = {"patterns": (*core.get("patterns", ()), value)}
    elif (earlier := core.get(name)) is not None:
        try:
            more[name] = _tighter(name, earlier, value)
        except TypeError:
            return None
    if isinstance(value, datetime | time) and "tz_constraint" not in core:  # Python compares only like with like.
        more["tz_constraint"] = "naive" if value.tzinfo is None else "aware"
    return changed(core, **more)


def _is_comparable(kind: str, bound: Any) -> bool:
    own = next((temporal.__name__ for temporal in _TEMPORAL if isinstance(bound, temporal)), None)
    return kind == own if own else isinstance(bound, Number) and _TAKEN_BY.get(kind) is not BOUNDS


def _tighter(name: str, first: Any, second: Any) -> Any:
    if name == "multiple_of":
        one, other = Fraction(str(first)), Fraction(str(second))
        return Fraction(lcm(one.numerator, other.numerator), gcd(one.denominator, other.denominator))
    is_upper = name in ("lt", "le", "max_length", "max_digits", "decimal_places")
    return min(first, second) if is_upper else max(first, second)


def _passes(member: Any, name: str, value: Any) -> bool:
    from pydantic._internal._validators import NUMERIC_VALIDATOR_LOOKUP

    try:
        if name in NUMERIC_VALIDATOR_LOOKUP:
            NUMERIC_VALIDATOR_LOOKUP[name](member, value)
        else:
            SchemaValidator(core_schema.str_schema(**{name: value})).validate_python(member)
    except (TypeError, ValueError):
        return False
    return True
