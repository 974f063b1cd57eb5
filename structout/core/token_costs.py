"""How many tokens it takes to finish. Every figure is that of a real sequence of tokens, so a budget is a proof."""

from typing import Final, final

from mypy_extensions import i64

from structout.core.masks.vocabulary import Vocabulary
from structout.core.positions.position import UNBOUNDED, Position
from structout.meter import spend

_BLOCK: Final = 256
_LONG_BLOCK: Final = 512
_TAILS: Final = 8
_LONGEST_KEPT: Final = 4096
_ENTRY_BYTES: Final = 150


@final
class TokenCosts:
    def __init__(self, vocabulary: Vocabulary, stops: frozenset[int]) -> None:
        self._vocabulary = vocabulary
        self._stops = stops
        self.bytes_are_tokens = vocabulary.spells_common_bytes(stops)
        """Whether the `bound` of a position holds."""
        self.nbytes: i64 = 0
        self._pieces: dict[bytes, int] = {}
        self._rests: dict[bytes, int] = {}
        self._tails: list[tuple[bytes, list[int]]] = []
        """The ends of the latest long texts, each with the cost of its last blocks, by their number."""

    def forget(self) -> None:
        self._pieces, self._rests, self._tails, self.nbytes = {}, {}, [], 0

    def at_most(self, position: Position, enough: i64) -> i64:
        """The tokens in which the position can be finished. It looks no closer than it takes to get under `enough`."""
        if self.bytes_are_tokens and position.bound() <= enough:
            return position.bound()
        return self.of_text(position.closing())

    def of_text(self, text: bytes | None) -> i64:
        """Neighbouring positions have closings that differ only near their start, so the rest is counted once."""
        if text is None:
            return UNBOUNDED
        if len(text) < 2 * _LONG_BLOCK or 0xFF in text:
            return self._of_pieces(text)
        start = _LONG_BLOCK + len(text) % _LONG_BLOCK
        return min(self._of_pieces(text[:start]) + self._of_tail(text[start:]), UNBOUNDED)

    def _of_tail(self, text: bytes) -> i64:
        """For whole blocks. The 999 items that an array still lacks end just as the 1,000 did before them."""
        for tail, costs in self._tails:
            if tail.endswith(text):
                return costs[len(text) // _LONG_BLOCK]
        costs = [0]
        for stop in range(len(text), 0, -_LONG_BLOCK):
            costs.append(min(costs[-1] + int(self._of_pieces(text[stop - _LONG_BLOCK : stop])), UNBOUNDED))
        self._tails = [(text, costs), *self._tails[: _TAILS - 1]]
        self.nbytes += len(text) if len(self._tails) < _TAILS else 0
        return costs[-1]

    def _of_pieces(self, text: bytes) -> i64:
        """Closings often differ in a key or two, so a text is counted from key to key."""
        first = _end_of_piece(text, 0)
        rest = text[first:]
        cost = self._rests.get(rest) if len(rest) <= _LONGEST_KEPT else None
        if cost is None:
            spend(1 + len(rest) // 64)
            total: i64 = 0
            start = first
            while start < len(text) and total < UNBOUNDED:
                stop = _end_of_piece(text, start)
                total, start = total + self._of_piece(text[start:stop]), stop
            cost = total
            if len(rest) <= _LONGEST_KEPT:
                self._rests[rest] = cost
                self.nbytes += _ENTRY_BYTES + len(rest)
        return min(self._of_piece(text[:first]) + cost, UNBOUNDED)

    def _of_piece(self, piece: bytes) -> i64:
        if len(piece) > _BLOCK and 0xFF not in piece:  # Blocks are cut from the end, where closings agree.
            blocks = [piece[max(stop - _BLOCK, 0) : stop] for stop in range(len(piece), 0, -_BLOCK)]
            return min(sum([int(self._of_piece(block)) for block in blocks]), UNBOUNDED)
        cost = self._pieces.get(piece)
        if cost is None:
            tokens = self.spell(piece)
            cost = self._pieces[piece] = UNBOUNDED if tokens is None else len(tokens)
            self.nbytes += _ENTRY_BYTES + len(piece)
        return cost

    def spell(self, text: bytes | None) -> list[int] | None:
        """The fewest tokens for a text, which are no more than `of_text` says."""
        return None if text is None else self._vocabulary.spell(text, self._stops)


def _end_of_piece(text: bytes, start: int) -> int:
    """Hardly any token runs from the quote that opens a key into its name."""
    stop = text.find(b',"', start) + 2
    while 1 < stop < len(text) and not ord("a") <= text[stop] | 0x20 <= ord("z"):
        stop = text.find(b',"', stop) + 2
    return len(text) if stop < 2 else stop
