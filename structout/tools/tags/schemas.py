"""The schemas inside a structural tag. A server's tag does not say whose they are, so the text before them must."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from structout.errors import GrammarError
from structout.specs import JsonSchema, StructuralTag
from structout.specs.spacing import SpacedJsonSchema, SpacedStructuralTag
from structout.syntax.expr import Framed, Json
from structout.syntax.schemas import SchemaReader
from structout.tokenizer import Tokenizer
from structout.tools.formats.styles import GEMMA, MIMO, QWEN, XGRAMMAR_STYLES
from structout.tools.grammar.markers import single_tokens
from structout.tools.grammar.schemas import Notation, shared_schema
from structout.tools.tags.fields import Field

_TOOL_NAME = re.compile(
    r'(?:"name": ?"|\b(?:name|tool)="|<function=|functions\.|'
    r">call:|(?:<tool_call[^>]*|begin｜|sep｜|\[TOOL_CALLS)[>\]])"
    r"(?!function<)([\w.-]+)"
)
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

    @contextmanager
    def inside_tag(self, begin: str) -> Iterator[None]:
        outer = self._owner, self._is_mimo
        self.notice(begin)
        yield
        self._owner, self._is_mimo = outer

    def format(self, node: Field, default_style: str) -> Framed:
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
        return self.value(node.get("json_schema", *[True] * ("json_schema" in node.value)), notation, whitespace)

    def value(self, field: Field, notation: Notation | None = None, whitespace: int | None = None) -> Framed:
        notation = notation or Notation()
        try:
            schema = self._schema(field.value, whitespace)
        except GrammarError as error:
            if self._spec.strict or not self._owner:
                reason = (self._owner and f"{self._owner}: ") + error.reason
                raise GrammarError(reason, field.at + (error.pointer or "")) from None
            self._schemas.loosened(error, self._owner, field.at)
            schema = self._schema({"type": "object"}, whitespace)
        part = shared_schema(self._schemas, schema, notation, owner=self._owner, at=field.at)
        return Framed((part,), frozenset(token for _, token in notation.tokens))

    def in_a_grammar(self, schema: object) -> Json:
        return self._schemas.read(self._schema(schema, None))

    def _schema(self, source: object, whitespace: int | None) -> JsonSchema:
        spec = self._spec
        whitespace = spec.max_whitespace if whitespace is None else whitespace
        options: dict[str, Any] = {"strict": spec.strict, "closed": spec.closed, "max_whitespace": whitespace}
        if isinstance(spec, SpacedStructuralTag):
            return SpacedJsonSchema(source, blanks=spec.blanks, **options)
        return JsonSchema(source, **options)
