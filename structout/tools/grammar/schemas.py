"""A tool's schema in the notation of a format. Each is compiled once, for all catalogues and tags."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from structout.errors import GrammarError, LimitError
from structout.limits import Limits
from structout.memos import Memos, charge, owner, shared, work_for
from structout.meter import current_meter, spend
from structout.pattern.terms import NOTHING, Term, chars, either, words
from structout.schema.form import Node, Object, Unenforced
from structout.specs import JsonSchema
from structout.syntax.expr import Json
from structout.syntax.parts import Parts, Shared, Spaced
from structout.syntax.schemas import PartialAlphabet, SchemaReader, blamed, normal_form
from structout.tools.formats.declared_types import DeclaredTypes
from structout.tools.formats.styles import Style
from structout.tools.grammar.arguments import ArgumentWriter
from structout.tools.grammar.markers import Markers
from structout.tools.grammar.raw_strings import regex
from structout.tools.grammar.spellable import Spellable

NOTHING_TO_WRITE = "this format cannot write any value that the schema allows"
_NOT_UNIQUE = "this format can keep only strings, plain numbers and booleans from repeating"
_FRAME_BYTES_PER_SCHEMA_BYTE = 10


class Notation(NamedTuple):
    """How a schema's values are written inside a call."""

    style: Style | None = None
    tokens: tuple[tuple[str, int], ...] = ()
    """The style's markers that are single tokens."""
    excludes: tuple[str, ...] = ()
    is_object: bool = False
    any_order: bool = False
    for_server: bool = False
    """Whether a server's parser reads the output, and not `Tools.parse`."""


@dataclass(frozen=True, slots=True)
class _Compiled:
    part: Shared
    unenforced: tuple[Unenforced, ...]
    warnings: tuple[str, ...]

    @property
    def nbytes(self) -> int:
        return self.part.memos.nbytes


def shared_schema(
    reader: SchemaReader, spec: JsonSchema, notation: Notation, *, owner: str = "", at: str = ""
) -> Shared:
    """Unless it is strict, the malformed schema of a tool, which is one with an `owner`, allows any arguments."""
    try:
        if reader.alphabet:  # It must see what each grammar loses.
            compiled = _compile(spec, notation, reader.alphabet)
        else:
            compiled = _compiled(spec, notation, current_meter().limits)
    except LimitError as error:
        raise LimitError(f"{owner}: {error.reason}" if owner else error.reason, error.limit, error.needed) from None
    except GrammarError as error:
        if spec.strict or not owner:
            raise blamed(error, owner, at) from None
        reader.loosened(error, owner, at)
        return shared_schema(reader, JsonSchema({"type": "object"}, max_whitespace=spec.max_whitespace), notation)
    if compiled.unenforced or compiled.warnings:
        reader.report(compiled.unenforced, compiled.warnings, owner, at)
    spend(2)
    charge(compiled.nbytes)
    return compiled.part


def lacking(alphabet: PartialAlphabet | None) -> Term:
    """Any one character that cannot be written."""
    return chars(~alphabet.members) if alphabet else NOTHING


@shared
def _compiled(spec: JsonSchema, notation: Notation, limits: Limits) -> _Compiled:
    """`limits` only go into the memo's key."""
    return _compile(spec, notation, None)


def _compile(spec: JsonSchema, notation: Notation, alphabet: PartialAlphabet | None) -> _Compiled:
    """A tool owns its nodes, since it outlives the grammar that first had it."""
    outer = work_for(Memos(owner().shares, is_common=True))
    try:
        charge(_FRAME_BYTES_PER_SCHEMA_BYTE * spec.nbytes)
        return _in_notation(spec, notation, alphabet)
    finally:
        work_for(outer)


def _in_notation(spec: JsonSchema, notation: Notation, alphabet: PartialAlphabet | None) -> _Compiled:
    style = notation.style
    form = normal_form(spec, "any" if notation.any_order else spec.key_order)
    node = alphabet.value(Json(form.root, spec.max_whitespace)).node if alphabet else form.root
    if (style or notation.is_object) and not all(isinstance(shape, Object) for shape in node.shapes):
        node = Node(tuple(shape for shape in node.shapes if isinstance(shape, Object)))
        if not node.shapes:
            raise GrammarError("its arguments must be a JSON object, and the schema allows none", "")
    excludes = words(notation.excludes)
    if style:  # No escape can stand for a character that the vocabulary lacks, as one can in JSON.
        excludes = either(excludes, regex(style.excludes), lacking(alphabet))
    values = Spellable(excludes, for_server=notation.for_server)
    if style:
        root = values.arguments(node, style, DeclaredTypes.of(spec.schema))
    else:
        root = node if excludes is NOTHING else values.value(node)
    lost = tuple(f"this format cannot write the key {json.dumps(key, ensure_ascii=False)}" for key in values.lost_keys)
    if root is None:
        raise GrammarError(lost[0] if lost else NOTHING_TO_WRITE, "")
    unenforced = form.unenforced
    if values.drops_unique:
        if spec.strict:
            raise GrammarError(f"uniqueItems cannot be enforced: {_NOT_UNIQUE}. With strict=False it is left out", "")
        unenforced += (Unenforced("uniqueItems", "", _NOT_UNIQUE),)
    value = Json(root, spec.max_whitespace)
    parts: Parts = (Spaced(value, spec.blanks) if spec.blanks else value,)
    if style:
        parts = ArgumentWriter(values, Markers(dict(notation.tokens)), spec.max_whitespace).arguments(root, style)
    return _Compiled(Shared(parts, bool(notation.tokens), owner()), unenforced, (*form.warnings, *lost))
