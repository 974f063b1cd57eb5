"""Byte-pair encoding straight from the table of bytes, for GGUF, tiktoken, Tekken and SentencePiece.

The three kinds differ only in how a pair is ranked. `tokenizers` knows one kind: for the others it needs a list of
merges to be derived first, which takes seconds at 128k tokens and breaks ties differently from the makers' encoders.
"""

import re
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from heapq import heapify, heappop, heappush
from itertools import pairwise
from typing import Literal

from structout.errors import TokenizerError
from structout.tokenizer.alphabet import to_alphabet
from structout.tokenizer.encoder import Encoder, Pieces, WholeTokens

_BYTES = [bytes([byte]) for byte in range(256)]


def merge(symbols: list[bytes], rank: Callable[[bytes, bytes], float | None]) -> list[bytes]:
    """Join the neighbours of lowest rank, leftmost first, until no pair has a rank."""
    size = len(symbols)
    before, after = list(range(-1, size)), list(range(1, size + 1))
    queue = [
        (order, at, symbols[at], symbols[at + 1])
        for at in range(size - 1)
        if (order := rank(symbols[at], symbols[at + 1])) is not None
    ]
    heapify(queue)
    while queue:
        _, at, left, right = heappop(queue)
        if symbols[at] is not left or symbols[after[at]] is not right:
            continue  # one of the two has been joined to something else since
        symbols[at], symbols[after[at]] = left + right, b""
        after[at] = after[after[at]]
        before[after[at]] = at
        for first, second in (before[at], at), (at, after[at]):
            if first >= 0 and second < size and (order := rank(symbols[first], symbols[second])) is not None:
                heappush(queue, (order, first, symbols[first], symbols[second]))
    return [symbol for symbol in symbols if symbol]


def _remembering(encode_word: Callable[[str], Sequence[int]]) -> Callable[[str], Sequence[int]]:
    """Text repeats its words. Long ones are not kept, so that the memory is bounded."""
    remembered = lru_cache(maxsize=1 << 15)(encode_word)
    return lambda word: remembered(word) if len(word) <= 64 else encode_word(word)


@dataclass(frozen=True)
class ByteBpe:
    """Cuts text into words by each pattern in turn, then merges the bytes of each word."""

    patterns: tuple[str, ...]
    merges: bytes | None = None
    """Compressed lines of `left right` in GPT-2's alphabet. Without them a pair ranks as the id that it makes."""
    whole_words: bool = True
    """Whether a word that is a token is taken without merging."""
    added: tuple[int, ...] = ()

    def build(self, pieces: Pieces, special: frozenset[int]) -> Encoder:
        return _ByteEncoder(self, pieces, special)


class _ByteEncoder:
    def __init__(self, recipe: ByteBpe, pieces: Pieces, special: frozenset[int]) -> None:
        import regex

        try:  # only version 1 of the syntax intersects character classes
            self._patterns = [
                regex.compile(source, regex.V1 if "&&" in source else regex.V0) for source in recipe.patterns
            ]
        except regex.error as error:
            raise TokenizerError(f"the tokenizer's pattern for words is not a valid regex: {error}") from None
        self._ids = {piece: token for token, piece in enumerate(pieces) if token not in special}
        self._merges = None
        if recipe.merges is not None:
            lines = zlib.decompress(recipe.merges).split(b"\n")
            self._merges = dict(zip(reversed(lines), range(len(lines), 0, -1), strict=True))  # the first of equals wins
        self._whole_words = recipe.whole_words
        self._added = WholeTokens(pieces, set(recipe.added) - special)
        self._added_and_special = WholeTokens(pieces, special.union(recipe.added))
        self._word = _remembering(self._encode_word)

    def encode(self, text: str) -> list[int]:
        return self._added_and_special.encode(text, self._encode_stretch)

    def encode_fragment(self, text: str) -> list[int]:
        return self._added.encode(text, self._encode_stretch)

    def _encode_stretch(self, text: str, _opens: bool) -> list[int]:
        return [token for word in self._words(text, 0) for token in self._word(word)]

    def _words(self, text: str, level: int) -> Iterator[str]:
        if level == len(self._patterns):
            yield text
            return
        cuts = [0, *(cut for match in self._patterns[level].finditer(text) for cut in match.span()), len(text)]
        for start, end in pairwise(cuts):
            if start < end:
                yield from self._words(text[start:end], level + 1)

    def _encode_word(self, word: str) -> list[int]:
        data = word.encode()
        if self._whole_words and data in self._ids:
            return [self._ids[data]]
        ids = []
        for symbol in merge([_BYTES[byte] for byte in data], self._rank):
            # Some vocabularies lack a few bytes. Their own encoders pass over those too.
            parts = [symbol] if symbol in self._ids else [_BYTES[byte] for byte in symbol]
            ids += [self._ids[part] for part in parts if part in self._ids]
        return ids

    def _rank(self, left: bytes, right: bytes) -> int | None:
        if self._merges is None:
            return self._ids.get(left + right)
        return self._merges.get(f"{to_alphabet(left)} {to_alphabet(right)}".encode())


@dataclass(frozen=True)
class ScoredBpe:
    """SentencePiece's BPE: merges characters by the score of the token that they make, and spells the rest in bytes."""

    scores: bytes
    """A float32 for each token."""
    byte_tokens: tuple[int, ...]
    unknown: int | None
    prefix_space: Literal["never", "first", "always"]
    """Which stretches of text between whole tokens get a space in front."""
    added: tuple[int, ...] = ()
    eat_space: tuple[int, ...] = ()
    """Whole tokens that swallow the whitespace after them."""
    charsmap: bytes = b""
    squeeze: bool = False

    def build(self, pieces: Pieces, special: frozenset[int]) -> Encoder:
        return _ScoredEncoder(self, pieces, special)


class _ScoredEncoder:
    def __init__(self, recipe: ScoredBpe, pieces: Pieces, special: frozenset[int]) -> None:
        self._recipe = recipe
        self._scores = array("f", recipe.scores)
        self._normalize: Callable[[str], str] = str
        if recipe.charsmap:
            from tokenizers.normalizers import Precompiled

            self._normalize = Precompiled(recipe.charsmap).normalize_str
        unmerged = special.union(recipe.byte_tokens)
        self._ids = {piece: token for token, piece in enumerate(pieces) if token not in unmerged}
        self._byte_ids = {pieces[token][0]: token for token in recipe.byte_tokens}
        # If no token runs on from a word into a space, then words can be encoded apart, and remembered.
        spans_words = any(b" " in piece.lstrip(b" ") for piece in self._ids)
        self._words = re.compile("(?s).+" if spans_words else " *[^ ]+| +")
        self._added = WholeTokens(pieces, set(recipe.added) - special)
        # SentencePiece itself finds added tokens after it has put the space in front; llama.cpp finds them before.
        early = special if recipe.prefix_space == "first" else special.union(recipe.added)
        self._early = WholeTokens(pieces, early, eat_space=recipe.eat_space)
        self._word = _remembering(self._encode_word)

    def encode(self, text: str) -> list[int]:
        return self._early.encode(text, self._encode_normalized)

    def encode_fragment(self, text: str) -> list[int]:
        return self._added.encode(text, lambda stretch, _: self._encode_stretch(stretch))

    def _encode_normalized(self, text: str, opens: bool) -> list[int]:
        prefixed = self._recipe.prefix_space == "always" or (opens and self._recipe.prefix_space == "first")
        text = self._normalize(text)
        if self._recipe.squeeze:
            text = re.sub(" +", " ", text.strip(" "))
        return self.encode_fragment(" " * prefixed + text.replace("▁", " ")) if text else []

    def _encode_stretch(self, text: str) -> list[int]:
        return [token for word in self._words.findall(text) for token in self._word(word)]

    def _encode_word(self, word: str) -> list[int]:
        ids: list[int] = []
        unknown = self._recipe.unknown
        for symbol in merge([char.encode() for char in word], self._rank):
            if symbol in self._ids:
                ids.append(self._ids[symbol])
            elif all(byte in self._byte_ids for byte in symbol):
                ids += [self._byte_ids[byte] for byte in symbol]
            elif unknown is not None and ids[-1:] != [unknown]:
                ids.append(unknown)
        return ids

    def _rank(self, left: bytes, right: bytes) -> float | None:
        token = self._ids.get(left + right)
        return None if token is None else -self._scores[token]
