"""Sets of tokens, and masks as rows of bits: token `t` is bit `t % 32` of word `t // 32`."""

from itertools import count
from typing import Final, TypeAlias, final

import numpy as np
from librt.vecs import extend, vec
from mypy_extensions import i64, mypyc_attr, u8
from numpy.typing import NDArray

Row: TypeAlias = NDArray[np.int32]

FEW_TOKENS: Final = 1024
_ids: Final = count(1 << 32)


@final
class RowBuilder:
    """A row that can be changed a bit at a time, or a whole set at a time."""

    def __init__(self, words: i64) -> None:
        self._octets = bytearray(4 * words)
        self.row: Row = np.frombuffer(self._octets, np.int32)

    def has(self, token: i64) -> bool:
        octet: i64 = self._octets[token >> 3]
        return octet >> (token & 7) & 1 != 0

    def add(self, token: i64) -> None:
        octet: i64 = self._octets[token >> 3]
        self._octets[token >> 3] = int(octet | 1 << (token & 7))

    def discard(self, token: i64) -> None:
        octet: i64 = self._octets[token >> 3]
        self._octets[token >> 3] = int(octet & ~(1 << (token & 7)))

    def flip(self, token: i64) -> None:
        octet: i64 = self._octets[token >> 3]
        self._octets[token >> 3] = int(octet ^ 1 << (token & 7))

    def add_all(self, tokens: "TokenSet") -> None:
        if tokens.row is not None:
            self.row |= tokens.row
        for token in tokens.few:
            self.add(token)

    def discard_all(self, tokens: "TokenSet") -> None:
        if tokens.row is not None:
            self.row &= ~tokens.row
        for token in tokens.few:
            if self.has(token):  # Few are, and reading is quicker than writing.
                self.discard(token)


@mypyc_attr(acyclic=True)
class TokenSet:
    """Either a `few` tokens or a `row` of many. Sets with one `id` are equal, so ids can name a mask."""

    def __init__(self, id: i64, few: vec[i64], row: Row | None = None) -> None:
        self.id = id
        self.few = few
        self.row = row

    def members(self) -> vec[i64]:
        return self.few if self.row is None else vec[i64](tokens_in(self.row))

    def nbytes(self) -> i64:
        return 120 + 8 * len(self.few) + (0 if self.row is None else int(self.row.nbytes))


def new_id() -> i64:
    """Smaller ids are kept for the nodes of the vocabulary's trie, and negative ones for single tokens and ranges."""
    return next(_ids)


def set_of(tokens: vec[i64], words: i64) -> TokenSet:
    if len(tokens) <= FEW_TOKENS:
        return TokenSet(new_id(), tokens)
    octets = vec[u8](bytes(4 * words))
    for token in tokens:
        octets[token >> 3] |= u8(1 << (token & 7))
    return set_of_row(row_of_bits(octets))


def set_of_row(row: Row) -> TokenSet:
    return TokenSet(new_id(), vec[i64](), row)


def union_of(sets: list[TokenSet], words: i64) -> TokenSet:
    """For sets that have no token in common."""
    if all(tokens.row is None for tokens in sets):
        few = vec[i64]()
        for tokens in sets:
            few = extend(few, tokens.few)
        return set_of(few, words)
    builder = RowBuilder(words)
    for tokens in sets:
        builder.add_all(tokens)
    return set_of_row(builder.row)


def row_of_bits(octets: vec[u8]) -> Row:
    return np.frombuffer(bytes(memoryview(octets)), np.int32)


def set_of_one(token: i64) -> TokenSet:
    return TokenSet(-1 - token, vec[i64]([token]))


def set_of_range(first: i64, stop: i64, words: i64) -> TokenSet:
    if stop == first + 1:
        return set_of_one(first)
    bits = (1 << int(stop)) - (1 << int(first))
    return TokenSet(-(stop << 31 | first), vec[i64](), np.frombuffer(bits.to_bytes(4 * words, "little"), np.int32))


def tokens_in(row: Row) -> NDArray[np.intp]:
    """The ids that a row allows, ascending."""
    return np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little"))


def allows(row: Row, token: i64) -> bool:
    word: i64 = row.item(token >> 5)
    return word >> (token & 31) & 1 != 0
