"""From a deterministic automaton, given by its steps, to terms."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from heapq import heapify, heappop, heappush
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from structout.meter import spend
from structout.pattern.automaton import all_sets
from structout.pattern.charset import CharSet
from structout.pattern.leaves import Dfa, dfa_state
from structout.pattern.terms import Term

_MOST_STATES_TO_MINIMIZE = 200

_State = TypeVar("_State", bound=Hashable)
_Label = TypeVar("_Label", bound=Hashable)
_Edges: TypeAlias = list[tuple[CharSet, int | Term]]


class Tail(NamedTuple):
    """A target of an edge, from which on the strings are those of a term that has some."""

    term: Term


class Automaton(Generic[_Label]):
    """The states that `start` leads to. `step` gives a state's label, or None if it does not accept, and its edges."""

    def __init__(
        self,
        start: _State,
        step: Callable[[_State], tuple[_Label | None, Iterable[tuple[CharSet, _State | Tail]]]],
        tail_label: _Label | None = None,
    ) -> None:
        self._labels: list[_Label | None] = []
        self._edges: list[_Edges] = []
        self._tail_label = tail_label
        self._has_tails = False
        states, numbers = [start], {start: 0}
        for state in states:
            label, moves = step(state)
            row: _Edges = []
            for members, target in moves:
                if isinstance(target, Tail):
                    self._has_tails = True
                    row.append((members, target.term))
                    continue
                if target not in numbers:
                    numbers[target] = len(states)
                    states.append(target)
                row.append((members, numbers[target]))
            spend(4 + 3 * len(row))
            self._labels.append(label)
            self._edges.append(row)

    def labels(self) -> list[_Label]:
        found = dict.fromkeys([*self._labels, self._tail_label if self._has_tails else None])
        return [label for label in found if label is not None]

    def language(self, label: _Label) -> Term:
        """The strings that end in a state with one of its `labels`."""
        has_tails = label == self._tail_label
        distances = self._distances(label, has_tails)

        def is_live(target: int | Term) -> bool:
            return has_tails if isinstance(target, Term) else target in distances

        edges = {state: [edge for edge in self._edges[state] if is_live(edge[1])] for state in sorted(distances)}
        blocks = {state: block for block, state in enumerate(edges)}
        if len(edges) <= _MOST_STATES_TO_MINIMIZE:
            blocks = _equivalent_states(edges, distances)
        members = {block: state for state, block in blocks.items()}
        states = [members[block] for block in range(len(members))]
        rows = tuple([tuple(_merged(edges[state], blocks)) for state in states])
        tails = {target for row in rows for _, target in row if isinstance(target, Term)}
        sets = {members for row in rows for members, _ in row}.union(*map(all_sets, tails))
        return dfa_state(Dfa(rows, tuple([distances[state] for state in states]), tuple(sets)), 0)

    def _distances(self, label: _Label, has_tails: bool) -> dict[int, int]:
        """For the states that can reach an end."""
        sources = defaultdict(list)
        queue = [(0, state) for state, theirs in enumerate(self._labels) if theirs == label]
        for state, row in enumerate(self._edges):
            spend(2 + len(row))
            for _, target in row:
                if not isinstance(target, Term):
                    sources[target].append(state)
                elif has_tails:
                    queue.append((1 + target.min_length, state))
        heapify(queue)
        distances: dict[int, int] = {}
        while queue:
            distance, state = heappop(queue)
            if state not in distances:
                distances[state] = distance
                for source in sources[state]:
                    heappush(queue, (distance + 1, source))
        return distances


def _equivalent_states(edges: dict[int, _Edges], distances: dict[int, int]) -> dict[int, int]:
    """A number for each state, equal for those with the same strings (Moore, 1956). Each state costs a mask's scan."""
    blocks, count = distances, 0
    while True:
        numbers: dict[object, int] = {}
        signatures = {state: (blocks[state], frozenset(_merged(row, blocks))) for state, row in edges.items()}
        blocks = {state: numbers.setdefault(signature, len(numbers)) for state, signature in signatures.items()}
        if len(numbers) in (count, len(edges)):
            return blocks
        count = len(numbers)


def _merged(row: _Edges, blocks: dict[int, int]) -> _Edges:
    spend(1 + len(row))
    sets: dict[int | Term, list[CharSet]] = defaultdict(list)
    for members, target in row:
        sets[target if isinstance(target, Term) else blocks[target]].append(members)
    return [(CharSet.union(alike) if alike[1:] else alike[0], target) for target, alike in sets.items()]
