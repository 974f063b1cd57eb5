"""The texts of a spec, and how far a given text stays among them."""

import re
from collections.abc import Iterator

from structout.core.positions.position import Position
from structout.core.positions.recognizer import Recognizer
from structout.inspection.glossary import Glossary
from structout.inspection.places import Place
from structout.intake.read import read
from structout.intake.stand_ins import Spec
from structout.lazy import lazy
from structout.limits import Limits
from structout.memos import Memos
from structout.meter import Meter
from structout.pattern.terms import ANY_CHAR, Term, repeat, words
from structout.specs import JsonSchema, StructuralTag
from structout.syntax.context_free import typical
from structout.syntax.expr import Expr, Special, Tokens
from structout.syntax.schemas import SchemaReader
from structout.tokenizer import Tokenizer, byte_tokenizer
from structout.tools.spec import Tools
from structout.tools.tags.read import read_tag

_SURROGATE = re.compile("[\ud800-\udfff]")
_MANY_TOKENS = 4096
_PIECE = 64
"""The characters that are read within one allowance of work: about as many as a long token has."""


class Language:
    """What a grammar's outputs decode to. `root` is the spec as it was read for `tokenizer`."""

    def __init__(self, spec: Spec, root: Expr, tokenizer: Tokenizer, limits: Limits, memos: Memos) -> None:
        self.spec = spec
        self.limits = limits
        self._tokenizer = tokenizer
        self._memos = memos
        with self.meter():
            self._exact_root = _without_tokens(spec, tokenizer) if isinstance(spec, Tools | StructuralTag) else root
            self.start = Recognizer(self._exact_root, self.written).start

    def meter(self) -> Meter:
        return Meter(self.limits, memos=self._memos)

    @lazy
    def root(self) -> Expr:
        """Context-free. For arguments that are not JSON it has the usual texts, and a few that are not allowed."""
        with self.meter():
            return typical(self._exact_root)

    def written(self, reference: Special | Tokens) -> Term:
        """The texts that stand for a token. A wide range, such as all tokens but one, stands for any text."""
        ranges = [[reference.token]] if isinstance(reference, Special) else reference.ranges
        if sum(map(len, ranges)) > _MANY_TOKENS:
            return repeat(ANY_CHAR, 1)
        return words(self._tokenizer.token_bytes(token).decode(errors="replace") for ids in ranges for token in ids)

    @lazy
    def glossary(self) -> Glossary:
        return Glossary(self.spec)

    def as_text(self, answer: object) -> tuple["Language", str]:
        """A text as it is, or a value as JSON, with the language that judges it."""
        if isinstance(answer, str):
            return self, answer
        if isinstance(answer, bytes | bytearray) or not isinstance(self.spec, JsonSchema):
            raise TypeError(f"text must be a str, not {type(answer).__name__}")
        from structout.inspection.instances import json_text

        return self._unordered, json_text(answer)

    @lazy
    def _unordered(self) -> "Language":
        """The same schema with keys in any order, since dicts that differ only in their order are equal."""
        assert isinstance(self.spec, JsonSchema)
        spec = self.spec._with(key_order="any")
        with self.meter():
            root = read(spec, byte_tokenizer()).root
        return Language(spec, root, self._tokenizer, self.limits, self._memos)

    def matches(self, answer: object) -> bool:
        language, text = self.as_text(answer)
        offset, place = language.reach(text)
        return offset == len(text) and place.can_end

    def mended(self, text: str) -> str:
        """A text of `root`, finished in the shortest way from where it is no longer allowed."""
        if self.root is self._exact_root:
            return text
        offset, place = self.reach(text)
        with self.meter():
            return text[:offset] + (place.position.closing() or b"").decode()

    def reach(self, text: str) -> tuple[int, Place]:
        """The length of the longest start of `text` that can still be finished, and the place after it."""
        if surrogate := _SURROGATE.search(text):
            text = text[: surrogate.start()]
        offset, position = 0, self.start
        for piece in (text[at : at + _PIECE] for at in range(0, len(text), _PIECE)):
            if (after := self._feed(position, piece)) is None:
                trail = [position, *self.trail(piece, position)]
                return offset + len(trail) - 1, Place(trail[-1])
            offset, position = offset + len(piece), after
        return offset, Place(position)

    def trail(self, text: str, position: Position) -> Iterator[Position]:
        """The position after each character, for as long as there is one."""
        for char in text:
            if (after := self._feed(position, char)) is None:
                return
            yield (position := after)

    def _feed(self, position: Position, piece: str) -> Position | None:
        with self.meter():
            return position.feed(piece.encode())


def _without_tokens(spec: Spec, tokenizer: Tokenizer) -> Expr:
    """The spec with each marker written by its name."""
    if isinstance(spec, StructuralTag):
        return read_tag(spec, tokenizer, SchemaReader(), as_text=True)
    return read(spec, byte_tokenizer()).root
