"""The frame of an undeclared key or a unique item outside JSON: raw text that must differ from some others."""

from collections.abc import Iterable, Iterator
from typing import Final, final

from mypy_extensions import i64

from structout.core.positions.closings import joined
from structout.core.positions.encoding import TOKEN, UTF8, spell
from structout.core.positions.lexemes import Text, as_count, limit_or_none
from structout.core.positions.parts import Delegating, FrameMaker, pushed
from structout.core.positions.position import END, PRIVATE, UNCERTAIN, Frame, Position, Stack, either, mix
from structout.core.positions.seen import NO_BYTES, Seen, Transcript
from structout.core.positions.trie import Trie
from structout.core.positions.watch import Watch, watch_both
from structout.pattern.search import strings
from structout.pattern.terms import literal
from structout.syntax.parts import FreshText, KeyAgain

_UNKNOWN_KEY: Final = "0^" * 32
"""It takes as many tokens as the longest key that must be written again."""


class FreshSource:
    """One way for a container to go on with a fresh text. Tries hold such a text as its bytes, in Latin-1."""

    def __init__(self, maker: FrameMaker, owner: Delegating, part: FreshText, reserved: Trie, seen: Seen) -> None:
        self.maker = maker
        self.owner = owner
        self.part = part
        self.seen = seen
        self.taken = [trie for trie in (reserved, seen.values) if trie.count]
        self._after_unknown: list[Frame] | None = None

    def container_after(self, seen: Seen) -> Frame:
        raise NotImplementedError

    def first_frame(self) -> "Fresh":
        text = self.part.text
        return Fresh(self, Text(text.term, UTF8, as_count(text.low), as_count(text.high)), NO_BYTES, self.taken)

    def is_taken(self, data: bytes) -> bool:
        text = data.decode("latin-1")
        return any(trie.has(text) for trie in self.taken)

    def sequel(self, key: str) -> list[Frame]:
        frames: list[Frame] = []
        for part in self.part.after:
            frames += [Text(literal(key), UTF8)] if isinstance(part, KeyAgain) else self.maker.frames((part,))
        return frames

    def after(self, data: bytes) -> list[Frame]:
        return [*self.sequel(data.decode()), self.container_after(self.seen.plus(data.decode("latin-1")))]

    def after_unknown(self) -> list[Frame]:
        if self._after_unknown is None:
            self._after_unknown = [*self.sequel(_UNKNOWN_KEY), self.container_after(self.seen.plus_unknown())]
        return self._after_unknown

    def unused(self) -> Iterator[bytes]:
        """Short texts first. One that a walk has skipped may be any of them, so the shortest is left for that."""
        texts = self.first_frame().endings()
        if self.seen.has_unknown:
            next(texts, None)
        return texts

    def is_live(self) -> bool:
        return next(self.unused(), None) is not None


@final
class Fresh(Frame):
    """`lexeme` judges the rest, if there can be one. `nodes` are under the taken texts that start with `text`."""

    def __init__(self, source: FreshSource, lexeme: Text | None, text: Transcript, nodes: list[Trie]) -> None:
        # The hash leaves out a text that is of no other use, so that a search takes all such texts for one.
        code = mix(mix(source.owner.hash, source.part.text.term.digest), 0 if lexeme is None else lexeme.hash)
        flags = source.owner.flags if nodes or text is NO_BYTES else source.owner.flags | PRIVATE
        flags |= UNCERTAIN if source.seen.has_unknown else 0
        super().__init__(mix(code, hash(text.data())) if nodes else code, False, flags)
        self.is_watched = True
        self.source = source
        self.lexeme = lexeme
        self._text = text
        self._nodes = nodes

    def equals(self, other: Frame) -> bool:
        if not isinstance(other, Fresh) or self.source.part is not other.source.part:
            return False
        return self._text.equals(other._text) and self.source.owner.equals(other.source.owner)

    def step(self, symbol: i64, below: Position) -> Position | None:
        longer = self._longer(symbol)
        ended: Position | None = None
        if self._may_end() and (symbol >= TOKEN or symbol in self._ends().next_bytes()):
            ended = pushed(self.source.after(self._text.data()), below).step(symbol)
        return either(None if longer is None else Stack(longer, below), ended)

    def _longer(self, symbol: i64) -> "Fresh | None":
        rest = None if self.lexeme is None else self.lexeme.step(symbol, END)
        if rest is None:
            return None
        top = rest.top if isinstance(rest, Stack) else None
        nodes = [child for child in [node.child(symbol) for node in self._nodes] if child is not None]
        longer = Fresh(self.source, top if isinstance(top, Text) else None, self._text.plus(symbol), nodes)
        return longer if not nodes or longer._may_end() or next(longer.endings(), None) is not None else None

    def _may_end(self) -> bool:
        return (self.lexeme is None or self.lexeme.nullable) and not any(node.is_end for node in self._nodes)

    def _ends(self) -> Position:
        return pushed(self.source.after_unknown(), END)

    def endings(self) -> Iterator[bytes]:
        """The ways to finish as a fresh text."""
        lexeme, data = self.lexeme, self._text.data()
        if lexeme is None:
            if self._may_end():
                yield b""
            return
        for rest in strings(lexeme.rest(), lexeme.low, limit_or_none(lexeme.high)):
            ending = spell(rest, UTF8, lexeme.pending)
            if not self._nodes or not self.source.is_taken(data + ending):
                yield ending

    def next_bytes(self) -> bytes:
        inside = b"" if self.lexeme is None else self.lexeme.next_bytes()
        return bytes(sorted({*inside, *self._ends().next_bytes()})) if self._may_end() else inside

    def next_tokens(self) -> list[int]:
        fronts = self._ends().fronts() if self._may_end() else []
        return [token for front in fronts for token in front.top.next_tokens()]

    def choices(self) -> Iterable[bytes]:
        if self._may_end():
            for front in self._ends().fronts():
                yield from front.top.choices()
        if self.lexeme is not None:
            yield from self.lexeme.choices()

    def find_closing(self) -> bytes | None:
        ending = next(self.endings(), None)
        if ending is None:
            return None
        return joined([ending, pushed(self.source.after(self._text.data() + ending), END).closing()])

    def watch(self, for_closings: bool) -> Watch | None:
        ends = self._ends().next_bytes() if self._nodes else b""
        watch: Watch | None = None
        for node in self._nodes:
            watch = watch_both(watch, _TakenWatch(node, ends))
        return watch

    def stand_in(self, below: Position) -> Position | None:
        if self.source.seen.has_unknown or self.lexeme is None:
            return None
        return Stack(self.lexeme, pushed(self.source.after_unknown(), below))


@final
class _TakenWatch(Watch):
    """Follows a text while it starts a taken one, and through a byte of `ends` that would end it as that."""

    def __init__(self, node: Trie | None, ends: bytes) -> None:
        self._node = node
        self._ends = ends

    def step(self, byte: i64) -> Watch | None:
        node = self._node
        if node is None:
            return None
        if node.is_end and byte in self._ends:
            return _TakenWatch(None, self._ends)
        child = node.child(byte)
        return None if child is None else _TakenWatch(child, self._ends)

    def next_bytes(self) -> bytes:
        node = self._node
        return b"" if node is None else bytes({*node.children(), *(self._ends if node.is_end else b"")})

    def goes_on(self) -> bool:
        return self._node is not None
