"""Tokens by their number of characters, for texts with a length."""

from typing import final

import numpy as np
from librt.vecs import append, vec
from mypy_extensions import i64

from structout.core.masks.rows import Row, TokenSet, new_id
from structout.core.masks.vocabulary import Vocabulary, filled
from structout.core.positions.encoding import PENDING, read


@final
class TokenLengths:
    """How many characters each token begins, in one encoding. In a JSON string, `\\n` is one."""

    def __init__(self, vocabulary: Vocabulary, encoding: i64) -> None:
        trie = vocabulary.trie
        self._lengths = filled(32 * vocabulary.words, 0)
        self._longest = vocabulary.longest
        self._rows: dict[int, Row] = {}
        counts, pendings = filled(vocabulary.longest + 1, 0), filled(vocabulary.longest + 1, 0)
        for node in range(i64(1), len(trie.byte)):
            depth = trie.depth[node]
            code = read(pendings[depth - 1], trie.byte[node], encoding)
            counts[depth] = counts[depth - 1] + (0 if pendings[depth - 1] else 1)
            pendings[depth] = code if code >= PENDING else 0
            for rank in range(trie.first[node], trie.first[node + 1]):
                self._lengths[trie.tokens[rank]] = counts[depth]
        self._array = np.minimum(np.asarray(memoryview(self._lengths)), 1 << 14).astype(np.int16)

    def between(self, tokens: TokenSet, low: i64, high: i64) -> TokenSet | None:
        """Those of some tokens that have from `low` to `high` characters. None if there are none."""
        if tokens.row is not None:
            row = tokens.row & self._up_to(high)
            if low > 1:
                row &= ~self._up_to(low - 1)
            return TokenSet(new_id(), vec[i64](), row) if row.any() else None
        few = vec[i64]()
        for token in tokens.few:
            if low <= self._lengths[token] <= high:
                few = append(few, token)
        return TokenSet(new_id(), few) if len(few) else None

    def _up_to(self, length: i64) -> Row:
        length = min(length, self._longest)
        if length not in self._rows:
            self._rows[length] = np.packbits(self._array <= length, bitorder="little").view(np.int32)
        return self._rows[length]
