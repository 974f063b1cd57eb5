"""The place after a text, as a position has it or, in a recursive grammar, an engine."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from structout.backends.protocol import Cursor
from structout.backends.vocabulary import row_words
from structout.pattern.automaton import edges, is_live
from structout.pattern.charset import CharSet
from structout.position import Position
from structout.position.arrays import Distinct
from structout.position.leaves import Text
from structout.position.spelling import pending_chars, read_utf8
from structout.position.stack import Frame
from structout.position.values import Value
from structout.schema.form import Node
from structout.tokenizer import byte_tokenizer

_ENGINE_BYTES = 256
_FEW_BYTES = 8


class Followed(NamedTuple):
    position: Position

    @property
    def can_end(self) -> bool:
        return self.position.can_end

    def after(self, text: str) -> "Followed | None":
        position = self.position.feed(text.encode(errors="surrogatepass"))
        return None if position is None else Followed(position)

    def frames(self) -> Iterator[Frame]:
        """The frames that the next character may belong to, with those inside unique items."""
        positions = [self.position]
        for position in positions:
            for front in position.fronts():
                yield (top := front.top)
                if isinstance(top, Distinct):
                    positions.append(top.item)
                    if top.item.can_end:
                        yield top.after

    def next_chars(self) -> CharSet:
        """Those that are no part of a JSON value."""
        terms = (frame.term for frame in self.frames() if isinstance(frame, Text))
        return CharSet.union(members for term in terms for members, rest in edges(term) if is_live(rest))

    def next_values(self) -> list[Node]:
        return [frame.node for frame in self.frames() if isinstance(frame, Value)]


class Parsed(NamedTuple):
    """The cursor's tokens are bytes."""

    cursor: Cursor

    @staticmethod
    def reach(cursor: Cursor, text: str) -> "tuple[int, Parsed]":
        data, taken = text.encode(), 0
        for at in range(0, len(data), _ENGINE_BYTES):
            if taken == at:
                taken += cursor.advance(list(data[at : at + _ENGINE_BYTES]))
        whole, stray = read_utf8(data[:taken])
        if stray:
            cursor.retreat(len(stray))
        return len(whole), Parsed(cursor)

    @property
    def can_end(self) -> bool:
        return self.cursor.can_end()

    def after(self, text: str) -> "Parsed | None":
        offset, place = Parsed.reach(self.cursor.fork(), text)
        return place if offset == len(text) else None

    def next_chars(self) -> CharSet:
        """Outside ASCII, a set of many characters is rounded up."""
        return CharSet.union(self._chars(b""))

    def _chars(self, pending: bytes) -> Iterator[CharSet]:
        row = np.empty(row_words(byte_tokenizer()), np.int32)
        self.cursor.fill(row)
        allowed = np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little")).tolist()
        few = sum(byte >= 0x80 for byte in allowed) <= _FEW_BYTES
        for byte in allowed:
            char, stray = read_utf8(pending + bytes([byte]))
            if stray and few:
                self.cursor.advance([byte])
                yield from self._chars(stray)
                self.cursor.retreat(1)
            else:
                yield pending_chars(stray) if stray else CharSet.of(char)

    def next_values(self) -> list[Node]:
        return []


Place: TypeAlias = Followed | Parsed
