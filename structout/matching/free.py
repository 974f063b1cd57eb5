"""The state of a request that has no grammar, but bad words, reasoning or a token budget."""

import numpy as np

from structout.matching.cache import MaskRef, Page
from structout.matching.classes import Classes
from structout.matching.follower import Follower
from structout.matching.state import Finished, State
from structout.matching.vocabulary import Flags, Vocabulary, switched


class Free(State):
    """Allows every token of the tokenizer, special ones too. It is its own space of states."""

    __slots__ = ("finished", "stops", "vocabulary")

    def __init__(self, vocabulary: Vocabulary, stops: frozenset[int]) -> None:
        super().__init__(can_stop=True)
        self.vocabulary = vocabulary
        self.stops = stops
        self.finished = Finished(vocabulary, stops)

    def start(self) -> State:
        return self

    def forget(self) -> None:
        """No other state is kept, so there is none to drop."""

    def advance(self, token: int) -> State | None:
        return self.finished if token in self.stops else self if self.vocabulary.pieces[token] else None

    def compute_mask(self, page: Page, follower: Follower) -> MaskRef:
        return page.add(switched(self.vocabulary.row(self.vocabulary.usable), self.stops, True))

    def plan(self) -> tuple[int, ...]:
        return ()

    def classes(self, allowed: Flags) -> Classes:
        return Classes.of(allowed, np.zeros(len(allowed), np.intp), np.zeros_like(allowed))
