"""The markers around a model's reasoning."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any

from structout.errors import GrammarError
from structout.lazy import lazy
from structout.matching.vocabulary import Flags, Vocabulary
from structout.position import special_bytes
from structout.position.leaves import WHITESPACE
from structout.specs.kinds import flag, plain_text

_LONGEST_MARKER = 256


@dataclass(frozen=True)
class Reasoning:
    """Lets a model think between `start` and `end` before it answers.

    A marker is text, which may name special tokens, or token ids. `opened` says that the prompt ends inside the block.
    After `budget` tokens of thought, the end marker is forced.
    """

    start: str | Sequence[int] = "<think>"
    end: str | Sequence[int] = "</think>"
    _: KW_ONLY
    opened: bool = False
    budget: int | None = None

    def __post_init__(self) -> None:
        vars(self).update(start=_marker(self.start), end=_marker(self.end))
        if not (flag("opened", self.opened) or self.start) or not self.end:
            raise GrammarError("a reasoning marker must not be empty")
        if (budget := self.budget) is not None:
            if not _is_whole(budget) or budget < 0:
                raise GrammarError(f"a reasoning budget must be a whole number, 0 or more, not {budget!r}")
            vars(self).update(budget=int(budget))


def _marker(given: Any) -> str | tuple[int, ...]:
    given = given.tolist() if hasattr(given, "tolist") else given
    marker: str | tuple[int, ...]
    if isinstance(given, str):
        marker = plain_text("a reasoning marker", given)
    elif given is None or _is_whole(given):
        marker = () if given is None else (int(given),)
    elif isinstance(given, Sequence) and not isinstance(given, (bytes, bytearray)) and all(map(_is_whole, given)):
        marker = tuple(map(int, given))
    else:
        raise GrammarError("a reasoning marker must be one string, or token ids")
    if len(marker) > _LONGEST_MARKER:  # Each of its prefixes becomes a state.
        raise GrammarError(f"a reasoning marker must not have more than {_LONGEST_MARKER} characters or tokens")
    return marker


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


class ThoughtMarkers:
    """The markers of a `Reasoning` in one vocabulary. They are matched as text, a special token by its name."""

    def __init__(self, start: str | Sequence[int], end: str | Sequence[int], vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        tokenizer = vocabulary.tokenizer
        self.start, self.end = (
            marker.encode() if isinstance(marker, str) else b"".join(map(tokenizer.token_bytes, marker))
            for marker in (start, end)
        )
        self._specials = {
            name: token
            for token in tokenizer.special_tokens
            if (name := tokenizer.pieces[token])
            and (name in self.start or name in self.end)
            and token < vocabulary.size
        }
        self._names = {token: name for name, token in self._specials.items()}
        self.start_token = vocabulary.by_piece.get(self.as_pieces(self.start))
        """The token that is the whole start marker, if there is one. It is then the only way to write it."""
        may_have_space = tokenizer.drops_leading_space and not self.start_token
        self.openings = (self.start, b" " + self.start) if may_have_space else (self.start,)
        """The ways to begin the output with the start marker. A SentencePiece model opens with a space."""
        if not vocabulary.spell(self.as_pieces(self.end)):
            raise GrammarError("the vocabulary cannot spell the marker that ends reasoning")

    def text(self, token: int) -> bytes:
        return self._names.get(token) or self.vocabulary.texts[token]

    def as_pieces(self, text: bytes) -> bytes:
        if not self._specials:
            return text
        names = b"|".join(map(re.escape, sorted(self._specials, key=len, reverse=True)))
        return re.sub(names, lambda name: special_bytes(self._specials[name[0]]), text)

    def going_on_with(self, rest: bytes) -> list[int]:
        """The tokens that are the start of `rest`, or start with it."""
        specials = [token for name, token in self._specials.items() if rest.startswith(name)]
        return [*self.vocabulary.prefixes_of(rest), *self.vocabulary.starting_with(rest), *specials]

    @lazy
    def free(self) -> Flags:
        """The tokens of free thought."""
        flags = self.vocabulary.ordinary.copy()
        flags[[token for name, token in self._specials.items() if name in self.end]] = True
        return flags

    @lazy
    def near_the_end(self) -> list[int]:
        """The tokens that may have a part in the end marker."""
        texts = self.vocabulary.texts
        heads = tuple(self.end[:length] for length in range(1, len(self.end)))
        tokens = {token for token, text in enumerate(texts) if text.endswith(heads) or self.end in text}
        return sorted(tokens.union(*(self.going_on_with(self.end[at:]) for at in range(len(self.end)))))

    @lazy
    def spaced(self) -> dict[bytes, list[int]]:
        """The tokens that start with whitespace, by the first byte after it."""
        tokens = defaultdict(list)
        for token, text in enumerate(self.vocabulary.texts):
            if (rest := text.lstrip(WHITESPACE)) != text:
                tokens[rest[:1]].append(token)
        return dict(tokens)


markers_of = lru_cache(16)(ThoughtMarkers)
