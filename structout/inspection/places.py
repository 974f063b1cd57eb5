"""What may come next at a position, in the terms that an explanation needs."""

from collections.abc import Iterator
from typing import NamedTuple

from structout.core.positions.encoding import UTF8
from structout.core.positions.fresh import Fresh
from structout.core.positions.lexemes import Literals, Text
from structout.core.positions.parts import Delegating, InKey
from structout.core.positions.position import END, Frame, Position, Stack
from structout.core.positions.unique_items import UniqueItem
from structout.core.positions.values import Value
from structout.pattern.automaton import edges
from structout.pattern.charset import CharSet
from structout.pattern.search import is_live
from structout.schema.form import Node


class Place(NamedTuple):
    position: Position

    @property
    def can_end(self) -> bool:
        return self.position.can_end

    def after(self, text: str) -> "Place | None":
        position = self.position.feed(text.encode(errors="surrogatepass"))
        return None if position is None else Place(position)

    def frames(self) -> Iterator[Frame]:
        """The frames that the next character may belong to, with those inside unique items."""
        positions = [self.position]
        for position in positions:
            for front in position.fronts():
                yield (top := front.top)
                if isinstance(top, Delegating):
                    positions += [Stack(stack.top, END) for stack in top.delegates(END)]
                if isinstance(top, UniqueItem):
                    positions.append(top.item)
                    if top.item.can_end:
                        yield top.after

    def next_chars(self) -> CharSet:
        """Those that are no part of a JSON string, array or object."""
        sets = []
        for frame in self.frames():
            if isinstance(frame, Text) and frame.encoding == UTF8:
                sets += [members for members, rest in edges(frame.term) if is_live(rest)]
            elif isinstance(frame, Literals) and frame.encoding == UTF8:
                sets.append(CharSet.of("".join(map(chr, frame.node.children()))))
            elif isinstance(frame, InKey | Fresh):
                starts = [bytes([byte]) for byte in frame.next_bytes() if byte < 0x80]
                sets.append(CharSet.of("".join(text.decode() for text in starts if frame.step(text[0], END))))
        return CharSet.union(sets)

    def next_values(self) -> list[Node]:
        return [frame.node for frame in self.frames() if isinstance(frame, Value)]
