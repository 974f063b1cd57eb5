"""Pydantic's core schemas, which say how it validates a type: looking into one, and narrowing it to fewer values."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

Core: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Callable[[Core], Core | None]
"""Gives a core schema with fewer values, or the same one if it loses none, or None if it loses all."""

_WRAPPED = {
    **dict.fromkeys(("function-after", "function-before", "function-wrap"), ("schema",)),
    **dict.fromkeys(("default", "custom-error", "missing-sentinel"), ("schema",)),
    "lax-or-strict": ("lax_schema", "strict_schema"),
    "json-or-python": ("json_schema",),
}
COMPOSITES = frozenset({"definition-ref", "nullable", "union", "tagged-union", "chain", *_WRAPPED})
"""The kinds that stand for other core schemas of the same value."""


def function_of(core: Core) -> Any:
    return core["function"]["function"] if core["type"].startswith("function-") else None


def name_of(function: Any) -> str:
    """The dotted name of a function. A method goes by the class that defines it."""
    function = function.func if isinstance(function, partial) else function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def changed(core: Core, **parts: object) -> Core:
    """A core schema that has changed gives up its name, which other places may use for the whole type."""
    if all(core.get(key) == part for key, part in parts.items()):
        return core
    return {key: value for key, value in core.items() if key != "ref"} | parts


class Definitions(dict[str, Core]):
    """The named core schemas of one type."""

    def __init__(self) -> None:
        self.unwritten: dict[str, Core] = {}
        """The narrowed definitions that have no JSON Schema yet. Pydantic knows only its own."""
        self._narrowings: list[tuple[str, Core]] = []
        self._open: dict[str, Core] = {}
        """What a recursive type's references to itself become, while it is narrowed."""

    def narrow_inside(self, core: Core, rule: Rule) -> Core | None:
        """Apply a rule to each schema that one of `COMPOSITES` stands for. Any other is given back as it is."""
        match core["type"]:
            case "definition-ref":
                return self._narrow_target(core, rule)
            case "nullable":
                inner, null = rule(core["schema"]), rule({"type": "none"})
                return changed(core, schema=inner) if inner and null else inner or null
            case "union":
                choices = [choice[0] if isinstance(choice, tuple) else choice for choice in core["choices"]]  # labels
                left = list(filter(None, map(rule, choices)))
                return core if left == choices else changed(core, choices=left) if left else None
            case "tagged-union":
                tagged = {tag: inner for tag, choice in core["choices"].items() if (inner := rule(choice))}
                return changed(core, choices=tagged) if tagged else None
            case "chain":
                first = rule(core["steps"][0])
                return first and changed(core, steps=[first, *core["steps"][1:]])
        wrapped = {key: rule(core[key]) for key in _WRAPPED.get(core["type"], ()) if key in core}
        return changed(core, **wrapped) if all(wrapped.values()) else None

    def _narrow_target(self, reference: Core, rule: Rule) -> Core | None:
        """A definition that loses values becomes a new one, so that a recursive type loses them at every depth."""
        name = reference["schema_ref"]
        if name in self._open:
            return self._open[name]
        target = self._narrow_definition(name, rule, reference)
        if target is None or target is self[name]:
            return target and reference
        if (name, target) not in self._narrowings:
            self._narrowings.append((name, target))
        new_name = f"{name}-{self._narrowings.index((name, target))}"
        renamed = changed(reference, schema_ref=new_name)
        if new_name not in self:
            whole = self._narrow_definition(name, rule, renamed) or target
            self[new_name] = self.unwritten[new_name] = {**whole, "ref": new_name}
        return renamed

    def _narrow_definition(self, name: str, rule: Rule, itself: Core) -> Core | None:
        self._open[name] = itself
        target = rule(self[name])
        del self._open[name]
        return target
