"""Masks for grammars that can cut a token into terminals in very many ways.

A walk follows each cut apart. In a scan all readings of a text step together, as the states of a lazy automaton. So
each node of the trie is visited once, at the price of visiting every node that is allowed.
"""

from contextlib import suppress
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from structout.core.masks.automaton import DEAD, START, LazyAutomaton
from structout.core.masks.rows import TokenSet
from structout.core.masks.scan import Scan
from structout.core.masks.splits import SplitTable
from structout.core.masks.vocabulary import filled
from structout.core.masks.walk import TOKENS_ONLY, Walk
from structout.core.positions.encoding import UTF8
from structout.core.positions.lexemes import Lexeme, Text
from structout.core.positions.position import CONTEXT_FREE, END, Position, Stack, union
from structout.meter import TooLarge, at_most, spend
from structout.pattern.automaton import edges, per_term
from structout.pattern.terms import Term

_PATIENCE: Final = 20_000
"""After so many steps of one walk, a scan is likely to be faster."""
_FEW_NODES: Final = 20_000
"""After a scan that has visited fewer, the next mask does not try a walk first."""
_MOST_NEW_STATES: Final = 1500
_MOST_KEPT_STATES: Final = 3000
_STATE_BYTES: Final = 3000
_ASCII: Final = 128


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
@mypyc_attr(acyclic=True)
class _Reading:
    """A front of a position, and the bytes that it may take. ASCII bytes of equal `classes` lead it to one place."""

    def __init__(self, stack: Stack) -> None:
        top = stack.top
        self.stack = stack
        self.wanted = top.next_bytes()
        if isinstance(top, Text) and top.encoding == UTF8 and not top.pending:
            self.classes: bytes = _by_edge(top.term)
        else:
            self.classes = _each_apart(self.wanted)


@per_term
def _by_edge(term: Term) -> bytes:
    classes = bytearray(_ASCII)
    for members, _ in edges(term):
        for low, high in members.ranges():
            for char in range(low, min(high + 1, _ASCII)):
                classes[char] = members.bounds[0] + 1
    return bytes(classes)


def _each_apart(wanted: bytes) -> bytes:
    classes = bytearray(_ASCII)
    for byte in wanted:
        if byte < _ASCII:
            classes[byte] = byte + 1
    return bytes(classes)


@final
class _PositionAutomaton(LazyAutomaton):
    """Its states are `positions`. It raises `TooLarge` rather than have more than `most`."""

    def __init__(self) -> None:
        super().__init__()
        self.positions: list[Position] = [END, END]
        self.most: i64 = 0
        self._states: dict[int, int] = {int(END.hash): START}
        self._readings: dict[int, tuple[_Reading, ...]] = {}

    def state_of(self, position: Position) -> i64:
        state = self._states.get(position.hash)
        if state is None or not self.positions[state].equals(position):
            if self.size > self.most:
                raise TooLarge
            state = self._states[position.hash] = self.new_state()
            self.positions.append(position)
        return state

    def find_target(self, state: i64, label: i64) -> i64:
        readings = self._readings.get(state)
        if readings is None:
            readings = self._open(state)
        spend(2 + len(readings) // 16)
        takers = [one for one in readings if label in one.wanted]
        after = union([one.stack.top.step(label, one.stack.below) for one in takers])
        target: i64 = DEAD if after is None else self.state_of(after)
        if takers and label < _ASCII:
            wanted = takers[0].wanted
            for at in range(len(wanted)):
                if wanted[at] < _ASCII and all(one.classes[wanted[at]] == one.classes[label] for one in readings):
                    self.link(state, wanted[at], target)
        return target

    def _open(self, state: i64) -> tuple[_Reading, ...]:
        """Each reading takes few bytes, so it pays to ask once which those are."""
        readings = self._readings[state] = tuple([_Reading(front) for front in self.positions[state].fronts()])
        is_wanted = filled(256, 0)
        for one in readings:
            for at in range(len(one.wanted)):
                is_wanted[one.wanted[at]] = 1
        for byte in range(i64(256)):
            if not is_wanted[byte]:
                self.link(state, byte, DEAD)
        return readings
