"""A place in a sequence of tokens. States never change their meaning, so matchers share them freely."""

import sys
from typing import TYPE_CHECKING

from structout.matching.cache import NO_MASK, MaskRef, Page
from structout.matching.classes import Classes
from structout.matching.vocabulary import Flags, Vocabulary

if TYPE_CHECKING:
    from structout.matching.budget import Outlook
    from structout.matching.follower import Follower

NO_SHORTCUTS: dict[int, "State"] = {}
"""Never written to."""
UNKNOWN_NEED = sys.maxsize


class State:
    """A warm step reads `mask`, `next` and `runs`, and calls nothing."""

    __slots__ = ("can_stop", "mask", "need", "next", "outlook", "runs")

    def __init__(self, can_stop: bool, mask: MaskRef = NO_MASK) -> None:
        self.can_stop = can_stop
        self.mask = mask
        """The mask, if it is known."""
        self.next = NO_SHORTCUTS
        """The known successors, by token."""
        self.runs = NO_SHORTCUTS
        """The known successors by the length of a token of plain characters, where nothing else about it matters."""
        self.need = UNKNOWN_NEED
        """A token budget that leaves the mask as it is."""
        self.outlook: Outlook | None = None

    def advance(self, token: int) -> "State | None":
        """The state after a token that is within the vocabulary, or None if it is not allowed."""
        raise NotImplementedError

    def mask_on(self, page: Page, follower: "Follower") -> MaskRef:
        """`follower` stands for a sequence that has led to this state."""
        mask = self.mask
        if mask.page_id is not page.id:
            mask = self.mask = self.compute_mask(page, follower)
        return mask

    def compute_mask(self, page: Page, follower: "Follower") -> MaskRef:
        raise NotImplementedError

    def plan(self) -> tuple[int, ...] | None:
        """Few tokens after which the sequence can stop; None if none are known."""
        return None

    def classes(self, allowed: Flags) -> Classes:
        """The allowed tokens, in classes whose members have plans of one length."""
        return Classes.of(allowed)

    def typical(self) -> "State":
        """A state that more requests share, and from which it takes about as long to finish."""
        return self

    def forced_bytes(self, page: Page, follower: "Follower") -> bytes:
        """What must come next, in the form of `Vocabulary.pieces`."""
        return b""

    def core(self) -> "State":
        """The state without what wraps it."""
        return self


class Finished(State):
    """After the stop token. Its mask offers stop tokens, because a row that allows nothing turns logits into NaN."""

    __slots__ = ("stops", "vocabulary")

    def __init__(self, vocabulary: Vocabulary, stops: frozenset[int]) -> None:
        super().__init__(can_stop=False)
        self.vocabulary = vocabulary
        self.stops = stops

    def advance(self, token: int) -> None:
        return None

    def compute_mask(self, page: Page, follower: "Follower") -> MaskRef:
        return page.add(self.vocabulary.row_of(self.stops))
