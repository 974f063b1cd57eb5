"""Finds where a prompt has the text that a model is writing, so that a draft can copy what follows."""

from typing import Final, final

import numpy as np
from librt.vecs import append, vec
from mypy_extensions import i64

KEY_BYTES: Final = 7
_CANDIDATES: Final = 8


@final
class PromptIndex:
    """The ends of a prompt's tokens, sorted by the bytes before each, read backwards.

    It compares text, since a value is often cut into other tokens than in the prompt, where a space comes before it.
    """

    def __init__(self, tokens: list[int], texts: list[bytes]) -> None:
        self.tokens = vec[i64]([token for token in tokens if 0 <= token < len(texts)])
        self._text = b"".join([texts[token] for token in self.tokens])
        ends, keys = vec[i64](), vec[i64]()
        end: i64 = 0
        for token in self.tokens:
            end += len(texts[token])
            ends, keys = append(ends, end), append(keys, _key(self._text, end))
        order = np.argsort(keys, kind="stable")
        self._ends = ends
        self._order = vec[i64](order)
        self._keys = vec[i64](np.take(keys, order))

    def find(self, text: bytes) -> tuple[i64, i64]:
        """The token that follows the longest ending of `text` in the prompt, and that ending's length."""
        keys, key = self._keys, _key(text, len(text))
        low: i64 = 0
        high: i64 = len(keys)
        while low < high:
            middle = (low + high) >> 1
            if keys[middle] <= key:
                low = middle + 1
            else:
                high = middle
        best: i64 = -1
        longest: i64 = 0
        for rank in range(max(low - _CANDIDATES, 0), min(low + _CANDIDATES, len(keys))):
            at = self._order[rank]
            length = self._shared(text, self._ends[at]) if at + 1 < len(keys) else 0
            if length > longest or (length == longest and length > 0 and at > best):
                best, longest = at, length
        return (self.tokens[best + 1] if best >= 0 else -1), longest

    def _shared(self, text: bytes, end: i64) -> i64:
        length: i64 = 0
        while length < min(len(text), end) and text[len(text) - 1 - length] == self._text[end - 1 - length]:
            length += 1
        return length


def _key(text: bytes, end: i64) -> i64:
    key: i64 = 0
    for back in range(i64(1), i64(KEY_BYTES + 1)):
        key = key << 8 | (text[end - back] if back <= end else 0)
    return key
