"""Masks for grammars that can cut a token into terminals in very many ways.

A walk follows each cut apart. In a scan all readings of a text step together, as the states of a lazy automaton. So
each node of the trie is visited once, at the price of visiting every node that is allowed.
"""

from contextlib import suppress
from typing import Final, final

from mypy_extensions import i64

from structout.core.masks.automaton import DEAD, START, LazyAutomaton
from structout.core.masks.rows import TokenSet
from structout.core.masks.scan import Scan
from structout.core.masks.splits import SplitTable
from structout.core.masks.vocabulary import filled
from structout.core.masks.walk import TOKENS_ONLY, Walk
from structout.core.positions.lexemes import Lexeme
from structout.core.positions.position import CONTEXT_FREE, END, Position, Stack, union
from structout.meter import TooLarge, at_most, spend

_PATIENCE: Final = 20_000
"""After so many steps of one walk, a scan is likely to be faster."""
_FEW_NODES: Final = 20_000
"""After a scan that has visited fewer, the next mask does not try a walk first."""
_MOST_NEW_STATES: Final = 1500
_MOST_KEPT_STATES: Final = 3000
_STATE_BYTES: Final = 3000


@final
class Walker:
    """Finds the tokens that the positions of one grammar allow, by a walk or by a scan."""

    def __init__(self, splits: SplitTable, work: int) -> None:
        self._splits = splits
        self._patience = min(work, _PATIENCE)
        self._idle: list[_PositionAutomaton] = []
        """Two threads never share one."""
        self._prefers_scans = False
        self._has_too_many_states = False

    def nbytes(self) -> i64:
        return _STATE_BYTES * sum([int(automaton.size) for automaton in self._idle]) if self._idle else 0

    def forget(self) -> None:
        self._idle = []

    def walk(self, position: Position, mode: i64) -> Walk:
        if position.flags & CONTEXT_FREE == 0 or self._has_too_many_states:
            return Walk(self._splits, position, mode)
        if not self._prefers_scans:
            with suppress(TooLarge), at_most(self._patience):
                return Walk(self._splits, position, mode)
            # Within a value, the work went into the states of its patterns. An automaton would only have more.
            if not any(_is_terminal(front) for front in position.fronts()):
                return Walk(self._splits, position, mode)
        return Walk(self._splits, position, mode, None, self._scan(position, mode != TOKENS_ONLY))

    def _scan(self, start: Position, by_target: bool) -> list[tuple[TokenSet, Position]] | None:
        """The allowed tokens, with where they lead if `by_target`. None if they lead to too many places."""
        idle = self._idle
        automaton = idle.pop() if idle else _PositionAutomaton()
        automaton.most = automaton.size + _MOST_NEW_STATES
        try:
            scan = Scan(self._splits.vocabulary.trie, filled(1, 0), automaton, automaton.state_of(start))
        except TooLarge:
            self._has_too_many_states = True
            return None
        self._prefers_scans = scan.visits < _FEW_NODES
        if automaton.size <= _MOST_KEPT_STATES:
            idle.append(automaton)
        if not by_target:
            return [(scan.tokens_of(scan.reached()), start)]
        return [(scan.tokens_of(filled(1, state)), automaton.positions[state]) for state in scan.reached()]


def _is_terminal(front: Stack) -> bool:
    return isinstance(front.top, Lexeme) and isinstance(front.below, Stack) and front.below.top.is_group


@final
class _PositionAutomaton(LazyAutomaton):
    """Its states are `positions`. It raises `TooLarge` rather than have more than `most`."""

    def __init__(self) -> None:
        super().__init__()
        self.positions: list[Position] = [END, END]
        self.most: i64 = 0
        self._states: dict[int, int] = {int(END.hash): START}
        self._fronts: dict[int, tuple[tuple[Stack, bytes], ...]] = {}

    def state_of(self, position: Position) -> i64:
        state = self._states.get(position.hash)
        if state is None or not self.positions[state].equals(position):
            if self.size > self.most:
                raise TooLarge
            state = self._states[position.hash] = self.new_state()
            self.positions.append(position)
        return state

    def find_target(self, state: i64, label: i64) -> i64:
        fronts = self._fronts.get(state)
        if fronts is None:
            fronts = self._open(state)
        spend(2 + len(fronts) // 16)
        after = union([front.top.step(label, front.below) for front, wanted in fronts if label in wanted])
        return DEAD if after is None else self.state_of(after)

    def _open(self, state: i64) -> tuple[tuple[Stack, bytes], ...]:
        """Each reading takes few bytes, so it pays to ask once which those are."""
        fronts = self._fronts[state] = tuple([(one, one.top.next_bytes()) for one in self.positions[state].fronts()])
        is_wanted = filled(256, 0)
        for _, wanted in fronts:
            for at in range(len(wanted)):
                is_wanted[wanted[at]] = 1
        for byte in range(i64(256)):
            if not is_wanted[byte]:
                self.link(state, byte, DEAD)
        return fronts
