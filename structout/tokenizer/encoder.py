"""What a tokenizer asks of an encoder, and the encoder that needs nothing but the table of bytes."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from structout.errors import TokenizerError

Pieces = tuple[bytes, ...]


class Encoder(Protocol):
    """Threads share it, so no call may change what another returns."""

    def encode(self, text: str) -> list[int]: ...

    def encode_fragment(self, text: str) -> list[int]:
        """With no added space and no special token. The caller checks that no byte was lost."""


class Recipe(Protocol):
    """A frozen value that can build an encoder. It is pickled with the table, and its fields are hashed."""

    def build(self, pieces: Pieces, special: frozenset[int]) -> Encoder: ...


class WholeTokens:
    """Finds the tokens that are matched in raw text before anything else: special and added ones."""

    def __init__(self, pieces: Pieces, tokens: Iterable[int], *, eat_space: Iterable[int] = ()) -> None:
        self._ids = {pieces[token].decode(errors="replace"): token for token in sorted(tokens, reverse=True)}
        self._ids.pop("", None)
        self._eat_space = frozenset(eat_space)
        names = "|".join(map(re.escape, sorted(self._ids, key=len, reverse=True)))
        self._pattern = re.compile(f"({names or '(?!)'})")

    def encode(self, text: str, between: Callable[[str, bool], Iterable[int]]) -> list[int]:
        """`between` encodes a stretch of other text, and is told whether it opens the whole."""
        ids: list[int] = []
        for index, part in enumerate(self._pattern.split(text)):
            if index % 2:
                ids.append(self._ids[part])
            elif stretch := part.lstrip(" \t\n\v\f\r") if ids and ids[-1] in self._eat_space else part:
                ids += between(stretch, index == 0)
        return ids


class Speller:
    """Writes bytes exactly, in the fewest ordinary tokens."""

    def __init__(self, pieces: Pieces, special: frozenset[int]) -> None:
        # Of equal pieces the last wins: SentencePiece lists its raw bytes before the tokens that the model knows.
        self._ids = {piece: token for token, piece in enumerate(pieces) if piece and token not in special}
        self._longest = max(map(len, self._ids), default=0)

    def spell(self, data: bytes) -> list[int]:
        best = {0: (0, 0)}  # where a spelling ends -> its number of tokens, and where its last token starts
        for start in range(len(data)):
            if start in best:
                count = best[start][0] + 1
                for end in range(start + 1, min(start + self._longest, len(data)) + 1):
                    if data[start:end] in self._ids and (end not in best or count < best[end][0]):
                        best[end] = (count, start)
        end = len(data)
        if end not in best:
            stuck = len(data[: max(best)].decode(errors="ignore"))
            raise TokenizerError(f"the vocabulary has no tokens for {data.decode()[stuck]!r}")
        ids = []
        while end:
            start = best[end][1]
            ids.append(self._ids[data[start:end]])
            end = start
        return ids[::-1]


@dataclass(frozen=True)
class FewestTokens:
    """For a bare table. With a `refusal`, the model cuts text by rules that we lack, and `encode` says so."""

    refusal: str | None = None

    def build(self, pieces: Pieces, special: frozenset[int]) -> Encoder:
        return _FewestTokensEncoder(Speller(pieces, special), WholeTokens(pieces, special), self.refusal)


@dataclass(frozen=True)
class _FewestTokensEncoder:
    speller: Speller
    whole: WholeTokens
    refusal: str | None

    def encode(self, text: str) -> list[int]:
        if self.refusal:
            raise TokenizerError(self.refusal)
        return self.whole.encode(text, lambda stretch, _: self.encode_fragment(stretch))

    def encode_fragment(self, text: str) -> list[int]:
        return self.speller.spell(text.encode())


def table(entries: dict[int, bytes]) -> Sequence[bytes]:
    """Pieces by id, with empty ones in the gaps."""
    if not entries:
        raise TokenizerError("the vocabulary is empty")
    if wrong := [token for token in entries if type(token) is not int]:
        raise TokenizerError(f"token ids must be integers, not {wrong[0]!r}")
    # A wild id must not become a wild allocation.
    if min(entries) < 0 or max(entries) > len(entries) + 1_000_000:
        raise TokenizerError(f"the vocabulary has {len(entries)} tokens, with ids {min(entries)} to {max(entries)}")
    return [entries.get(token, b"") for token in range(max(entries) + 1)]
