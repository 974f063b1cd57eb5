"""Where each token of a vocabulary takes the automaton.

All tokens are walked once, from `IN_WORD`. From any other spot most of them fall in with that walk after a byte or
two, so only the differences are followed and kept.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from structout.backends.protocol import Row
from structout.matching.bans.automaton import BANNED, BREAK, IN_WORD, Automaton, Spots
from structout.matching.classes import Ints
from structout.matching.vocabulary import Vocabulary


class Texts:
    """The tokens' bytes, end to end."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.by_token = [text or BREAK for text in vocabulary.texts]
        self.octets = np.frombuffer(b"".join(self.by_token), np.uint8)
        lengths = np.fromiter(map(len, self.by_token), np.intp, vocabulary.size)
        self.stops = np.cumsum(lengths)
        self.starts = self.stops - lengths
        self.firsts = self.octets[self.starts].astype(np.intp)


_texts_of = lru_cache(4)(Texts)


class View(NamedTuple):
    """The vocabulary from one spot."""

    clean: Row
    """The tokens that complete no bad word."""
    changed: Ints
    """Those of them that do not end where they would from `IN_WORD`."""
    ends: Spots
    """Where those end."""

    @property
    def nbytes(self) -> int:
        return self.clean.nbytes + self.changed.nbytes + self.ends.nbytes


class Sieve:
    def __init__(self, automaton: Automaton, vocabulary: Vocabulary) -> None:
        self._automaton = automaton
        self._vocabulary = vocabulary
        self.texts = texts = _texts_of(vocabulary)
        self.usual_ends = np.full(vocabulary.size, IN_WORD, np.int32)
        tokens, at = np.arange(vocabulary.size), texts.starts
        while len(tokens):
            self.usual_ends[tokens] = automaton.step_all(self.usual_ends[tokens], texts.octets[at])
            longer = at + 1 < texts.stops[tokens]
            tokens, at = tokens[longer], at[longer] + 1

    def view(self, spot: int) -> View:
        step_all, texts = self._automaton.step_all, self.texts
        ours, usual = self._automaton.row(spot), self._automaton.row(IN_WORD)
        tokens = np.flatnonzero((ours != usual)[texts.firsts])
        ours, usual, at = ours[texts.firsts[tokens]], usual[texts.firsts[tokens]], texts.starts[tokens] + 1
        changed, ends = [tokens[:0]], [ours[:0]]
        while len(tokens):
            done = (at == texts.stops[tokens]) | (ours == BANNED)
            changed.append(tokens[done])
            ends.append(ours[done])
            tokens, at = tokens[~done], at[~done]
            ours, usual = step_all(ours[~done], texts.octets[at]), step_all(usual[~done], texts.octets[at])
            apart = ours != usual
            tokens, at, ours, usual = tokens[apart], at[apart] + 1, ours[apart], usual[apart]
        tokens, ours = np.concatenate(changed), np.concatenate(ends)
        clean = self.usual_ends != BANNED
        clean[tokens] = live = ours != BANNED
        return View(self._vocabulary.row(clean), tokens[live], ours[live])

    def ends(self, view: View) -> Spots:
        """Where each clean token ends."""
        ends = self.usual_ends.copy()
        ends[view.changed] = view.ends
        return ends
