"""One sequence of tokens: a state of the grammar, with the request's budget and the context of its bad words."""

import logging
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.bans.automaton import AT_BOUNDARY
from structout.core.bans.filter import ANY_BUDGET, NO_BUDGET, BadWordFilter, Candidates, Verdict
from structout.core.engine import EngineCursor
from structout.core.masks.cache import NO_MASK, CacheGeneration
from structout.core.masks.rows import Row, RowBuilder
from structout.core.masks.table import UNCONSTRAINED
from structout.core.masks.walk import WITH_TARGETS
from structout.core.positions.position import Position
from structout.core.reasoning import ReasoningScript, count_down
from structout.core.space import StateSpace
from structout.core.states import UNKNOWN_NEED, State
from structout.errors import GrammarError, LimitError, StructoutError
from structout.meter import Meter, clock

logger: Final = logging.getLogger("structout.matcher")

_ENDLESS: Final = 1 << 61
"""The tokens that a request with no budget has left: more than any state needs."""
_NEVER: Final = 1 << 62
_RECENT: Final = 64
_CHECKPOINT: Final = 256
_MASKS_ON_CREDIT: Final = 25


@final
class TokenSequence:
    """All that a `Matcher` does. Whatever goes wrong in it sets `error`, and never reaches the step of the others."""

    def __init__(
        self, space: StateSpace, state: State, script: ReasoningScript | None, words: BadWordFilter | None
    ) -> None:
        self.space = space
        self.state = state
        self.script = script
        self.words = words
        self.tokens = vec[i64]()
        self.error: StructoutError | None = None
        self.left: i64 = _ENDLESS
        """The tokens that may still come, the stop token included."""
        self.is_plain = words is None
        """Whether its mask is that of its state, as long as the budget is ample."""
        self._has_budget = False
        self._context: i64 = AT_BOUNDARY
        # What came before each token. A state is None where it is left to be found again.
        self._states: list[State | None] = []
        self._contexts = vec[i64]()
        # How many tokens there were when the budget first narrowed a mask, and when the masks became too slow.
        self._shaped_at: i64 = _NEVER
        self._hurried_at: i64 = _NEVER
        self._debt = -1.0
        """The milliseconds by which the latest masks have overrun their allowance; negative until one has been slow."""
        self._plans: dict[int, tuple[list[int], int]] | None = None
        """By the number of tokens so far: tokens that finish in time, from an index on. Few steps need one."""
        self._last_mask: i64 = NO_MASK
        self._candidates: Candidates | None = None
        self._cursor: EngineCursor | None = None

    def begin(self, max_tokens: int | None) -> None:
        """Refuse a request that cannot be finished, and give it its budget."""
        words, position = self.words, self.state.position
        if words is not None and words.search.way(position, AT_BOUNDARY, False) is None:
            raise words.no_way_out(position, AT_BOUNDARY)
        if max_tokens is None:
            return
        self._has_budget, self.left = True, max(min(max_tokens, UNKNOWN_NEED - 2), 0)
        if words is None and self.space.costs.at_most(position, self.left - 1) < self.left:
            return
        plan = self._plan_from(position, AT_BOUNDARY)
        if plan is None:
            reason = "the shortest answer is too long, or cannot be spelled with this vocabulary"
            raise LimitError(reason, "max_tokens")
        if (needed := len(plan) + 1) > max_tokens:
            reason = f"the shortest answer takes {needed:,} tokens with its stop token, and {max_tokens:,} are allowed"
            raise LimitError(reason, "max_tokens", needed)

    def is_finished(self) -> bool:
        return self.state is self.space.finished and self.error is None

    def can_stop(self) -> bool:
        if self.error is not None or not self.state.position.can_end:
            return False
        return self.words is None or self.is_finished() or self.words.automaton.may_end(self._context)

    def is_shaped(self) -> bool:
        return self._shaped_at != _NEVER and self.error is None

    def token_list(self) -> list[int]:
        return [int(token) for token in self.tokens]

    def answer(self) -> list[int]:
        """The tokens of the grammar's own text, once any thought is over."""
        return self.token_list() if self.script is None else self.script.answer_in(self.token_list())

    def fork(self) -> "TokenSequence":
        twin = TokenSequence(self.space, self.state, self.script, self.words)
        twin.tokens, twin._states, twin._contexts = self.tokens[:], self._states.copy(), self._contexts[:]
        twin.error, twin.left, twin.is_plain, twin._has_budget = self.error, self.left, self.is_plain, self._has_budget
        twin._context, twin._debt = self._context, self._debt
        twin._shaped_at, twin._hurried_at = self._shaped_at, self._hurried_at
        twin._plans = None if self._plans is None else self._plans.copy()
        twin._cursor = None if self._cursor is None else self._cursor.fork()
        return twin

    # Masks

    def known_mask(self) -> i64:
        """The id of its mask, which may be stale; `NO_MASK` if that takes more than a look-up."""
        if self.is_plain and self.state.need <= self.left:
            return self.state.mask
        if self._last_mask != NO_MASK or self.words is None or self._hurried_at != _NEVER:
            return self._last_mask
        verdict = self.words.known_verdict(self.state, self._context, ANY_BUDGET if self._has_budget else NO_BUDGET)
        if verdict is not None and verdict.need <= self.left:
            self._last_mask = verdict.mask
        return self._last_mask

    def mask(self, generation: CacheGeneration) -> i64:
        mask = self.known_mask()
        if self.error is None and not (generation.has(mask) and mask != generation.empty):
            started = clock.now()
            try:
                mask = self._compute_mask(generation)
                if self._overdraws(1000 * (clock.now() - started)):
                    self._hurry()
                    mask = self._compute_mask(generation)
            except Exception as error:
                self.fail(error)
        if self.error is not None:
            return self.space.mask(self.space.finished, generation, self._ask_engine, False)
        return mask

    def ruled_out_by_budget(self, generation: CacheGeneration) -> Row | None:
        """The tokens that its mask would also allow if the budget were ample; None if there are none."""
        mask = self.mask(generation)
        if self._shaped_at == _NEVER or self.error is not None or self.is_finished():
            return None
        ample = generation.base + UNCONSTRAINED  # The grammar's own mask is too slow for a request that is hurried.
        if self._hurried_at == _NEVER:
            ample = self.space.mask(self.state, generation, self._ask_engine, False)
            if self.words is not None:
                with Meter(self.space.cache.limits):
                    ample = self._filtered(self.words, ample, ANY_BUDGET, generation).mask
        return None if ample == mask else generation.read(ample) & ~generation.read(mask)

    def _compute_mask(self, generation: CacheGeneration) -> i64:
        space, state, words = self.space, self.state, self.words
        if state is space.finished:
            return space.mask(state, generation, self._ask_engine, False)
        mask = ample = generation.empty
        if self._hurried_at == _NEVER:
            mask = ample = space.mask(state, generation, self._ask_engine, self._has_budget and words is None)
            if words is not None:
                with Meter(space.cache.limits):
                    verdict = self._filtered(words, mask, ANY_BUDGET if self._has_budget else NO_BUDGET, generation)
                    ample = verdict.mask
                    if verdict.need > self.left:
                        verdict = self._filtered(words, mask, self.left, generation)
                    mask = verdict.mask
                    if mask == generation.empty and not self._has_budget:
                        raise words.no_way_out(state.position, self._context)
            elif self._has_budget and space.need(state) > self.left:
                mask = space.narrowed(state, mask, self.left, generation)
        if mask == generation.empty:
            mask = self._mask_of_plan(generation)
        if mask != ample:
            self._shaped_at = min(self._shaped_at, len(self.tokens))
        self._last_mask = mask
        return mask

    def _filtered(self, words: BadWordFilter, mask: i64, left: i64, generation: CacheGeneration) -> Verdict:
        candidates = self._candidates
        if candidates is None or candidates.state is not self.state or candidates.left != left:
            candidates = None
        if candidates is None or not generation.has(candidates.mask):
            candidates = self._candidates = words.candidates(self.space, self.state, mask, left, generation)
        return words.verdict(self.space, candidates, self._context, generation)

    def _ask_engine(self) -> Row | None:
        if self._cursor is None and self.space.engine is not None:
            self._cursor = self.space.engine.cursor()
        return None if self._cursor is None else self._cursor.mask_after(self.answer())

    def _overdraws(self, milliseconds: float) -> bool:
        """A whole batch waits for its slowest mask, and no engine's own limits bound the time that one takes."""
        allowed = self.space.cache.limits.mask_milliseconds
        if self._debt < 0:
            self._debt = 0.0 if milliseconds > allowed else -1.0
            return False
        self._debt = max(self._debt + milliseconds - allowed, 0.0)
        return self._debt > _MASKS_ON_CREDIT * allowed and self._hurried_at == _NEVER and not self.is_finished()

    def _hurry(self) -> None:
        """End a request that is too slow: with a valid answer if it has a budget, which knows the way to one."""
        allowed = self.space.cache.limits.mask_milliseconds
        reason = f"this request's masks take more than {allowed:,} ms each: its grammar is too ambiguous or complex"
        if not self._has_budget:
            raise LimitError(reason, "mask_milliseconds")
        logger.warning("an answer is led to its end after %d tokens: %s", len(self.tokens), reason)
        self._hurried_at, self.is_plain = len(self.tokens), False

    def fail(self, error: Exception) -> None:
        if not isinstance(error, StructoutError):
            cause, error = error, StructoutError(f"an internal fault ended this request: {type(error).__name__}")
            error.__cause__ = cause
        # A GrammarError may quote a client's bad word.
        why = "no token can continue its text" if isinstance(error, GrammarError) else str(error)
        logger.warning("a matcher failed after %d tokens: %s", len(self.tokens), why)
        self.error, self.state, self.is_plain, self.words = error, self.space.finished, False, None
        self._last_mask = NO_MASK

    # The way out under a budget

    def _mask_of_plan(self, generation: CacheGeneration) -> i64:
        """Only the next token of a way that is known to finish in time."""
        builder = RowBuilder(self.space.vocabulary.words)
        if not self.can_stop():
            with Meter(self.space.cache.limits):
                plan, index = self._plan()
            if self._plans is None:
                self._plans = {}
            self._plans[len(self.tokens)] = (plan, index)
            builder.add(plan[index])
        return generation.add(self.space.with_stops(builder, self.can_stop()))

    def _plan(self) -> tuple[list[int], int]:
        """The last token was allowed because of some way to finish after it. As a rule that is the usual closing."""
        count = len(self.tokens)
        earlier = None if self._plans is None else self._plans.get(count - 1)
        if earlier is not None and earlier[0][earlier[1]] == self.tokens[count - 1]:
            return earlier[0], earlier[1] + 1
        plan = self._plan_from(self.state.position, self._context)
        before = self._states[count - 1] if count else None
        if (plan is None or len(plan) >= self.left) and before is not None:
            walk = self.space.walk(before.position, WITH_TARGETS)
            for index, target in enumerate(walk.targets):
                if self.tokens[count - 1] in walk.members(index).members():
                    other = self._plan_from(count_down(target), self._context)
                    plan = other if other is not None and (plan is None or len(other) < len(plan)) else plan
        if not plan or len(plan) >= self.left:
            raise LimitError("no way was found to finish within the tokens that are left", "max_tokens")
        return plan, 0

    def _plan_from(self, position: Position, context: i64) -> list[int] | None:
        if self.words is None:
            return self.space.costs.spell(position.closing())
        search = self.words.search
        ways = [search.way(position, context, True), search.way_from_any_context(position, True)]
        plans = [plan for plan in [self.space.costs.spell(way) for way in ways] if plan is not None]
        return min(plans, key=len) if plans else None

    # Tokens

    def step(self, token: i64) -> bool:
        """Take one token, if it is allowed."""
        space, state = self.space, self.state
        if not 0 <= token < space.vocabulary.size:
            return False
        after = space.known_successor(state, token) if self.is_plain and state.need <= self.left else None
        if after is None:
            try:
                after = self._successor(token)
            except Exception as error:
                self.fail(error)
            if after is None:
                return False
        self._move(after, token)
        return True

    def _successor(self, token: i64) -> State | None:
        space, state = self.space, self.state
        if state is space.finished:
            return None
        if not (self.is_plain and (not self._has_budget or space.need(state) <= self.left)):
            # The mask has the last word, so that the two never disagree.
            mask, generation = self.known_mask(), space.cache.generation
            if not generation.has(mask) or mask == generation.empty:
                generation = space.cache.trim()
                mask = self._compute_mask(generation)
            if not generation.allows(mask, token):
                return None
        return space.successor(state, token)

    def _move(self, after: State, token: i64) -> None:
        self._states.append(self.state)
        self.tokens = append(self.tokens, token)
        self.state, self.left, self._last_mask = after, self.left - 1, NO_MASK
        if self.words is not None:
            self._contexts = append(self._contexts, self._context)
            self._context = self.words.after(self._context, token)
        # A state of one's own holds much that the next one has replaced.
        if not after.is_shared and (old := len(self._states) - _RECENT) > 0 and old % _CHECKPOINT:
            self._states[old] = None

    def take(self, tokens: list[int]) -> int:
        """Take tokens up to the first that is not allowed, and say how many."""
        for taken, token in enumerate(tokens):
            if not (0 <= token < 1 << 31 and self.step(token)):
                return taken
        return len(tokens)

    def undo(self, count: i64) -> None:
        """An error stays."""
        if not count:
            return
        length = len(self.tokens) - count
        start = length if self.error is not None else max(length - 1, 0)
        while self.error is None and self._states[start] is None:
            start -= 1
        state, replay = self._states[start], self.tokens[start:length]
        if self.error is None and state is not None:
            self.state, self.left = state, self.left + len(self.tokens) - start
            if self.words is not None:
                self._context, self._contexts = self._contexts[start], self._contexts[:start]
        self.tokens, self._last_mask = self.tokens[:start], NO_MASK
        del self._states[start:]
        if self._shaped_at > length:
            self._shaped_at = _NEVER
        if self._hurried_at > length:
            self._hurried_at, self.is_plain = _NEVER, self.words is None and self.error is None
        if self._plans is not None:
            for later in range(length + 1, length + count + 1):
                self._plans.pop(later, None)
        try:
            for token in replay:
                self._move(self.space.successor(self.state, token) or self.state, token)
        except Exception as error:
            self.fail(error)


@mypyc_attr(allow_interpreted_subclasses=True)
class SequenceHolder:
    """The base of `Matcher`, so that a step finds each sequence without a look-up by name."""

    def __init__(self, sequence: TokenSequence) -> None:
        self._sequence = sequence
