"""The states of one grammar: its positions at the ends of tokens, with what is known of each. Requests share them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Final, final

from mypy_extensions import i64

from structout.core.engine import Engine
from structout.core.masks.cache import NO_MASK, CacheGeneration, CacheOwner, MaskCache
from structout.core.masks.readings import PositionAutomaton
from structout.core.masks.rows import Row, RowBuilder
from structout.core.masks.walk import TOKENS_ONLY, WITH_BOUND, WITH_TARGETS, Walk
from structout.core.positions.lexemes import Lexeme
from structout.core.positions.position import (
    BEFORE_ANSWER,
    CONTEXT_FREE,
    COUNTS_TOKENS,
    END,
    NAMES_TOKENS,
    PRIVATE,
    TOKEN,
    UNBOUNDED,
    Fork,
    Position,
    Stack,
)
from structout.core.positions.tokens import count_token
from structout.core.reasoning import count_down
from structout.core.states import UNKNOWN_NEED, EdgeTable, State
from structout.core.token_costs import TokenCosts
from structout.errors import GrammarError
from structout.meter import Meter, TooLarge, at_most

_STATE_BYTES: Final = 600
_BRANCH_BYTES: Final = 300
_ENTRY_BYTES: Final = 100
_PATIENCE: Final = 20_000
"""After so many steps of one walk through splits, a `PositionAutomaton` is likely to be faster."""
_FEW_NODES: Final = 20_000


@final
class StateSpace(CacheOwner):
    """The known states of one grammar for one set of stop tokens, and the masks of each."""

    def __init__(self, cache: MaskCache, stops: frozenset[int], engine: Engine | None) -> None:
        super().__init__()
        self.cache = cache
        self.vocabulary = cache.vocabulary
        self.stops = stops
        self.engine = engine
        self.costs = TokenCosts(cache.vocabulary, stops)
        self.finished = State(END)
        """After the stop token. Its mask offers stop tokens: a row that allows nothing turns logits into NaN."""
        self.finished.need = 0
        self._named_engine: i64 = 0 if engine is None else engine.named
        self._automata: list[PositionAutomaton] = []
        self._prefers_automaton = False
        self._has_too_many_states = False
        self.key: i64 = cache.number_of(stops) << 3 | self._named_engine << 1
        lengths = self.vocabulary.plain_lengths
        # A stop token that is plain characters too must not be taken for others of its length.
        self._lengths = bytes(len(lengths)) if any(lengths[token] for token in stops) else lengths
        self._states: dict[int, State] = {}
        self._edges = EdgeTable()
        self._narrowed: dict[tuple[int, int], int] = {}

    def forget(self) -> None:
        self._states, self._edges, self._narrowed, self._automata = {}, EdgeTable(), {}, []
        self.costs.forget()

    def state_at(self, position: Position) -> State:
        if position.flags & PRIVATE:
            return State(position)
        state = self._states.get(position.hash)
        if state is None or not state.position.equals(position):
            state = self._states[position.hash] = State(position)
            branches = len(position.branches) if isinstance(position, Fork) else 0
            self.cache.charge(self, _STATE_BYTES + _BRANCH_BYTES * branches)
        return state

    def known_successor(self, state: State, token: i64) -> State | None:
        """`token` is within the vocabulary."""
        if state.loops and self._lengths[token]:
            return state
        return self._edges.get(self._edge(state, token))

    def _edge(self, state: State, token: i64) -> i64:
        length: i64 = self._lengths[token] if state.counts_chars else 0
        return state.id * (self.vocabulary.size + 256) + (length if length else 256 + token)

    def successor(self, state: State, token: i64) -> State | None:
        """The state after a token, or None if the grammar does not allow it."""
        after = self.known_successor(state, token)
        if after is not None or state is self.finished:
            return after
        if token in self.stops:
            after = self.finished if state.position.can_end else None
        else:
            with Meter(self.cache.limits):
                position = self._take(state.position, token)
                if position is not None:
                    after = state if position.equals(state.position) else self.state_at(position)
        if after is state and state.counts_chars and self._lengths[token]:
            state.loops = True
        elif after is not None and after.is_shared and state.is_shared:
            self._edges.add(self._edge(state, token), after)
            self.cache.charge(self, _ENTRY_BYTES)
        return after

    def _take(self, position: Position, token: i64) -> Position | None:
        text = self.vocabulary.texts[token]
        is_named = position.flags & NAMES_TOKENS or (not text and token in self.vocabulary.specials)
        after = position.step(TOKEN + token) if is_named else None
        if after is None and text:
            after = position.feed(text)
        if after is not None and after.flags & COUNTS_TOKENS:
            after = count_token(after)
        return count_down(after) if after is not None and after.flags & BEFORE_ANSWER else after

    def mask(self, state: State, generation: CacheGeneration, ask: Callable[[], Row | None], with_need: bool) -> i64:
        """The grammar's own mask. `ask` gives the engine's, for a sequence that has led to this state."""
        if generation.has(state.mask):
            return state.mask
        walk = self._measure(state) if with_need and state.need == UNKNOWN_NEED else self._walk(state, TOKENS_ONLY)
        key = walk.key(self.key + (1 if state.position.can_end else 0))
        mask = generation.by_key.get(key, NO_MASK)
        if mask == NO_MASK:
            builder = walk.row()
            in_answer = state.position.flags & BEFORE_ANSWER == 0 and state is not self.finished
            row = ask() if self._named_engine and in_answer else None
            if row is None:
                self.cache.masks_from_core += 1
            else:
                builder.row &= row
                self.cache.masks_from_engine += 1
            mask = generation.add(self.with_stops(builder, state.position.can_end), key)
        if mask == generation.empty:
            raise GrammarError("no token of the vocabulary can continue this text")
        state.mask = mask
        return mask

    def _walk(self, state: State, mode: i64) -> Walk:
        with Meter(self.cache.limits):
            return self.walk(state.position, mode)

    def walk(self, position: Position, mode: i64) -> Walk:
        """Through splits, unless the grammar has so many readings that an automaton over them is faster."""
        if position.flags & CONTEXT_FREE == 0 or self._has_too_many_states:
            return Walk(self.cache.splits, position, mode)
        if not self._prefers_automaton:
            with suppress(TooLarge), at_most(min(self.cache.limits.work, _PATIENCE)):
                return Walk(self.cache.splits, position, mode)
            # Within a value, the work went into the states of its patterns. An automaton would only have more.
            if not any(_is_terminal(front) for front in position.fronts()):
                return Walk(self.cache.splits, position, mode)
        automata = self._automata  # Two threads never share one.
        automaton = automata.pop() if automata else PositionAutomaton(self.vocabulary)
        before = automaton.nbytes()
        found = automaton.walk(position, mode != TOKENS_ONLY)
        self._has_too_many_states, self._prefers_automaton = found is None, automaton.visits < _FEW_NODES
        if found is not None:
            automata.append(automaton)
            self.cache.charge(self, max(automaton.nbytes() - before, 0))
        return Walk(self.cache.splits, position, mode, None, found)

    def with_stops(self, builder: RowBuilder, can_stop: bool) -> Row:
        """A stop token is no text, and is allowed just when the text is complete."""
        for token in self.stops:
            if can_stop:
                builder.add(token)
            else:
                builder.discard(token)
        return builder.row

    def need(self, state: State) -> i64:
        if state.need == UNKNOWN_NEED:
            self._measure(state)
        return state.need

    def _measure(self, state: State) -> Walk:
        walk = self._walk(state, WITH_BOUND)
        # The token itself and the stop token come on top.
        state.need = walk.bound + 2 if self.costs.bytes_are_tokens and walk.bound < UNBOUNDED else UNKNOWN_NEED - 1
        self.cache.charge(self, 2 * min(walk.bound, 1024) if state.is_shared else 1)  # Its frames keep their closings.
        return walk

    def narrowed(self, state: State, mask: i64, left: i64, generation: CacheGeneration) -> i64:
        """Of the state's `mask`, the tokens after which the text can be finished within `left` tokens in all."""
        known = self._narrowed.get((state.id, left), NO_MASK)
        if generation.has(known):
            return known
        before = self.costs.nbytes
        with Meter(self.cache.limits):
            walk = self.walk(state.position, WITH_TARGETS)
            costs = [self.costs.at_most(target, left - 2) for target in walk.targets]
            chosen = [index for index, cost in enumerate(costs) if cost <= left - 2]
            if len(chosen) == len(costs):
                state.need = min(state.need, max([-1, *costs]) + 2)
            else:
                builder = walk.row(chosen)
                builder.row &= generation.read(mask)
                mask = generation.add(self.with_stops(builder, state.position.can_end))
                if state.is_shared:
                    self._narrowed[state.id, left] = mask
        self.cache.charge(self, 2 * _ENTRY_BYTES + max(self.costs.nbytes - before, 0))
        return mask


def _is_terminal(front: Stack) -> bool:
    return isinstance(front.top, Lexeme) and isinstance(front.below, Stack) and front.below.top.is_group
