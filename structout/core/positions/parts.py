"""The frames of `syntax.parts` that only choose between other frames: alternatives, and a trie of keys."""

from collections.abc import Iterable
from typing import final

from mypy_extensions import i64

from structout.core.positions.closings import UNBOUNDED, joined, shorter
from structout.core.positions.encoding import TOKEN, token_text
from structout.core.positions.position import END, NAMES_TOKENS, Frame, Position, Stack, either, mix, new_serial, union
from structout.core.positions.trie import Trie, trie_of
from structout.meter import spend
from structout.syntax.parts import OneOf, Parts, Switch


class FrameMaker:
    """Parts hold each other, and so do their frames. This is the half of `PartFrames` that the frames see."""

    def __init__(self, names_tokens: bool) -> None:
        self.flags: i64 = NAMES_TOKENS if names_tokens else 0

    def frames(self, parts: Parts) -> list[Frame]:
        raise NotImplementedError


def pushed(frames: list[Frame], below: Position) -> Position:
    for frame in reversed(frames):
        below = Stack(frame, below)
    return below


def starts(frames: list[Frame], below: Position) -> list[Stack]:
    """The stacks whose top the first symbol of some frames in a row may belong to."""
    found: list[Stack] = []
    position = pushed(frames, below)
    while isinstance(position, Stack) and position is not below:
        found.append(position)
        position = position.below if position.top.nullable else below
    return found


def closing_of(frames: list[Frame]) -> bytes | None:
    return joined([frame.closing() for frame in frames])


def length_of(frames: list[Frame]) -> i64:
    total: i64 = 0
    for frame in frames:
        total = min(total + frame.length(), UNBOUNDED)
    return total


class Delegating(Frame):
    """A frame that hands each symbol to its `delegates`."""

    def __init__(self, hash: i64, nullable: bool, flags: i64) -> None:
        super().__init__(hash, nullable, flags)
        self.has_delegates = True

    def step(self, symbol: i64, below: Position) -> Position | None:
        return union([stack.top.step(symbol, stack.below) for stack in self.delegates(below)])

    def own_bytes(self) -> bytes:
        return b""

    def next_bytes(self) -> bytes:
        return bytes(sorted(set(b"".join([stack.top.next_bytes() for stack in self.delegates(END)]))))

    def next_tokens(self) -> list[int]:
        if not self.flags & NAMES_TOKENS:
            return []
        return sorted({token for stack in self.delegates(END) for token in stack.top.next_tokens()})

    def choices(self) -> Iterable[bytes]:
        for stack in self.delegates(END):
            yield from stack.top.choices()


@final
class InOneOf(Delegating):
    def __init__(self, maker: FrameMaker, part: OneOf, nullable: bool) -> None:
        super().__init__(new_serial(), nullable, maker.flags)
        self._maker = maker
        self._part = part

    def delegates(self, below: Position) -> list[Stack]:
        spend(len(self._part.options) // 4)
        return [stack for option in self._part.options for stack in starts(self._maker.frames(option), below)]

    def find_closing(self) -> bytes | None:
        best: bytes | None = None
        for option in self._part.options[: self._part.shallow]:
            best = shorter(best, closing_of(self._maker.frames(option)))
        return best


class Keyed(Delegating):
    """A frame that goes on with one of the keys of a trie."""

    def allows(self, node: Trie) -> bool:
        """Whether a key under the node may come."""
        return True

    def cost(self, index: int) -> i64:
        """By how much a key and its sequel lengthen the closing; `UNBOUNDED` + 1 if the key may not come."""
        raise NotImplementedError

    def after_key(self, index: int, below: Position) -> Position | None:
        raise NotImplementedError


@final
class InKey(Frame):
    """Inside one of the keys of `owner` that go on past `node`."""

    def __init__(self, owner: Keyed, node: Trie) -> None:
        super().__init__(mix(mix(owner.hash, node.low), node.depth), False, owner.flags)
        self.owner = owner
        self.node = node

    def equals(self, other: Frame) -> bool:
        if not isinstance(other, InKey) or not self.node.equals(other.node):
            return False
        return self.owner is other.owner or self.owner.equals(other.owner)

    def step(self, symbol: i64, below: Position) -> Position | None:
        node, owner = self.node.child(symbol), self.owner
        if node is None or not (self.node.count == 1 or owner.allows(node)):
            return None
        if not node.is_end:
            return Stack(InKey(owner, node), below)
        goes_on = any(owner.allows(child) for child in node.children().values())
        return either(owner.after_key(node.low, below), Stack(InKey(owner, node), below) if goes_on else None)

    def next_bytes(self) -> bytes:
        return bytes([symbol for symbol in self.node.children() if symbol < TOKEN])

    def next_tokens(self) -> list[int]:
        return [symbol - TOKEN for symbol in self.node.children() if symbol >= TOKEN]

    def choices(self) -> Iterable[bytes]:
        return [text_of(chr(symbol)) for symbol in self.node.children()]

    def find_closing(self) -> bytes | None:
        node, owner = self.node, self.owner
        best: i64 = node.low
        least: i64 = UNBOUNDED + 1
        spend(node.count // 32)
        for index in range(node.low + (1 if node.is_end else 0), node.high):
            cost = owner.cost(index)
            if cost < least:
                best, least = index, cost
        after = owner.after_key(best, END)
        return None if after is None else joined([text_of(node.texts[best][node.depth :]), after.closing()])


def text_of(key: str) -> bytes:
    """Each character of a key is a symbol: a byte, or a token that the grammar names."""
    if key.isascii():
        return key.encode()
    return b"".join([bytes([ord(char)]) if ord(char) < TOKEN else token_text(ord(char) - TOKEN) for char in key])


@final
class BeforeKey(Keyed):
    """The frame of a `Switch`. A sequel gets its frames only once its key has been read, or a budget asks."""

    def __init__(self, maker: FrameMaker, part: Switch) -> None:
        super().__init__(new_serial(), False, maker.flags)
        self._maker = maker
        self._part = part
        self._trie = trie_of(part.keys)
        self._costs = [-1] * len(part.keys)

    def delegates(self, below: Position) -> list[Stack]:
        return [Stack(InKey(self, self._trie), below)]

    def cost(self, index: int) -> i64:
        if self._costs[index] < 0:
            sequel = length_of(self._maker.frames(self._part.sequels[index]))
            self._costs[index] = min(len(self._part.keys[index]) + sequel, UNBOUNDED)
        return self._costs[index]

    def after_key(self, index: int, below: Position) -> Position | None:
        return pushed(self._maker.frames(self._part.sequels[index]), below)

    def find_closing(self) -> bytes | None:
        return InKey(self, self._trie).closing()
