"""A walk for grammars that can cut a token into terminals in very many ways.

Splits follow each cut apart. Here all readings of a text step together, a byte at a time, as the states of a lazy
automaton. So each node of the trie is visited once, at the price of visiting every node that is allowed.
"""

from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64

from structout.core.masks.classes import Buckets
from structout.core.masks.rows import TokenSet
from structout.core.masks.vocabulary import Vocabulary, filled
from structout.core.positions.position import Position, Stack, union
from structout.meter import spend

_DEAD: Final = -1
_UNKNOWN: Final = -2
_MOST_NEW_STATES: Final = 1500
_MOST_KEPT_STATES: Final = 3000
_STATE_BYTES: Final = 4000
_NODES_PER_STEP: Final = 64


@final
class PositionAutomaton:
    """Positions as states, with the steps between them that have been asked for. It has one user at a time."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._positions: list[Position] = []
        self._states: dict[int, int] = {}
        self._fronts: dict[int, tuple[tuple[Stack, bytes], ...]] = {}
        self._table = vec[i64]()
        self._unknown_row = filled(256, _UNKNOWN)
        self.visits: i64 = 0
        """The nodes of the trie that the last walk visited."""

    def nbytes(self) -> int:
        return _STATE_BYTES * len(self._positions)

    def walk(self, start: Position, by_target: bool) -> list[tuple[TokenSet, Position]] | None:
        """The allowed tokens, with where they lead if `by_target`. None if they lead to too many places."""
        if len(self._positions) > _MOST_KEPT_STATES:
            self._positions, self._states, self._fronts, self._table = [], {}, {}, vec[i64]()
        trie, most = self._vocabulary.trie, len(self._positions) + _MOST_NEW_STATES
        first = self._state_of(start)
        states, ends = filled(self._vocabulary.longest + 1, first), Buckets()
        node: i64 = 1
        self.visits = 0
        while node < len(trie.byte):
            self.visits += 1
            depth = trie.depth[node]
            state = self._table[states[depth - 1] << 8 | trie.byte[node]]
            if state == _UNKNOWN:
                if len(self._positions) > most:
                    return None
                state = self._step(states[depth - 1], trie.byte[node])
            states[depth] = state
            if state != _DEAD and trie.first[node] < trie.first[node + 1]:
                ends.add(state if by_target else first, node)
            node = trie.end[node] if state == _DEAD else node + 1
        spend(self.visits // _NODES_PER_STEP)
        ends.sort(len(self._positions))
        return [
            (trie.tokens_at(ends.gather(filled(1, number)), self._vocabulary.words), position)
            for number, position in enumerate(self._positions)
            if ends.has_any(number)
        ]

    def _step(self, state: i64, byte: i64) -> i64:
        if state not in self._fronts:
            self._open(state)
        fronts = [front for front, wanted in self._fronts[state] if byte in wanted]
        spend(2 + len(self._fronts[state]) // 16)
        after = union([front.top.step(byte, front.below) for front in fronts])
        target: i64 = _DEAD
        if after is not None:
            target = self._state_of(after)
        self._table[state << 8 | byte] = target
        return target

    def _open(self, state: i64) -> None:
        """Each reading takes few bytes, so it pays to ask once which those are."""
        fronts = self._fronts[state] = tuple([(one, one.top.next_bytes()) for one in self._positions[state].fronts()])
        for byte in range(i64(256)):
            self._table[state << 8 | byte] = _DEAD
        for _, wanted in fronts:
            for at in range(len(wanted)):
                self._table[state << 8 | wanted[at]] = _UNKNOWN

    def _state_of(self, position: Position) -> i64:
        state = self._states.get(position.hash)
        if state is None or not self._positions[state].equals(position):
            state = self._states[position.hash] = len(self._positions)
            self._positions.append(position)
            self._table = extend(self._table, self._unknown_row)
        return state
