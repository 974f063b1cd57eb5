"""The tokens of a mask that neither complete a bad word nor lead to where one cannot be avoided."""

from typing import Final, final

import numpy as np
from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.bans.automaton import BANNED, BREAK, WordAutomaton
from structout.core.bans.search import CompletionSearch
from structout.core.bans.transitions import TokenTransitions
from structout.core.bans.words import WordList
from structout.core.masks.cache import MaskCache, Masks
from structout.core.masks.rows import RowBuilder
from structout.core.masks.walk import WITH_TARGETS
from structout.core.positions.position import UNBOUNDED, Position
from structout.core.reasoning import count_down
from structout.core.space import StateSpace
from structout.core.states import NO_MASK, State
from structout.errors import GrammarError
from structout.meter import spend

NO_BUDGET: Final = -1
ANY_BUDGET: Final = UNBOUNDED
"""There is a budget, and the tokens that it would need are to be counted."""
_ENTRY_BYTES: Final = 120
_FILTER_KEY: Final = -1
_TARGET_BITS: Final = 24


@final
@mypyc_attr(acyclic=True)
class Verdict:
    """A mask, and what its tokens need of a budget."""

    def __init__(self, mask: i64, need: i64) -> None:
        self.mask = mask
        self.need = need


@final
@mypyc_attr(acyclic=True)
class Candidates:
    """One state's mask, with `left` tokens to go. Most tokens lead to where any word can be got away from.

    The others are *doubtful*. `readings` has each of those with the index of a target that it leads to, sorted.
    """

    def __init__(
        self, state: State, left: i64, mask: i64, need: i64, readings: vec[i64], targets: tuple[Position, ...]
    ) -> None:
        self.state = state
        self.left = left
        self.mask = mask
        self.need = need
        self.readings = readings
        self.targets = targets
        self.by_context: dict[int, Verdict] = {}

    def first_reading(self, token: i64) -> i64:
        """An index of `readings`, or -1 if the token is not doubtful. `bisect` would box each number that it reads."""
        readings = self.readings
        low: i64 = 0
        high: i64 = len(readings)
        while low < high:
            middle = (low + high) >> 1
            if readings[middle] >> _TARGET_BITS < token:
                low = middle + 1
            else:
                high = middle
        return low if low < len(readings) and readings[low] >> _TARGET_BITS == token else -1


@final
class BadWordFilter:
    """One list of bad words, for all grammars of a cache."""

    def __init__(self, words: tuple[str, ...], cache: MaskCache) -> None:
        self._cache = cache
        self._vocabulary = cache.vocabulary
        self.automaton = WordAutomaton(WordList(words, cache.limits))
        self.search = CompletionSearch(self.automaton, cache.vocabulary)
        self._transitions = TokenTransitions(self.automaton, cache.vocabulary)
        self._candidates: dict[int, Candidates] = {}
        self._tight_candidates: dict[tuple[int, int], Candidates] = {}
        self._nbytes: i64 = 0

    def forget(self) -> None:
        self._candidates, self._tight_candidates = {}, {}
        self._nbytes = 0
        self.search.forget()
        self._transitions.forget()

    def after(self, context: i64, token: i64) -> i64:
        text = self._vocabulary.texts[token]
        return self.automaton.feed(context, text) if len(text) else self.automaton.step(context, BREAK)

    def no_way_out(self, position: Position, context: i64) -> GrammarError:
        word = CompletionSearch(self.automaton, self._vocabulary).culprit(position, context)
        culprit = "a bad word" if word is None else f"the bad word {word!r}"
        return GrammarError(f"the grammar leaves no way around {culprit}")

    def known_verdict(self, state: State, context: i64, left: i64) -> Verdict | None:
        """`left` is `NO_BUDGET` or `ANY_BUDGET`."""
        candidates = self._candidates.get(state.id * 2 + (0 if left == NO_BUDGET else 1))
        return None if candidates is None else candidates.by_context.get(context)

    def candidates(self, space: StateSpace, state: State, mask: i64, left: i64, masks: Masks) -> Candidates:
        """`mask` is the state's own."""
        is_tight, key = left != NO_BUDGET and left != ANY_BUDGET, state.id * 2 + (0 if left == NO_BUDGET else 1)
        candidates = self._tight_candidates.get((state.id, left)) if is_tight else self._candidates.get(key)
        if candidates is None or not masks.current.has(candidates.mask):
            candidates = self._find_candidates(space, state, mask, left, masks)
            if state.is_shared and is_tight:
                self._tight_candidates[state.id, left] = candidates
            elif state.is_shared:
                self._candidates[key] = candidates
            if state.is_shared:
                self._nbytes += 2000 + 8 * len(candidates.readings) + 200 * len(candidates.targets)
        return candidates

    def _find_candidates(self, space: StateSpace, state: State, mask: i64, left: i64, masks: Masks) -> Candidates:
        walk = space.walk(state.position, WITH_TARGETS)
        targets = [count_down(target) for target in walk.targets]
        safe: list[int] = []
        unsafe: list[int] = []
        need: i64 = 1
        for index, target in enumerate(targets):
            cost = self._cost(space, self.search.way_from_any_context(target, left != NO_BUDGET), left)
            if cost < UNBOUNDED:
                safe.append(index)
                need = max(need, cost)
            elif left in (NO_BUDGET, ANY_BUDGET) or space.costs.at_most(target, left - 2) <= left - 2:
                unsafe.append(index)
        builder, readings = walk.row(safe), vec[i64]()
        for index in unsafe:
            for token in walk.members(index).members():
                if not builder.has(token):
                    readings = append(readings, token << _TARGET_BITS | index)
        for reading in readings:
            builder.add(reading >> _TARGET_BITS)
        spend(len(readings) // 32)
        builder.row &= masks.read(mask)
        mask = masks.add(space.with_stops(builder, False))
        return Candidates(state, left, mask, need, vec[i64](np.sort(readings)), tuple(targets))

    def _cost(self, space: StateSpace, way: bytes | None, left: i64) -> i64:
        """The budget that a token needs if `way` is to follow it; `UNBOUNDED` if that is more than is left."""
        if way is None or left == NO_BUDGET:
            return UNBOUNDED if way is None else 0
        cost = space.costs.of_text(way) + 2
        return cost if cost <= left and cost < UNBOUNDED else UNBOUNDED

    def verdict(self, space: StateSpace, candidates: Candidates, context: i64, masks: Masks) -> Verdict:
        """The mask after a text that has led to `context`."""
        verdict = candidates.by_context.get(context)
        if verdict is None:
            if context in self._transitions.banned:
                verdict = self._plain_verdict(space, candidates, context, masks)
            else:
                verdict = self._amended_verdict(space, candidates, context, masks)
            candidates.by_context[context] = verdict
            self._nbytes += _ENTRY_BYTES
            if self._nbytes + self.search.nbytes + self._transitions.nbytes > 3 * self._cache.sixteenth:
                self.forget()
        return verdict

    def _plain_verdict(self, space: StateSpace, candidates: Candidates, context: i64, masks: Masks) -> Verdict:
        builder, need = RowBuilder(self._vocabulary.words), candidates.need
        builder.row[:] = masks.read(candidates.mask)
        builder.discard_all(self._transitions.banned[context])
        costs: dict[int, int] = {}
        spend(len(candidates.readings) // 16)
        for reading in candidates.readings:
            token = reading >> _TARGET_BITS
            if builder.has(token):
                cost = self._cost_after(space, candidates, token, self.after(context, token), costs)
                if cost == UNBOUNDED:
                    builder.discard(token)
                else:
                    need = max(need, cost)
        can_stop = candidates.state.position.can_end and self.automaton.may_end(context)
        return Verdict(masks.add(space.with_stops(builder, can_stop)), need)

    def _amended_verdict(self, space: StateSpace, candidates: Candidates, context: i64, masks: Masks) -> Verdict:
        """That of a plain context, with the tokens judged again that lead elsewhere from this one."""
        differences = self._transitions.differences(context)
        plain = self.verdict(space, candidates, differences.plain, masks)
        changed, need = vec[i64](), plain.need
        costs: dict[int, int] = {}
        spend(len(differences.tokens) // 64)
        for at in range(len(differences.tokens)):
            token, end = differences.tokens[at], differences.ends[at]
            is_open = end == BANNED or differences.plain_ends[at] == BANNED or candidates.first_reading(token) >= 0
            if is_open and masks.allows(candidates.mask, token):
                cost = self._cost_after(space, candidates, token, end, costs)
                if cost < UNBOUNDED:
                    need = max(need, cost)
                if (cost < UNBOUNDED) != masks.allows(plain.mask, token):
                    changed = append(changed, token)
        if not len(changed):
            return plain if need == plain.need else Verdict(plain.mask, need)
        key = bytes(memoryview(vec[i64]([_FILTER_KEY, plain.mask]))) + bytes(memoryview(changed))
        mask = masks.find(key)
        if mask == NO_MASK:
            builder = RowBuilder(self._vocabulary.words)
            builder.row[:] = masks.read(plain.mask)
            for token in changed:
                builder.flip(token)
            mask = masks.add(builder.row, key)
        return Verdict(mask, need)

    def _cost_after(
        self, space: StateSpace, candidates: Candidates, token: i64, end: i64, known: dict[int, int]
    ) -> i64:
        """The least `_cost` of the readings of a candidate that leads to the context `end`; 0 if it is in no doubt."""
        if end == BANNED:
            return UNBOUNDED
        at, readings = candidates.first_reading(token), candidates.readings
        least: i64 = 0 if at < 0 else UNBOUNDED
        while 0 <= at < len(readings) and readings[at] >> _TARGET_BITS == token:
            target = readings[at] & (1 << _TARGET_BITS) - 1
            cost: i64 = known.get(end << _TARGET_BITS | target, -1)
            if cost < 0:
                way = self.search.way(candidates.targets[target], end, candidates.left != NO_BUDGET)
                cost = self._cost(space, way, candidates.left)
                known[end << _TARGET_BITS | target] = cost
            least, at = min(least, cost), at + 1
        return least
