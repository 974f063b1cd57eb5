"""What the author of a spec called the things that the normal form has only as terms."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from structout.errors import StructoutError
from structout.intake.stand_ins import Spec
from structout.lazy import lazy
from structout.pattern.parse import parse_search
from structout.pattern.terms import Both, Term, Words
from structout.python_types.checks import python_checks
from structout.schema.form import Unenforced
from structout.schema.formats import FORMATS, format_shape
from structout.specs import JsonSchema, StructuralTag
from structout.specs.schemas import readable_pattern
from structout.tools.spec import Tools


class Glossary:
    """Terms are interned, so a pattern or a format is found by making its term again.

    The search takes any key for a keyword. That does no harm: a name is only ever given to the term that it makes.
    """

    def __init__(self, spec: Spec) -> None:
        self._objects = list(_objects_in(_documents(spec)))

    def formats(self, term: Term) -> list[str]:
        return _names(term, self._formats)

    def patterns(self, term: Term) -> list[str]:
        return _names(term, self._patterns)

    def is_left_to_python(self, entry: Unenforced) -> bool:
        """Whether it is a check of a Python type. In a tool, the tool's name stands before its reason."""
        return entry.reason.endswith(self._python_reasons)

    def in_order(self, term: Words) -> tuple[str, ...]:
        """The words as their `enum` lists them."""
        return self._enums.get(frozenset(term.texts), term.texts)

    @lazy
    def _formats(self) -> dict[Term, str]:
        return {format_shape(name).term: name for name in self._values("format", str) if name in FORMATS}

    @lazy
    def _patterns(self) -> dict[Term, str]:
        written = {key: key for found in self._values("patternProperties", dict) for key in found}
        for found in self._objects:
            if isinstance(found.get("pattern"), str) and (shown := readable_pattern(found)):
                written[found["pattern"]] = shown
        patterns = {}
        for pattern, shown in written.items():
            with suppress(StructoutError):
                patterns[parse_search(pattern)] = shown
        return patterns

    @lazy
    def _python_reasons(self) -> tuple[str, ...]:
        return tuple(check.reason for found in self._objects for check in python_checks(found))

    @lazy
    def _enums(self) -> dict[frozenset[str], tuple[str, ...]]:
        enums = ([value for value in enum if isinstance(value, str)] for enum in self._values("enum", list))
        return {frozenset(enum): tuple(dict.fromkeys(enum)) for enum in enums}

    def _values(self, keyword: str, kind: type) -> Iterator[Any]:
        return (found[keyword] for found in self._objects if isinstance(found.get(keyword), kind))


def _names(term: Term, names: dict[Term, str]) -> list[str]:
    parts = term.parts if isinstance(term, Both) and term not in names else (term,)
    return sorted(names[part] for part in parts if part in names)


def _documents(spec: Spec | None) -> Any:
    match spec:
        case JsonSchema():
            return [spec.schema, spec.registry]
        case Tools():
            return [_documents(spec.response), *(_documents(tool.arguments) for tool in spec.tools)]
        case StructuralTag():
            return spec.tag
    return None


def _objects_in(document: Any) -> Iterator[dict[str, Any]]:
    pending = [document]
    for value in pending:
        if isinstance(value, dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
