"""How many tokens it takes to finish. Every figure is that of a real sequence of tokens, so a budget is a proof."""

from itertools import pairwise
from typing import Final, final

from mypy_extensions import i64

from structout.core.masks.vocabulary import Vocabulary
from structout.core.positions.closings import UNBOUNDED
from structout.core.positions.position import Position
from structout.meter import spend

_BLOCK: Final = 512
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
        self._known: dict[bytes, int] = {}
        self._tails: list[tuple[bytes, list[int]]] = []
        """The ends of the latest long texts, each with the cost of its last blocks, by their number."""

    def forget(self) -> None:
        self._known, self._tails, self.nbytes = {}, [], 0

    def at_most(self, position: Position, enough: i64) -> i64:
        """The tokens in which the position can be finished. It looks no closer than it takes to get under `enough`."""
        if self.bytes_are_tokens and position.bound() <= enough:
            return position.bound()
        return self.of_text(position.closing())

    def of_text(self, text: bytes | None) -> i64:
        """Neighbouring positions have closings that differ only near their start, so the rest is counted once."""
        if text is None:
            return UNBOUNDED
        if len(text) < 2 * _BLOCK or 0xFF in text:
            return self._of_pieces(text)
        start = _BLOCK + len(text) % _BLOCK
        return min(self._of_pieces(text[:start]) + self._of_tail(text[start:]), UNBOUNDED)

    def _of_tail(self, text: bytes) -> i64:
        """For whole blocks. The 999 items that an array still lacks end just as the 1,000 did before them."""
        for tail, costs in self._tails:
            if tail.endswith(text):
                return costs[len(text) // _BLOCK]
        costs = [0]
        for stop in range(len(text), 0, -_BLOCK):
            costs.append(min(costs[-1] + int(self._of_pieces(text[stop - _BLOCK : stop])), UNBOUNDED))
        self._tails = [(text, costs), *self._tails[: _TAILS - 1]]
        self.nbytes += len(text) if len(self._tails) < _TAILS else 0
        return costs[-1]

    def _of_pieces(self, text: bytes) -> i64:
        """Closings often differ in a key or two, so a text is counted from key to key."""
        first = _end_of_piece(text, 0)
        return min(self._count(text[:first]) + self._count(text[first:]), UNBOUNDED)

    def _count(self, text: bytes) -> i64:
        cost = self._known.get(text)
        if cost is None:
            spend(1 + len(text) // 64)
            cuts = [0]
            while cuts[-1] < len(text):
                cuts.append(_end_of_piece(text, cuts[-1]))
            if len(cuts) > 2:
                cost = min(sum([int(self._count(text[start:stop])) for start, stop in pairwise(cuts)]), UNBOUNDED)
            else:
                tokens = self.spell(text)
                cost = UNBOUNDED if tokens is None else len(tokens)
            if len(text) <= _LONGEST_KEPT:
                self._known[text] = cost
                self.nbytes += _ENTRY_BYTES + len(text)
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
