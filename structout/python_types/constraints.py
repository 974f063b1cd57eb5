"""Moves a constraint to the type that it is about.

Pydantic builds a bound, a length or a pattern into a type's core schema only if it stands right after a type that has
it. After a validator or on a union, it adds a function that checks it, which its JSON Schema knows little of.
"""

from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from functools import partial
from math import gcd, lcm
from numbers import Number
from typing import Any, TypeAlias

from pydantic_core import SchemaValidator, core_schema

from structout.python_types.validators import BOUNDS, LENGTHS, NUMERIC, TEXTUAL, function_of, known_validator, name_of

Core: TypeAlias = Mapping[str, Any]

_TAKEN_BY = {
    **dict.fromkeys(("int", "float", "fraction"), NUMERIC),
    **dict.fromkeys(("date", "time", "datetime", "timedelta"), BOUNDS),
    **dict.fromkeys(("bytes", "url", "multi-host-url", "list", "deque", "tuple", "set", "frozenset"), LENGTHS),
    **dict.fromkeys(("generator", "dict", "frozendict", "ordered-dict", "counter"), LENGTHS),
    "decimal": NUMERIC | {"max_digits", "decimal_places"},
    "str": TEXTUAL,
}
_WRAPPED = {
    **dict.fromkeys(("function-after", "function-before", "function-wrap"), ("schema",)),
    **dict.fromkeys(("default", "custom-error", "missing-sentinel"), ("schema",)),
    "lax-or-strict": ("lax_schema", "strict_schema"),
    "json-or-python": ("json_schema",),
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


class Narrower:
    def __init__(self, definitions: Mapping[str, Core]) -> None:
        self._definitions = definitions
        self._open: set[str] = set()

    def narrowed(self, core: Core, name: str, value: Any) -> Core | None:
        """A copy of `core` that has the constraint. None if it has no value that the constraint applies to."""
        kind = core["type"]
        if kind == "definition-ref":
            return self._definition(core["schema_ref"], name, value)
        core = {key: member for key, member in core.items() if key != "ref"}  # Other uses of it stay as they are.
        known = known_validator(core)
        if known or kind in _TAKEN_BY:
            return _with(core, name, value) if name in (known.takes if known else _TAKEN_BY[kind]) else None
        if kind in ("literal", "enum", "bool"):
            members = core.get("expected") or core.get("members") or (True, False)
            passing = [member for member in members if _passes(member, name, value)]
            kept = {"members": passing} if kind == "enum" else {"type": "literal", "expected": passing}
            return {**core, **kept} if passing else None
        if kind == "nullable":  # Pydantic raises TypeError for None.
            return self.narrowed(core["schema"], name, value)
        if kind in ("union", "any"):
            choices = [found for choice in choices_of(core) if (found := self.narrowed(choice, name, value))]
            return {**core, "type": "union", "choices": choices} if choices else None
        if kind == "chain":
            first = self.narrowed(core["steps"][0], name, value)
            return first and {**core, "steps": [first, *core["steps"][1:]]}
        inner = {key: self.narrowed(core[key], name, value) for key in _WRAPPED.get(kind, ()) if key in core}
        return {**core, **inner} if inner and None not in inner.values() else None

    def _definition(self, ref: str, name: str, value: Any) -> Core | None:
        if ref in self._open:
            return None
        self._open.add(ref)
        try:
            return self.narrowed(self._definitions[ref], name, value)
        finally:
            self._open.remove(ref)


def choices_of(union: Core) -> Iterator[Core]:
    """A choice may come with a label."""
    choices = union.get("choices", _ANY_WITH_CONSTRAINTS)
    return (choice[0] if isinstance(choice, tuple) else choice for choice in choices)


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
    return {**core, **more}


def _is_comparable(kind: str, bound: Any) -> bool:
    own = next((temporal.__name__ for temporal in _TEMPORAL if isinstance(bound, temporal)), None)
    return kind == own if own else isinstance(bound, Number) and _TAKEN_BY.get(kind) is not BOUNDS


def _tighter(name: str, first: Any, second: Any) -> Any:
    if name == "multiple_of":
        one, other = Fraction(str(first)), Fraction(str(second))
        return Fraction(lcm(one.numerator, other.numerator), gcd(one.denominator, other.denominator))
    return (
        min(first, second) if name in ("lt", "le", "max_length", "max_digits", "decimal_places") else max(first, second)
    )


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
