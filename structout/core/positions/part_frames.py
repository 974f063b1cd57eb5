"""From parts to their frames."""

from typing import final

from structout.core.positions.containers import opened_items, opened_members
from structout.core.positions.encoding import UTF8, WHITESPACE
from structout.core.positions.lexemes import Text, as_count, plain_text
from structout.core.positions.parts import BeforeKey, FrameMaker, InOneOf
from structout.core.positions.position import Frame
from structout.core.positions.tokens import named_token
from structout.core.positions.values import JsonLayout
from structout.pattern.terms import Term
from structout.syntax.expr import Json, Special
from structout.syntax.parts import Counted, Items, Members, OneOf, Part, Parts, Shared, Spaced, Switch


@final
class PartFrames(FrameMaker):
    """Each frame is made when it is first needed. Those of a `Shared` part have a maker of their own, kept with it."""

    def __init__(self, names_tokens: bool, is_common: bool = False) -> None:
        super().__init__(names_tokens)
        self._frames: dict[Part, Frame] = {}
        self._layouts: dict[tuple[int, bytes], JsonLayout] = {}
        self._is_common = is_common

    def __del__(self) -> None:
        for layout in self._layouts.values():
            layout.cut()

    def frames(self, parts: Parts) -> list[Frame]:
        found: list[Frame] = []
        for part in parts:
            if isinstance(part, Shared):
                if part.frames is None:
                    part.frames = PartFrames(part.names_tokens, True)
                maker: PartFrames = part.frames
                found += maker.frames(part.parts)
            else:
                found.append(self._frames.get(part) or self._frames.setdefault(part, self._new_frame(part)))
        return found

    def frame(self, parts: Parts) -> Frame:
        return self.frames((OneOf([parts]),))[0]

    def _new_frame(self, part: Part) -> Frame:
        if isinstance(part, Term):
            return plain_text(part)
        if isinstance(part, Special):
            return named_token(part.token)
        if isinstance(part, Counted):
            return Text(part.term, UTF8, as_count(part.low), as_count(part.high))
        if isinstance(part, Json):
            return self._value(part, WHITESPACE)
        if isinstance(part, Spaced):
            return self._value(part.value, part.blanks.encode())
        if isinstance(part, OneOf):
            return InOneOf(self, part, any(self._is_nullable(option) for option in part.options))
        if isinstance(part, Switch):
            return BeforeKey(self, part)
        if isinstance(part, Members):
            return opened_members(self, part)
        assert isinstance(part, Items)
        return opened_items(self, part)

    def _is_nullable(self, parts: Parts) -> bool:
        """It stops at the first part that is not, and so before any cycle."""
        return all(all(frame.nullable for frame in self.frames((part,))) for part in parts)

    def _value(self, value: Json, blanks: bytes) -> Frame:
        key = (value.max_whitespace, blanks)
        if key not in self._layouts:
            self._layouts[key] = JsonLayout(value.max_whitespace, blanks, self._is_common)
        return self._layouts[key].value(value.node)
