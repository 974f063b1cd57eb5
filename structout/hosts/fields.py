"""The values of a JSON text, where each stands in it, and how far the model believed in each."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from structout.errors import pointer
from structout.hosts.loop.transcript import Step, piece_of
from structout.inspection.document import TOKEN, unquoted
from structout.tokenizer import Tokenizer

_NULL = re.compile(rb'[":\s]*(null|None)\W*')
"""A token with JSON's null or Python's, and perhaps with the punctuation around it."""


class Field(NamedTuple):
    """A value at any depth. Its offsets count bytes."""

    path: tuple[str | int, ...]
    key_start: int
    """Where its key starts, or `start` if it has none."""
    start: int
    end: int
    is_leaf: bool

    @property
    def pointer(self) -> str:
        return pointer(*self.path)

    @property
    def has_key(self) -> bool:
        return self.key_start < self.start


def fields_of(text: str) -> list[Field]:
    """Those that have ended, each after the ones inside it. `text` is JSON, or the start of some."""
    fields: list[Field] = []
    containers: list[tuple[Field, bool, int]] = []  # each with whether it is an object, and the fields before it
    key: tuple[str, int] | None = None
    for token, start, end in _tokens(text):
        if token in ("}", "]") and containers:
            field, _, before = containers.pop()
            fields.append(field._replace(end=end, is_leaf=len(fields) == before))
        elif containers and containers[-1][1] and key is None:
            key = unquoted(token) or "", start
        else:
            path: tuple[str | int, ...] = ()
            if containers:
                parent, _, before = containers[-1]
                path = (*parent.path, key[0] if key else int(fields[-1].path[-1]) + 1 if len(fields) > before else 0)
            field, key = Field(path, key[1] if key else start, start, end, True), None
            if token in ("{", "["):
                containers.append((field, token == "{", len(fields)))
            else:
                fields.append(field)
    return fields


def _tokens(text: str) -> Iterator[tuple[str, int, int]]:
    read = end = 0
    for token in TOKEN.finditer(text):
        start = end + len(text[read : token.start()].encode())
        read, end = token.end(), start + len(token[0].encode())
        if token[0] not in (",", ":") and token.lastgroup != "open":
            yield token[0], start, end


class Alignment:
    """The steps of a transcript, laid over the bytes of the answer that they end with."""

    def __init__(self, text: str, tokens: Sequence[int], steps: Sequence[Step], tokenizer: Tokenizer) -> None:
        """`tokens` lack the stop token, whose step is the last of `steps` if there was one."""
        self.text = text.encode()
        self._tokenizer = tokenizer
        self._tokens, self._steps = tokens, steps
        lengths = [len(tokenizer.pieces[token]) for token in tokens]
        self.starts = list(accumulate(lengths, initial=len(self.text) - sum(lengths)))
        """The offset of each token, and last that of the end. Those of a thought are negative."""

    def confidences(self, fields: Sequence[Field]) -> list[float]:
        """A container is as likely as all that is in it together."""
        found: list[float] = []
        parentless: list[tuple[Field, float]] = []
        for field in fields:
            confidence = self.belief(field.start, field.end) if field.is_leaf else 1.0
            while parentless and parentless[-1][0].start > field.start:
                confidence *= parentless.pop()[1]
            found.append(confidence)
            parentless.append((field, confidence))
        return found

    def belief(self, start: int, end: int) -> float:
        """The probability that the model by itself would have written these bytes, and ended them there.

        A value's spellings count together: `"Rome"` and `" rome"`, in one token or in two, and closed by `",` or `"}`.
        """
        belief = 1.0
        for index in self._covering(start, end):
            odds = self._steps[index].probabilities
            written = self._spelled(index, self._tokens[index], start, end)
            same = [p for token, p in odds.items() if self._spelled(index, token, start, end) >= written]
            belief *= sum(same) if same else min(odds.values(), default=1.0)
        after = bisect_right(self.starts, end) - 1
        if self.text[end - 1 : end].isdigit() and self.starts[after] == end and after < len(self._steps):
            # A number ends only where the next token does not go on with it.
            belief *= 1 - sum(p for token, p in self._steps[after].probabilities.items() if self._goes_on(token))
        return min(max(belief, 0.0), 1.0)

    def whole_belief(self) -> float:
        """The probability that the model by itself would have written the whole text, and ended it there."""
        first = max(bisect_right(self.starts, 0) - 1, 0)
        beliefs = [
            step.probabilities.get(token, min(step.probabilities.values(), default=1.0))
            for token, step in zip(self._tokens[first:], self._steps[first:], strict=False)
        ]
        for step in self._steps[len(self._tokens) :]:
            beliefs.append(sum(p for token, p in step.probabilities.items() if self._may_end_text(token)))
        return min(math.prod(beliefs), 1.0)

    def wanted_null(self, field: Field) -> bool:
        """Whether the mask refused the null that the model wanted after this value's key."""
        if not field.has_key:
            return False
        start = len(self.text[: field.start].rstrip())  # A space before the value may be a token of its own.
        steps = [self._steps[index] for index in self._covering(start, field.start + 1)]
        return any(step.is_refused and _NULL.fullmatch(piece_of(self._tokenizer, step.top)) for step in steps)

    def was_overridden(self, field: Field) -> bool:
        """Whether this is a string, and the model wanted another. Case and tokenization do not count."""
        if not self.text.startswith(b'"', field.start):
            return False
        steps = {index: self._steps[index] for index in self._covering(field.start, field.end)}
        return any(
            step.is_refused and self._spelled(index, step.top, field.start, field.end) < 0
            for index, step in steps.items()
        )

    def _covering(self, start: int, end: int) -> range:
        return range(max(bisect_right(self.starts, start) - 1, 0), bisect_right(self.starts, end - 1))

    def _spelled(self, index: int, token: int, start: int, end: int) -> int:
        """How many bytes of the value `token` would have spelled, in the place of the one at `index`; -1 if others."""
        piece, at = piece_of(self._tokenizer, token), self.starts[index]
        if at <= start:
            before = self.text[max(at, 0) : start].strip()
            piece, at = piece.lstrip().removeprefix(before).lstrip(), start
        piece, rest = _folded(piece), _folded(self.text[at:end])
        if self.text[start:at] == b'"':  # Many words are one token only with a space before them.
            piece, rest = piece.lstrip(b" "), rest.lstrip(b" ")
        if rest.startswith(piece):
            return len(piece)
        goes_on = rest[-1:] not in b'"]}' and piece[len(rest) : len(rest) + 1].isalnum()
        return len(rest) if piece.startswith(rest) and not goes_on else -1

    def _goes_on(self, token: int) -> bool:
        piece = piece_of(self._tokenizer, token)
        return piece[:1].isdigit() or piece in (b".", b"e", b"E")

    def _may_end_text(self, token: int) -> bool:
        """A model that was not told to stop there goes on with a new line or a full stop."""
        return token in self._tokenizer.special_tokens or piece_of(self._tokenizer, token)[:1] in (b"\n", b".")


def _folded(text: bytes) -> bytes:
    """Without case. A token may hold only a part of a character."""
    return text.decode(errors="surrogateescape").casefold().encode(errors="surrogateescape")
