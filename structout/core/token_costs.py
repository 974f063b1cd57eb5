"""How many tokens it takes to finish. Every figure is that of a real sequence of tokens, so a budget is a proof."""

from typing import Final, final

from mypy_extensions import i64

from structout.core.masks.vocabulary import Vocabulary
from structout.core.positions.position import UNBOUNDED, Position
from structout.meter import spend

_BLOCK: Final = 256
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
        self._long: dict[int, tuple[Position, int]] = {}

    def forget(self) -> None:
        self._pieces, self._long, self.nbytes = {}, {}, 0

    def at_most(self, position: Position, enough: i64) -> i64:
        """The tokens in which the position can be finished. It looks no closer than it takes to get under `enough`."""
        if self.bytes_are_tokens and position.bound() <= enough:
            return position.bound()
        known = self._long.get(position.hash)
        if known is not None and known[0].equals(position):
            return known[1]
        closing = position.closing()
        cost = self.of_text(closing)
        if closing is None or len(closing) > 4 * _BLOCK:
            self._long[position.hash] = (position, cost)
            self.nbytes += 4 * _ENTRY_BYTES
        return cost

    def of_text(self, text: bytes | None) -> i64:
        """Neighbouring positions have closings that differ in a key or two, so the text is counted piece by piece."""
        if text is None:
            return UNBOUNDED
        spend(1 + len(text) // 64)
        total: i64 = 0
        start, names_tokens = 0, 0xFF in text
        while start < len(text):
            # Hardly any token runs from the quote that opens a key into its name.
            stop = text.find(b',"', start) + 2
            while stop > 1 and stop < len(text) and not _starts_a_word(text[stop]):
                stop = text.find(b',"', stop) + 2
            if stop < 2:
                stop = len(text)
            while start < stop:
                end = stop if names_tokens else start + (stop - start - 1) % _BLOCK + 1
                total, start = total + self._of_piece(text[start:end]), end
                if total >= UNBOUNDED:
                    return UNBOUNDED
        return total

    def _of_piece(self, piece: bytes) -> i64:
        cost = self._pieces.get(piece)
        if cost is None:
            tokens = self.spell(piece)
            cost = self._pieces[piece] = UNBOUNDED if tokens is None else len(tokens)
            self.nbytes += _ENTRY_BYTES + len(piece)
        return cost

    def spell(self, text: bytes | None) -> list[int] | None:
        """The fewest tokens for a text, which are no more than `of_text` says."""
        return None if text is None else self._vocabulary.spell(text, self._stops)


def _starts_a_word(byte: i64) -> bool:
    return ord("a") <= byte | 0x20 <= ord("z")
