"""A tokenizer's tokens, in the forms that matching needs. What few requests need is built when one does."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from structout.backends.protocol import Row
from structout.errors import TokenizerError
from structout.lazy import lazy
from structout.position import special_bytes
from structout.position.sight import Sight, sight_of
from structout.tokenizer import Tokenizer

Flags: TypeAlias = NDArray[np.bool_]
"""One flag for each token."""

_NOT_PLAIN = re.compile('["\\\\\x00-\x1f\udc80-\udcff]')
_SPECIAL = re.compile(rb"\xff\xfe(\d+);")
_BLOCK = 256


class Vocabulary:
    """The tokens of `tokenizer` as a model with `size` logits has them."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.tokenizer = tokenizer
        self.size = size
        self.words = -(-size // 32)
        texts = [*tokenizer.pieces[:size], *[b""] * (size - tokenizer.vocab_size)]
        self.pieces = texts.copy()
        """What a position is fed for each token; nothing for an id that is never allowed."""
        for token in tokenizer.special_tokens:
            if token < size:
                texts[token], self.pieces[token] = b"", special_bytes(token)
        self.texts = texts
        """As `pieces`, with nothing for a special token."""
        self.plain_lengths = bytes(map(_plain_length, texts))
        """The number of characters in a token that a JSON string takes as it is, and 0 for any other."""
        self.stops = frozenset(token for token in tokenizer.stop_tokens if token < size)
        self.reach = max(map(len, self.pieces))
        self._spell_block = lru_cache(4096)(self._fewest_tokens)

    def flags(self, row: Row) -> Flags:
        return np.unpackbits(row.view(np.uint8), count=self.size, bitorder="little").view(np.bool_)

    def row(self, flags: Flags) -> Row:
        row = np.zeros(self.words, np.int32)
        packed = np.packbits(flags, bitorder="little")
        row.view(np.uint8)[: len(packed)] = packed
        return row

    def engine_row(self) -> Row:
        """A row for an engine to fill. Engines know only the tokenizer's size; see `fit`."""
        return np.empty(-(-self.tokenizer.vocab_size // 32), np.int32)

    def fit(self, row: Row) -> Row:
        """A row of any width at this vocabulary's."""
        return row[: self.words] if len(row) >= self.words else np.pad(row, (0, self.words - len(row)))

    def row_of(self, tokens: Iterable[int]) -> Row:
        return switched(np.zeros(self.words, np.int32), tokens, True)

    @lazy
    def usable(self) -> Flags:
        return np.fromiter(map(bool, self.pieces), np.bool_, self.size)

    @lazy
    def ordinary(self) -> Flags:
        return np.fromiter(map(bool, self.texts), np.bool_, self.size)

    @lazy
    def sight(self) -> Sight:
        return sight_of(self.texts)

    @lazy
    def by_piece(self) -> dict[bytes, tuple[int, ...]]:
        tokens: dict[bytes, tuple[int, ...]] = {}
        for token, piece in enumerate(self.pieces):
            tokens[piece] = (*tokens[piece], token) if piece in tokens else (token,)
        tokens.pop(b"", None)
        return tokens

    def prefixes_of(self, data: bytes) -> Iterator[int]:
        """The tokens that `data` starts with."""
        for length in range(1, min(len(data), self._longest.get(data[:2], 1)) + 1):
            yield from self.by_piece.get(data[:length], ())

    def starting_with(self, data: bytes) -> Iterator[int]:
        later = map(self._sorted.__getitem__, range(bisect_left(self._sorted, data), len(self._sorted)))
        for piece in takewhile(lambda piece: piece.startswith(data), later):
            yield from self.by_piece[piece]

    @lazy
    def _sorted(self) -> list[bytes]:
        return sorted(self.by_piece)

    @lazy
    def _longest(self) -> dict[bytes, int]:
        """The length of the longest token with these first two bytes."""
        longest: dict[bytes, int] = defaultdict(int)
        for piece in self.by_piece:
            longest[piece[:2]] = max(longest[piece[:2]], len(piece))
        return dict(longest)

    def spell(self, data: bytes, avoid: frozenset[int] = frozenset()) -> tuple[int, ...] | None:
        """Few tokens whose pieces join to `data`; None if there are none."""
        tokens: list[int] = []
        # Blocks are cut from the end, where the closings of neighbouring positions agree.
        cuts = [*range(len(data), 0, -_BLOCK), 0] if b"\xff" not in data else [len(data), 0]
        for end, start in zip(cuts[-2::-1], cuts[::-1], strict=False):
            if (block := self._spell_block(data[start:end], avoid)) is None:
                return None
            tokens += block
        return tuple(tokens)

    def _fewest_tokens(self, data: bytes, avoid: Collection[int]) -> tuple[int, ...] | None:
        rests: list[tuple[int, ...] | None] = [*[None] * len(data), ()]
        for start in reversed(range(len(data))):
            for token in self.prefixes_of(data[start : start + self.reach]):
                rest, best = rests[start + len(self.pieces[token])], rests[start]
                if rest is not None and token not in avoid and (best is None or len(rest) < len(best)):
                    rests[start] = (token, *rest)
        return rests[0]

    def cut(self, data: bytes) -> list[int]:
        """`data` as the model's own tokenizer would cut it, where it can; a part that cannot be spelled ends it."""
        tokens: list[int] = []
        for index, part in enumerate(_SPECIAL.split(data)):
            try:
                tokens += [int(part)] if index % 2 else self.tokenizer.encode_fragment(part.decode())
            except (UnicodeDecodeError, TokenizerError):
                if (spelled := self.spell(part)) is None:
                    break
                tokens += spelled
        return tokens


@lru_cache(4)
def vocabulary_of(tokenizer: Tokenizer, size: int) -> Vocabulary:
    return Vocabulary(tokenizer, size)


def _plain_length(piece: bytes) -> int:
    text = piece.decode(errors="surrogateescape")
    return 0 if len(text) > 255 or _NOT_PLAIN.search(text) else len(text)


def allows(row: Row, token: int) -> bool:
    return bool(row.item(token >> 5) >> (token & 31) & 1)


def switched(row: Row, tokens: Iterable[int], on: bool) -> Row:
    """`row`, in which the bits of `tokens` are changed in place."""
    octets = row.data.cast("B")
    for token in tokens:
        bit = 1 << (token & 7)
        octets[token >> 3] = octets[token >> 3] | bit if on else octets[token >> 3] & ~bit
    return row
