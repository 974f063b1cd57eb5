"""Tokens that a position cannot tell apart, so that trying one of them tries them all.

Inside a string nearly every token is allowed, and feeding each to the position would take half a second.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from structout.lazy import lazy
from structout.matching.vocabulary import Flags, Vocabulary
from structout.pattern.automaton import edges
from structout.pattern.terms import ANYTHING, NOTHING, Term
from structout.position import Position
from structout.position.leaves import WHITESPACE
from structout.position.spelling import read_utf8

Ints: TypeAlias = NDArray[np.intp]
_FEW = 2500
_RUN = re.compile(b"[%s]+" % WHITESPACE)
_LONG_RUN = 255
_TEXT_BYTES = range(0xF5)


class Classes(NamedTuple):
    """Token `tokens[i]` is like `delegates[labels[i]]`."""

    tokens: Ints
    labels: Ints
    delegates: list[int]

    @staticmethod
    def of(allowed: Flags, labels: Ints | None = None, loners: Flags | None = None) -> "Classes":
        """The allowed tokens by their `labels`, which are small; `loners` each get a class of their own."""
        tokens = np.flatnonzero(allowed)
        if labels is None or loners is None:
            return Classes(tokens, np.arange(len(tokens)), tokens.tolist())
        labels, alone = labels[tokens], np.flatnonzero(loners[tokens])
        size = labels.max(initial=0) + 1
        labels[alone] = np.arange(size, size + len(alone))
        delegates = np.full(size + len(alone), -1)
        delegates[labels] = tokens
        used = delegates >= 0
        return Classes(tokens, (np.cumsum(used) - 1)[labels], delegates[used].tolist())

    def where(self, verdicts: Iterable[bool], size: int) -> Flags:
        """The tokens whose delegate's verdict is True."""
        flags = np.zeros(size, np.bool_)
        flags[self.tokens] = np.fromiter(verdicts, np.bool_, len(self.delegates))[self.labels]
        return flags


class Classifier:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._walk = lru_cache(32)(self._derivatives)

    def split(self, position: Position, allowed: Flags, whitespace_room: int) -> Classes:
        """At `position`, runs of up to `whitespace_room` characters of whitespace are all alike."""
        spacings, longest_runs = self._spacings
        if np.count_nonzero(allowed) <= _FEW:
            return Classes.of(allowed, spacings, longest_runs > min(whitespace_room, _LONG_RUN - 1))
        labels, loners = self._plain_lengths, self._lengths == 0
        for front in position.fronts():
            if (terms := front.top.terms()) is None:
                loners |= self._may_start(front)
                continue
            if (shadows := front.top.shadows()) is not None:
                loners |= self._plain_lengths == 0
            for shadow in shadows or ():
                loners[list(self._vocabulary.prefixes_of(shadow.encode()))] = True
            runs_on = shadows is None and any(front.below.feed(bytes([byte])) for byte in _TEXT_BYTES)
            for term in terms:
                if term is not ANYTHING or runs_on:
                    derivatives, passes_an_end = self._walk(term)
                    labels = _paired(labels, derivatives)
                    loners |= passes_an_end & runs_on
        return Classes.of(allowed, labels, loners)

    def _may_start(self, position: Position) -> Flags:
        """A cheap test for a position that is outside of any text, where whitespace changes nothing."""
        starts = np.array([position.feed(bytes([byte])) is not None for byte in range(256)])
        first, first_visible = self._first_bytes
        may_start: Flags = starts[first] & starts[first_visible]
        return may_start

    def _derivatives(self, term: Term) -> tuple[Ints, Flags]:
        """For each whole token, a number for the derivative by it, and whether the term may end inside it."""
        alphabet, order, columns = self._characters
        terms, numbers = [NOTHING, term], {NOTHING: 0, term: 1}
        table = np.zeros((2, len(alphabet)), np.int32)
        filled = {0}
        states = np.ones(len(order), np.intp)
        passes = np.zeros(len(order), np.bool_)
        for depth, column in enumerate(columns):
            current = states[: len(column)]
            for state in set(np.flatnonzero(np.bincount(current)).tolist()) - filled:
                filled.add(state)
                for members, target in edges(terms[state]):
                    if numbers.setdefault(target, len(terms)) == len(terms):
                        terms.append(target)
                    for low, end in alphabet.searchsorted(members.bounds).reshape(-1, 2):
                        table[state, low:end] = numbers[target]
            if len(table) < len(terms):
                table = np.pad(table, ((0, 2 * len(terms) - len(table)), (0, 0)))
            if depth:
                passes[: len(column)] |= np.array([state.nullable for state in terms])[current]
            current[:] = table[current, column]
        derivatives, passes_an_end = np.zeros(self._vocabulary.size, np.intp), np.zeros(self._vocabulary.size, np.bool_)
        derivatives[order], passes_an_end[order] = states, passes
        return derivatives, passes_an_end

    @lazy
    def _lengths(self) -> Ints:
        """The characters in each token; 0 unless it is whole, with no character cut."""
        lengths = self._plain_lengths.copy()
        for token in np.flatnonzero(lengths == 0).tolist():
            text, stray = read_utf8(self._vocabulary.texts[token])
            lengths[token] = 0 if stray else len(text)
        return lengths

    @lazy
    def _plain_lengths(self) -> Ints:
        return np.frombuffer(self._vocabulary.plain_lengths, np.uint8).astype(np.intp)

    @lazy
    def _spacings(self) -> tuple[Ints, NDArray[np.uint8]]:
        """For tokens of whitespace and punctuation: a number for their text less its spacing, and their longest run."""
        numbers: dict[bytes, int] = {}
        spacings, longest_runs = np.zeros_like(self._plain_lengths), np.full(self._vocabulary.size, _LONG_RUN, np.uint8)
        for token, text in enumerate(self._vocabulary.texts):
            if not text.strip(WHITESPACE + b"{}[],:") and (runs := _RUN.findall(text)):
                spacings[token] = numbers.setdefault(_RUN.sub(b" ", text), len(numbers))
                longest_runs[token] = min(max(map(len, runs)), _LONG_RUN)
        return spacings, longest_runs

    @lazy
    def _first_bytes(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        pieces = [piece or b"\xff" for piece in self._vocabulary.texts]
        first = bytes(piece[0] for piece in pieces)
        first_visible = bytes((piece.lstrip(WHITESPACE) or piece)[0] for piece in pieces)
        return np.frombuffer(first, np.uint8), np.frombuffer(first_visible, np.uint8)

    @lazy
    def _characters(self) -> tuple[NDArray[np.uint32], Ints, list[Ints]]:
        """The code points in use; the whole tokens, longest first; and their first, second, ... characters."""
        order = np.argsort(-self._lengths, kind="stable")[: np.count_nonzero(self._lengths)]
        lengths = self._lengths[order]
        text = b"".join([self._vocabulary.texts[token] for token in order.tolist()]).decode()
        alphabet, letters = np.unique(np.frombuffer(text.encode("utf-32-le"), np.uint32), return_inverse=True)
        starts = np.cumsum(lengths) - lengths
        return alphabet, order, [letters[starts[lengths > depth] + depth] for depth in range(lengths.max(initial=0))]


def _paired(first: Ints, second: Ints) -> Ints:
    pairs = first * (second.max() + 1) + second
    return pairs if pairs.max() < len(pairs) else np.unique(pairs, return_inverse=True)[1]
