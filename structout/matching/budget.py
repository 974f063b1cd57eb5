"""An answer that always finishes: as `max_tokens` runs out, only tokens that leave enough to finish are allowed."""

from bisect import bisect_right
from collections.abc import Collection
from typing import NamedTuple

from structout.errors import LimitError
from structout.matching.cache import NO_MASK, MaskRef, Page
from structout.matching.classes import Classes
from structout.matching.follower import Follower
from structout.matching.state import NO_SHORTCUTS, UNKNOWN_NEED, Finished, State
from structout.matching.vocabulary import switched


class Outlook(NamedTuple):
    """What a state's allowed tokens cost: each with the fewest that must follow it, the stop token included."""

    costs: list[int]
    """The distinct costs, ascending."""
    masks: dict[int, MaskRef]
    """The known masks of the tokens that cost no more than one of those."""


def within_budget(state: State, max_tokens: int, finished: Finished) -> "Budgeted":
    if (plan := state.plan()) is None:
        raise LimitError("the shortest answer is too long, or cannot be spelled with this vocabulary", "max_tokens")
    if (needed := len(plan) + 1) > max_tokens:
        reason = f"the shortest answer takes {needed:,} tokens with its stop token, and {max_tokens:,} are allowed"
        raise LimitError(reason, "max_tokens", needed)
    return Budgeted(state, min(max_tokens, UNKNOWN_NEED - 1), plan, False, finished)


class Budgeted(State):
    """`inner`, with `left` tokens to go.

    There is always a way to finish in time: the `witness`, or where that is None, the plan of `inner`.
    """

    __slots__ = ("_finished", "_witness", "inner", "left", "shaped")

    def __init__(
        self, inner: State, left: int, witness: tuple[int, ...] | None, shaped: bool, finished: Finished
    ) -> None:
        # This runs for each token of a request that has a budget, so it spares the call to `State.__init__`.
        self.can_stop = inner.can_stop
        self.mask = inner.mask if inner.need <= left else NO_MASK
        self.next = self.runs = NO_SHORTCUTS
        self.inner = inner
        self.left = left
        self.shaped = shaped
        """Whether the budget has narrowed a mask so far."""
        self._witness = witness
        self._finished = finished

    def advance(self, token: int) -> "Budgeted | None":
        inner, left = self.inner, self.left - 1
        if (after := inner.next.get(token) or inner.advance(token)) is None:
            return None
        witness = None
        if inner.need > self.left:
            self.shaped = self.shaped or (self.mask is NO_MASK and self._was_narrowed_in_a_draft())
            if after is not self._finished and ((witness := after.plan()) is None or len(witness) >= left):
                if (known := self._way_out())[:1] != (token,):
                    return None
                witness = known[1:]
        return Budgeted(after, left, witness, self.shaped, self._finished)

    def _was_narrowed_in_a_draft(self) -> bool:
        """The states of a draft are dropped with it, but what their masks taught about costs is still known."""
        known = self.inner if self.inner.outlook else self.inner.typical()
        return known.outlook is not None and known.need > self.left

    def _way_out(self) -> tuple[int, ...]:
        return (self.inner.plan() or ()) if self._witness is None else self._witness

    def compute_mask(self, page: Page, follower: Follower) -> MaskRef:
        inner, left = self.inner, self.left
        mask = inner.mask_on(page, follower)
        if inner.need <= left or inner is self._finished:
            return mask
        if inner.outlook is None and (typical := inner.typical()) is not inner:
            # What a typical state has forgotten only makes a key or a word take a few more characters to get round.
            inner.need = 2 * self._outlook(typical, page, follower).costs[-1] + 64
            if inner.need <= left:
                return mask
        outlook = self._outlook(inner, page, follower)
        if inner.need <= left:
            return mask
        self.shaped = True
        return self._narrowed(outlook, page, follower)

    def _outlook(self, state: State, page: Page, follower: Follower) -> Outlook:
        if state.outlook is None:
            costs = {_cost(state, token) for token in self._classes(state, page, follower).delegates}
            state.outlook = Outlook(sorted({1, *costs}), {})
        state.need = state.outlook.costs[-1]
        return state.outlook

    def _classes(self, state: State, page: Page, follower: Follower) -> Classes:
        allowed = self._finished.vocabulary.flags(page.read(state.mask_on(page, follower)))
        allowed[list(self._finished.stops)] = False
        return state.classes(allowed)

    def _narrowed(self, outlook: Outlook, page: Page, follower: Follower) -> MaskRef:
        inner, vocabulary, stops = self.inner, self._finished.vocabulary, self._finished.stops
        cost = outlook.costs[bisect_right(outlook.costs, self.left) - 1]
        way_out = self._way_out()[:1]
        # Plans need not agree: the one after the first token of the witness may be longer than the rest of it.
        needs_witness = way_out and _cost(inner, way_out[0]) > cost
        if (mask := outlook.masks.get(cost, NO_MASK)).page_id is page.id and not needs_witness:
            return mask
        classes = self._classes(inner, page, follower)
        affordable = classes.where((_cost(inner, token) <= cost for token in classes.delegates), vocabulary.size)
        row = switched(vocabulary.row(affordable), stops, inner.can_stop)
        if needs_witness:
            return page.add(switched(row, way_out, True))
        mask = outlook.masks[cost] = page.add(row)
        return mask

    def forced_bytes(self, page: Page, follower: Follower) -> bytes:
        return self.inner.forced_bytes(page, follower)

    def core(self) -> State:
        return self.inner.core()


class Hurried(Budgeted):
    """For a request whose masks take too long: only the known way out is allowed, and that needs no search."""

    __slots__ = ()

    def __init__(self, state: Budgeted) -> None:
        super().__init__(state.inner, state.left, state._witness, True, state._finished)
        self.mask = NO_MASK

    def _allowed(self) -> Collection[int]:
        return self._finished.stops if self.can_stop or self.inner is self._finished else self._way_out()[:1]

    def advance(self, token: int) -> "Hurried | None":
        after = super().advance(token) if token in self._allowed() else None
        return Hurried(after) if after else None

    def compute_mask(self, page: Page, follower: Follower) -> MaskRef:
        return page.add(self._finished.vocabulary.row_of(self._allowed()))


def _cost(state: State, token: int) -> int:
    after = state.advance(token)
    plan = after.plan() if after else None
    return UNKNOWN_NEED if plan is None else len(plan) + 2
