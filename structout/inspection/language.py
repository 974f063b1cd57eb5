"""The texts of a spec, and how far a given text stays among them."""

import re
from collections.abc import Iterator
from functools import cache

from structout.backends.protocol import BackendName, Program
from structout.backends.routing import compile_program
from structout.errors import GrammarError, LimitError
from structout.inspection.glossary import Glossary
from structout.inspection.places import Followed, Parsed, Place
from structout.lazy import lazy
from structout.limits import Limits, Meter
from structout.pattern.terms import Term, literal
from structout.position import Position, is_followable, start
from structout.specs import Spec, StructuralTag, Tools
from structout.syntax.expr import Alternatives, Expr, Json, Loop, Sequence, Special, alternatives, loop, sequence
from structout.syntax.read import read
from structout.tokenizer import Tokenizer, byte_tokenizer
from structout.tokenizer.core import with_stop_tokens

_SURROGATE = re.compile("[\ud800-\udfff]")
_UP_TO_PUNCTUATION = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^",\[\]{}]++)*+.?', re.DOTALL)
_LONG_PIECE, _SHORT_PIECE = 1024, 4
_KEPT_POSITIONS = 2048


class Language:
    """What a grammar's outputs decode to. `root` is the spec as it was read for `tokenizer`."""

    def __init__(self, spec: Spec, root: Expr, tokenizer: Tokenizer, backend: BackendName, limits: Limits) -> None:
        self.spec = spec
        self.limits = limits
        with Meter(limits):
            self.root = _without_tokens(spec, tokenizer) if isinstance(spec, Tools | StructuralTag) else root
            self._start: Position | Program = (
                start(self.root)
                if is_followable(self.root)
                else compile_program(self.root, byte_tokenizer(), backend)[1]
            )

    @lazy
    def glossary(self) -> Glossary:
        return Glossary(self.spec)

    def matches(self, text: str) -> bool:
        offset, place = self.reach(text)
        return offset == len(text) and place.can_end

    def reach(self, text: str) -> tuple[int, Place]:
        """The length of the longest start of `text` that can still be finished, and the place after it."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        if surrogate := _SURROGATE.search(text):
            text = text[: surrogate.start()]
        if not isinstance(self._start, Position):
            return Parsed.reach(self._start.cursor(), text)
        offset, position = 0, self._start
        for piece in self._pieces(text):
            if (after := self._feed(position, piece)) is None:
                trail = [position, *self.trail(piece, position)]
                return offset + len(trail) - 1, Followed(trail[-1])
            offset, position = offset + len(piece), after
        return offset, Followed(position)

    def trail(self, text: str, position: Position) -> Iterator[Position]:
        """The position after each character, for as long as there is one."""
        for char in text:
            if (after := self._feed(position, char)) is None:
                return
            yield (position := after)

    def _pieces(self, text: str) -> Iterator[str]:
        """Readings multiply within a piece and merge only after it, so it spans few places where they part."""
        runs = (run[0] for run in _UP_TO_PUNCTUATION.finditer(text)) if isinstance(self.root, Json) else [text]
        size = _LONG_PIECE if isinstance(self.root, Json | Term) else _SHORT_PIECE
        return (run[at : at + size] for run in runs for at in range(0, len(run), size))

    def _feed(self, position: Position, piece: str) -> Position | None:
        if len(position.cells.stacks) > _KEPT_POSITIONS:
            position.cells.clear()
        with Meter(self.limits):
            try:
                return position.feed(piece.encode())
            except RecursionError:
                raise LimitError("the text is nested too deeply for its items to be compared", "depth") from None


def _without_tokens(spec: Spec, tokenizer: Tokenizer) -> Expr:
    """The spec with each special token written by its name."""

    @cache
    def named(expr: Expr) -> Expr:
        match expr:
            case Special(token):
                return literal(tokenizer.token_bytes(token).decode(errors="replace"))
            case Sequence(parts):
                return sequence(*map(named, parts))
            case Alternatives(options):
                return alternatives(*map(named, options))
            case Loop(body, low, high):
                return loop(named(body), low, high)
        return expr

    try:
        return read(spec, byte_tokenizer()).root
    except GrammarError:  # It refers to tokens as such, and so means nothing without their vocabulary.
        return named(read(spec, with_stop_tokens(tokenizer, ())).root)
