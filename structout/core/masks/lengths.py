"""The split of a text with a length, cut from that of the same text without one."""

from typing import Final, final

import numpy as np
from librt.vecs import vec
from mypy_extensions import i32, i64, mypyc_attr

from structout.core.masks.rows import Row, TokenSet, set_of, set_of_row, union_of
from structout.core.masks.vocabulary import Vocabulary, filled
from structout.core.positions.encoding import PENDING, read
from structout.core.positions.lexemes import Lexeme, Text
from structout.meter import spend

_LITTLE_ROOM: Final = 8
"""Tokens that leave more spare characters than this are one group, which counts as leaving just so many."""


@final
class TokenLengths:
    """How many characters each token begins, in one encoding. In a JSON string, `\\n` is one."""

    def __init__(self, vocabulary: Vocabulary, encoding: i64) -> None:
        trie = vocabulary.trie
        self.words = vocabulary.words
        self.at_nodes = vec[i32]([0] * len(trie.byte))
        """The same for the bytes that lead to each node of the vocabulary's trie."""
        self._lengths = vec[i32]([0] * (32 * vocabulary.words))
        self._longest = vocabulary.longest
        self._rows: dict[int, Row] = {}
        counts, pendings = filled(vocabulary.longest + 1, 0), filled(vocabulary.longest + 1, 0)
        for node in range(i64(1), len(trie.byte)):
            depth = trie.depth[node]
            code = read(pendings[depth - 1], trie.byte[node], encoding)
            counts[depth] = counts[depth - 1] + (0 if pendings[depth - 1] else 1)
            pendings[depth] = code if code >= PENDING else 0
            self.at_nodes[node] = i32(counts[depth])
            for rank in range(trie.first[node], trie.first[node + 1]):
                self._lengths[trie.tokens[rank]] = i32(counts[depth])
        self._array = np.asarray(memoryview(self._lengths)).astype(np.min_scalar_type(int(self._longest)))

    def between(self, tokens: TokenSet, low: i64, high: i64) -> TokenSet | None:
        """Those of some tokens that have from `low` to `high` characters. None if there are none."""
        if high < low:
            return None
        if tokens.row is None:
            few = vec[i64]([token for token in tokens.few if low <= i64(self._lengths[token]) <= high])
            return set_of(few, self.words) if len(few) else None
        row = tokens.row & self._up_to(high)
        if low > 1:
            row &= ~self._up_to(low - 1)
        return set_of_row(row) if np.count_nonzero(row) else None

    def _up_to(self, length: i64) -> Row:
        length = min(length, self._longest)
        if length not in self._rows:
            self._rows[length] = np.packbits(self._array <= length, bitorder="little").view(np.int32)
        return self._rows[length]


@final
@mypyc_attr(acyclic=True)
class Cutter:
    """The `groups` of a text with no length, each with the fewest characters that must follow its tokens.

    That number is exact up to `room`. No text with more room than that is cut.
    """

    def __init__(self, groups: list[tuple[Lexeme, TokenSet]], room: i64, lengths: TokenLengths) -> None:
        self._lengths = lengths
        self._groups = groups
        self._missing = vec[i64]([one.chars_missing(room) if isinstance(one, Text) else 0 for one, _ in groups])
        alike: dict[int, list[TokenSet]] = {}
        tight: list[Lexeme] = []
        for at, (one, tokens) in enumerate(groups):
            missing = self._missing[at]
            alike.setdefault(missing, []).append(tokens)
            if isinstance(one, Text) and one.pending and 0 < missing <= room:
                tight.append(one.with_room(missing + 1))
        self.tight = tuple(tight)
        """Each unfinished character with just enough room. It may then have to end in more bytes than it would."""
        self._by_missing = {missing: union_of(sets, lengths.words) for missing, sets in alike.items()}

    def nbytes(self) -> i64:
        return sum([int(tokens.nbytes()) for tokens in self._by_missing.values()])

    def inside(self, high: i64) -> TokenSet:
        """The tokens that are short enough to leave room for an ending within `high` characters."""
        spend(len(self._by_missing))
        parts = [self._lengths.between(tokens, 1, high - missing) for missing, tokens in self._by_missing.items()]
        return union_of([part for part in parts if part is not None], self._lengths.words)

    def groups(self, high: i64) -> list[tuple[Lexeme, TokenSet]]:
        """Those tokens by the lexeme that they leave, and by how much room, if that is little."""
        spend(len(self._groups))
        groups: list[tuple[Lexeme, TokenSet]] = []
        for at, (lexeme, tokens) in enumerate(self._groups):
            most, low = high - self._missing[at], i64(1)
            for length in range(max(most - _LITTLE_ROOM, 1), most + 1):
                fitting, low = self._lengths.between(tokens, low, length), length + 1
                if fitting is not None:
                    room = high - length + (1 if lexeme.pending else 0)
                    groups.append((lexeme.with_room(room) if isinstance(lexeme, Text) else lexeme, fitting))
        return groups
