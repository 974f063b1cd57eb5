"""The JSON Schemas of a spec as expressions."""

from collections.abc import Iterable
from typing import Protocol

from structout.errors import GrammarError
from structout.meter import spend
from structout.pattern.charset import CharSet
from structout.schema.compile import NormalSchema, normalize
from structout.schema.form import Unenforced
from structout.specs import JsonSchema
from structout.specs.kinds import KeyOrder
from structout.syntax.expr import Expr, Framed, Json
from structout.syntax.parts import Spaced


class PartialAlphabet(Protocol):
    """The characters of a vocabulary that lacks some. It notes, for a warning, what is left out because of that."""

    members: CharSet

    def has(self, text: str) -> bool: ...

    def value(self, value: Json) -> Json:
        """Less what cannot be written."""


class SchemaReader:
    """Reads the schemas of one spec, and gathers their warnings and the keywords that are not enforced.

    In all that is reported, `owner` goes before the reason and `at` before the pointer.
    """

    def __init__(self, alphabet: PartialAlphabet | None = None) -> None:
        self.alphabet = alphabet
        self.unenforced: list[Unenforced] = []
        self.warnings: list[str] = []

    def read(self, spec: JsonSchema, *, owner: str = "", at: str = "") -> Json:
        try:
            form = normal_form(spec, spec.key_order)
        except GrammarError as error:
            raise blamed(error, owner, at) from None
        self.report(form.unenforced, form.warnings, owner, at)
        value = Json(form.root, spec.max_whitespace)
        return self.alphabet.value(value) if self.alphabet else value

    def whole(self, spec: JsonSchema) -> Expr:
        """For a schema that is the whole spec."""
        value = self.read(spec)
        return Framed((Spaced(value, spec.blanks),), frozenset()) if spec.blanks else value

    def loosened(self, error: GrammarError, owner: str, at: str) -> None:
        reason = f"{owner}: any arguments are allowed, because {error.reason}"
        self.unenforced.append(Unenforced("parameters", at + (error.pointer or ""), reason))

    def report(self, unenforced: Iterable[Unenforced], warnings: Iterable[str], owner: str, at: str) -> None:
        prefix = owner and f"{owner}: "
        self.unenforced += [Unenforced(word, at + pointer, prefix + why) for word, pointer, why in unenforced]
        self.warnings += [prefix + (at and f"in {at}: ") + warning for warning in warnings]


def blamed(error: GrammarError, owner: str, at: str = "") -> GrammarError:
    """The error, saying whose schema it is about."""
    return GrammarError((owner and f"{owner}: ") + error.reason, at + (error.pointer or ""))


def normal_form(spec: JsonSchema, key_order: KeyOrder) -> NormalSchema:
    spend(60)
    return normalize(spec.schema, key_order=key_order, strict=spec.strict, closed=spec.closed, registry=spec.registry)
