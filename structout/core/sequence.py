"""One sequence of tokens: a state of the grammar, with the request's budget and the context of its bad words."""

import logging
from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.bans.automaton import AT_BOUNDARY
from structout.core.bans.filter import ANY_BUDGET, NO_BUDGET, Verdict, WordFilter, known_verdict
from structout.core.bans.lists import BadWords
from structout.core.engine import EngineCursor
from structout.core.history import Checkpoint, History
from structout.core.masks.cache import Masks
from structout.core.masks.rows import Row, RowBuilder
from structout.core.masks.walk import WITH_TARGETS
from structout.core.positions.position import Position
from structout.core.reasoning import ReasoningScript, count_down
from structout.core.space import StateSpace
from structout.core.states import NO_MASK, UNKNOWN_NEED, State
from structout.errors import GrammarError, LimitError, StructoutError
from structout.meter import clock

logger: Final = logging.getLogger("structout.matcher")

_ENDLESS: Final = 1 << 61
"""The tokens that a request with no budget has left: more than any state needs."""
_NEVER: Final = 1 << 62
_REPLAYED: Final = 32
"""Known edges are so quick to follow again that only one state in so many is kept for going back."""
_MOST_OVERTIME: Final = 25
"""A request fails once its masks have overrun `mask_milliseconds` by so many times that limit in all."""
_MOST_FOR_ONE_MASK: Final = 10
"""One mask counts for no more, since it may have built tables that all later requests use."""


@final
class TokenSequence:
    """All that a `Matcher` does. Whatever goes wrong in it sets `error`, and never reaches the step of the others."""

    def __init__(self, space: StateSpace, state: State, script: ReasoningScript | None, words: BadWords | None) -> None:
        # What a warm step reads comes first, to share a cache line.
        self.state = state
        self.space = space
        self.left: i64 = _ENDLESS
        """The tokens that may still come, the stop token included."""
        self.tokens = vec[i64]()
        self._last_mask: i64 = NO_MASK
        self.is_plain = words is None and space.engine is None
        """Whether its mask and its tokens are those of its state, as long as the budget is ample."""
        self._has_budget = False
        self.words = words
        self.error: StructoutError | None = None
        self.script = script
        self._history = History([Checkpoint(0, state)])
        self._context: i64 = AT_BOUNDARY
        self._contexts = vec[i64]()
        """The context of the bad words before each token."""
        self._shaped_at: i64 = _NEVER
        """How many tokens there were when the budget first narrowed a mask."""
        self._overtime = 0.0
        """The milliseconds by which the latest masks have overrun their allowance."""
        self._plans: dict[int, tuple[list[int], int]] | None = None
        """By the number of tokens so far: tokens that finish in time, from an index on. Few steps need one."""
        self._cursor: EngineCursor | None = None

    def begin(self, max_tokens: int | None) -> None:
        """Refuse a request that cannot be finished, and give it its budget."""
        words, position = self.words, self.state.position
        if words is not None and not WordFilter(words, self.space).has_way(position, self._context):
            raise WordFilter(words, self.space).no_way_out(position)
        if max_tokens is None:
            return
        self._has_budget, self.left = True, max(min(max_tokens, UNKNOWN_NEED - 2), 0)
        self._last_mask, self._plans = NO_MASK, None
        if words is None and self.space.costs.at_most(position, self.left - 1) < self.left:
            return
        plan = self._plan_from(position, self._context)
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
        copy = TokenSequence(self.space, self.state, self.script, self.words)
        copy.tokens, copy._history, copy._contexts = self.tokens[:], self._history.copy(), self._contexts[:]
        copy.error, copy.left, copy.is_plain, copy._has_budget = self.error, self.left, self.is_plain, self._has_budget
        copy._context, copy._overtime, copy._shaped_at = self._context, self._overtime, self._shaped_at
        copy._plans = None if self._plans is None else self._plans.copy()
        copy._cursor = None if self._cursor is None else self._cursor.fork()
        return copy

    def fail(self, error: Exception) -> None:
        if not isinstance(error, StructoutError):
            cause, error = error, StructoutError(f"an internal fault ended this request: {type(error).__name__}")
            error.__cause__ = cause
        # A GrammarError may quote a client's bad word.
        why = "no token can continue its text" if isinstance(error, GrammarError) else str(error)
        logger.warning("a matcher failed after %d tokens: %s", len(self.tokens), why)
        self.error, self.state, self.is_plain, self.words = error, self.space.finished, False, None
        self._last_mask = NO_MASK

    # Masks

    def known_mask(self) -> i64:
        """The id of its mask, which may be stale; `NO_MASK` if that takes more than a look-up."""
        if self.is_plain and self.state.need <= self.left:
            return self.state.mask
        if self._last_mask != NO_MASK or self.error is not None:
            return self._last_mask
        if self.words is None:
            return self.state.mask if self.state.need <= self.left else NO_MASK
        verdict = known_verdict(self.words, self.state, self._context, self._ample_budget())
        if verdict is not None and verdict.need <= self.left:
            self._last_mask = verdict.mask
        return self._last_mask

    def mask(self, masks: Masks) -> i64:
        mask = self.known_mask()
        if self.error is None and (mask == masks.empty or not (masks.current.has(mask) or masks.scratch.has(mask))):
            now = clock.now if self._overtime else clock.wall  # The cheaper clock will do until a mask has been slow.
            started = now()
            try:
                mask = self._compute_mask(masks)
                self._check_time(1000 * (now() - started))
            except Exception as error:
                self.fail(error)
        if self.error is not None:
            return self._grammar_mask(masks)
        return mask

    def ruled_out_by_budget(self, masks: Masks) -> Row | None:
        """The tokens that its mask would also allow if the budget were ample; None if there are none."""
        mask = self.mask(masks)
        if self._shaped_at == _NEVER or self.error is not None or self.is_finished():
            return None
        return _difference(self._ample_mask(masks), mask, masks)

    def ruled_out_by_bad_words(self, masks: Masks) -> Row | None:
        """The tokens that the grammar allows and the bad words do not; None if there are none."""
        self.mask(masks)
        if self.words is None or self.is_finished():
            return None
        return _difference(self._grammar_mask(masks), self._ample_mask(masks), masks)

    def _grammar_mask(self, masks: Masks) -> i64:
        """Before the budget and the bad words have had their say. Bad words count for themselves what they need."""
        return self.space.mask(self.state, masks, self._ask_engine, self._has_budget and self.words is None)

    def _ample_mask(self, masks: Masks) -> i64:
        """The mask that it would have if the budget were ample."""
        mask = self._grammar_mask(masks)
        return mask if self.words is None else self._filtered(self.words, mask, self._ample_budget(), masks).mask

    def _ample_budget(self) -> i64:
        return ANY_BUDGET if self._has_budget else NO_BUDGET

    def _compute_mask(self, masks: Masks) -> i64:
        space, state, words = self.space, self.state, self.words
        mask = ample = self._grammar_mask(masks)
        if state is space.finished:
            return mask
        if words is not None:
            verdict = self._filtered(words, mask, self._ample_budget(), masks)
            ample = verdict.mask
            mask = self._filtered(words, mask, self.left, masks).mask if verdict.need > self.left else ample
            if mask == masks.empty and not self._has_budget:
                with space.meter():
                    raise WordFilter(words, space).no_way_out(state.position)
        elif self._has_budget and space.need(state) > self.left:
            mask = space.narrowed(state, mask, self.left, masks)
        if mask == masks.empty:
            mask = self._mask_of_plan(masks)
        if _difference(ample, mask, masks) is not None:
            self._shaped_at = min(self._shaped_at, len(self.tokens))
        self._last_mask = mask
        return mask

    def _filtered(self, words: BadWords, mask: i64, left: i64, masks: Masks) -> Verdict:
        with self.space.meter():
            return WordFilter(words, self.space, left).verdict(self.state, mask, self._context, masks)

    def _ask_engine(self) -> Row | None:
        if self._cursor is None and self.space.engine is not None:
            self._cursor = self.space.engine.cursor()
        return None if self._cursor is None else self._cursor.mask_after(self.answer())

    def _check_time(self, milliseconds: float) -> None:
        """A whole batch waits for its slowest mask, so a request fails if its masks are slow again and again."""
        allowed = self.space.cache.limits.mask_milliseconds
        self._overtime = max(self._overtime + min(milliseconds - allowed, float(_MOST_FOR_ONE_MASK * allowed)), 0.0)
        if milliseconds > allowed and self._overtime >= _MOST_OVERTIME * allowed and not self.is_finished():
            reason = f"this request's masks take more than {allowed:,} ms each: its grammar is too ambiguous or complex"
            raise LimitError(reason, "mask_milliseconds")

    # The way out under a budget

    def can_finish_within(self, max_tokens: i64) -> bool:
        costs, position = self.space.costs, self.state.position
        if self.words is None and costs.bytes_are_tokens and position.bound() < max_tokens:
            return True
        with self.space.meter():
            if self.words is None and costs.at_most(position, max_tokens - 1) < max_tokens:
                return True
            plan = self._plan_from(position, self._context)
        return plan is not None and len(plan) < max_tokens

    def _mask_of_plan(self, masks: Masks) -> i64:
        """Only the next token of a way that is known to finish in time."""
        builder = RowBuilder(self.space.vocabulary.words)
        if not self.can_stop():
            with self.space.meter():
                plan, index = self._plan()
            if self._plans is None:
                self._plans = {}
            self._plans[len(self.tokens)] = (plan, index)
            builder.add(plan[index])
        return masks.add(self.space.with_stops(builder, self.can_stop()), None, False)

    def _plan(self) -> tuple[list[int], int]:
        """The last token was allowed because of some way to finish after it. As a rule that is the usual closing."""
        count = len(self.tokens)
        earlier = None if self._plans is None else self._plans.get(count - 1)
        if earlier is not None and earlier[0][earlier[1]] == self.tokens[count - 1]:
            return earlier[0], earlier[1] + 1
        plan = self._plan_from(self.state.position, self._context)
        if (plan is None or len(plan) >= self.left) and count:
            walk = self.space.walk(self._state_after(count - 1).position, WITH_TARGETS)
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
        return WordFilter(self.words, self.space).plan(position, context)

    # Tokens

    def accept(self, token: i64) -> bool:
        """Take a token that the model has written, if it is allowed. The grammar's habits learn from it."""
        state = self.state
        if not self.step(token):
            return False
        if token != state.taught and state is not self.state:
            self.space.learn(state, token)
        return True

    def step(self, token: i64, is_guess: bool = False) -> bool:
        """Take one token, if it is allowed. An error only refuses a guess, since the model may never go that way."""
        space, state = self.space, self.state
        if not 0 <= token < space.vocabulary.size:
            return False
        after = space.known_successor(state, token) if self.is_plain and state.need <= self.left else None
        if after is None:
            try:
                after = self._successor(token)
            except Exception as error:
                if not is_guess:
                    self.fail(error)
            if after is None:
                return False
        if not state.is_shared or len(self.tokens) % _REPLAYED == 0:
            self.mark()
        self.tokens = append(self.tokens, token)
        self.state, self.left, self._last_mask = after, self.left - 1, NO_MASK
        if self.words is not None:
            self._contexts = append(self._contexts, self._context)
            self._context = self.words.after(self._context, token)
        return True

    def _successor(self, token: i64) -> State | None:
        space, state = self.space, self.state
        if state is space.finished:
            return None
        if not (self.is_plain and (not self._has_budget or space.need(state) <= self.left)):
            # The mask has the last word, so that the two never disagree.
            masks = space.cache.masks
            mask = masks.live(self.known_mask())
            if mask == NO_MASK or mask == masks.empty:
                masks = space.cache.trim()
                mask = self._compute_mask(masks)
            if not masks.allows(mask, token):
                return None
        return space.successor(state, token)

    def take(self, tokens: list[int], as_written: bool = False) -> int:
        """Take tokens up to the first that is not allowed, and say how many. Unless `as_written`, they are a trial."""
        if not as_written:
            self.mark()
        for taken, token in enumerate(tokens):
            if not (0 <= token < 1 << 31 and (self.accept(token) if as_written else self.step(token))):
                return taken
        return len(tokens)

    def mark(self) -> None:
        """Make it quick to come back to this place."""
        self._history.add(len(self.tokens), self.state)

    def undo(self, count: i64) -> None:
        """An error stays."""
        if not count:
            return
        length = len(self.tokens) - count
        for later in range(length + count, length, -1):
            self.tokens = pop(self.tokens)[0]
            if self.words is not None:
                self._contexts, self._context = pop(self._contexts)
            if self._plans is not None:
                self._plans.pop(later, None)
        self._history.cut(length)
        self.left, self._last_mask = self.left + count, NO_MASK
        if self._shaped_at > length:
            self._shaped_at = _NEVER
        try:
            if self.error is None:
                self.state = self._state_after(length)
        except Exception as error:
            self.fail(error)

    def _state_after(self, count: i64) -> State:
        checkpoint = self._history.before(count)
        state = checkpoint.state
        for at in range(checkpoint.count, count):
            state = self.space.successor(state, self.tokens[at]) or state
        return state


def _difference(wider: i64, narrower: i64, masks: Masks) -> Row | None:
    """The tokens of one mask that another lacks. Two ids may be of equal rows, in two tables."""
    row = None if wider == narrower else masks.read(wider) & ~masks.read(narrower)
    return row if row is not None and row.any() else None


@mypyc_attr(allow_interpreted_subclasses=True)
class SequenceHolder:
    """The base of `Matcher`, so that a step finds each sequence without a look-up by name."""

    def __init__(self, sequence: TokenSequence) -> None:
        self._sequence = sequence
