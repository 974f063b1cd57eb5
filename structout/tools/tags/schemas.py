"""The schemas inside a structural tag. A server's tag does not say whose they are, so the text before them must."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from structout.errors import GrammarError
from structout.pattern.terms import Term, either
from structout.schema.form import String
from structout.specs import JsonSchema, StructuralTag
from structout.syntax.expr import Framed, Json
from structout.syntax.parts import OneOf
from structout.syntax.schemas import SchemaReader, blamed
from structout.tokenizer import Tokenizer
from structout.tools.formats.declared_types import DeclaredTypes
from structout.tools.formats.styles import GEMMA, MIMO, QWEN, XGRAMMAR_STYLES
from structout.tools.grammar.arguments import counted
from structout.tools.grammar.markers import single_tokens
from structout.tools.grammar.raw_strings import without
from structout.tools.grammar.schemas import NOTHING_TO_WRITE, Notation, lacking, shared_schema
from structout.tools.tags.fields import Field

_TOOL_NAME = re.compile(
    r'(?:"name": ?"|\b(?:name|tool)="|<function=|functions\.|'
    r">call:|(?:<tool_call[^>]*|begin｜|sep｜|\[TOOL_CALLS)[>\]])"
    r"(?!function<)([\w.-]+)"
)
# Some tags give each argument a schema of its own.
_ARGUMENT_NAME = re.compile(r'(?:\bkey="|<arg_key[^>]*>)([\w.-]+)')
_MIMO_CALL = "<tool_call><function="


class TagSchemas:
    """Without a tokenizer, all markers are text."""

    def __init__(self, spec: StructuralTag, tokenizer: Tokenizer | None, schemas: SchemaReader) -> None:
        self._spec = spec
        self._tokenizer = tokenizer
        self._schemas = schemas
        self._owner = ""
        self._is_mimo = False

    def notice(self, text: str) -> None:
        """Text that comes before a schema."""
        if found := _TOOL_NAME.search(text[:1000]):
            self._owner, self._is_mimo = f'tool "{found[1]}"', self._is_mimo or _MIMO_CALL in text
        if self._owner and (found := _ARGUMENT_NAME.search(text[:1000])):
            self._owner = f'{self._owner.partition(", ")[0]}, argument "{found[1]}"'

    @contextmanager
    def inside_tag(self, begin: str) -> Iterator[None]:
        outer = self._owner, self._is_mimo
        self.notice(begin)
        yield
        self._owner, self._is_mimo = outer

    def format(self, node: Field, default_style: str, forbidden: Callable[[list[str]], Term]) -> Framed:
        """`forbidden` gives the texts that would end raw text here, together with some others."""
        if (name := node.get("style", default_style)).of(str) not in XGRAMMAR_STYLES:
            raise name.error(f'there is no style "{name.value}"; choose from {", ".join(XGRAMMAR_STYLES)}')
        style = XGRAMMAR_STYLES[name.value]
        if style is QWEN and self._is_mimo:  # xgrammar has one name for both, but MiMo's parser keeps newlines.
            style = MIMO
        notation = Notation(
            style,
            tuple(single_tokens(style.markers, self._tokenizer).items()) if style and self._tokenizer else (),
            tuple(item.text(may_be_empty=False) for item in node.get("excludes", []).items()),
            any_order=node.get("any_order", False).of(bool) or style is GEMMA,
            for_server=style is not None,
        )
        whitespace = node.get("max_whitespace_cnt", self._spec.max_whitespace).count()
        # SGLang writes null for a tool that has no parameters.
        field = node.get("json_schema", True) if "json_schema" in node.value else node.get("json_schema")
        if style and DeclaredTypes.of(field.value).kinds() == {"string"}:
            return self._raw_string(field, either(forbidden(list(notation.excludes)), lacking(self._schemas.alphabet)))
        return self.value(field, notation, whitespace)

    def _raw_string(self, field: Field, forbidden: Term) -> Framed:
        """In a style, a schema of strings stands for one argument's value, with no quotes and no escapes."""
        with field.blamed():
            schema = self._schema(field.value, None)
        shapes = self._schemas.read(schema, owner=self._owner, at=field.at).node.shapes
        texts = [text for shape in shapes if isinstance(shape, String) and (text := without(shape, forbidden))]
        if not texts:
            raise blamed(GrammarError(NOTHING_TO_WRITE), self._owner, field.at)
        options = OneOf([(counted(text),) for text in texts])
        return Framed((options,), frozenset())

    def value(self, field: Field, notation: Notation | None = None, whitespace: int | None = None) -> Framed:
        notation = notation or Notation()
        try:
            schema = self._schema(field.value, whitespace)
        except GrammarError as error:
            if self._spec.strict or not self._owner:
                raise blamed(error, self._owner, field.at) from None
            self._schemas.loosened(error, self._owner, field.at)
            schema = self._schema({"type": "object"}, whitespace)
        part = shared_schema(self._schemas, schema, notation, owner=self._owner, at=field.at)
        return Framed((part,), frozenset(token for _, token in notation.tokens))

    def in_a_grammar(self, schema: object) -> Json:
        return self._schemas.read(self._schema(schema, None))

    def _schema(self, source: object, whitespace: int | None) -> JsonSchema:
        spec = self._spec
        whitespace = spec.max_whitespace if whitespace is None else whitespace
        schema = JsonSchema(
            source, key_order=spec.key_order, strict=spec.strict, closed=spec.closed, max_whitespace=whitespace
        )
        return schema._with(blanks=spec.blanks)
