"""A way for a position to finish without a bad word.

The usual closing is nearly always one. Where it is not, the search follows it up to the word, and tries other
characters from there backwards: the fewest departures first, counted anew each time that it gets further.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple, TypeAlias

from structout.limits import spend
from structout.matching.bans.automaton import BANNED, BREAK, IN_WORD, Automaton, as_text
from structout.position import Hazard, Position

Verdicts: TypeAlias = dict[tuple[object, int], bool]
"""Whether there is a way to finish, by place and spot."""
Tails: TypeAlias = dict[tuple[Position, int], memoryview]
"""Known ways to finish, by position and spot."""

_CHUNK = 64
_PATIENCE = 3000
_PATIENCE_PER_BYTE = 8
_ALIKE = 64
"""How many characters are tried of those that lead to one position: as many as a last byte can make."""
_MOVE_STEPS = 10
_HORIZON = 2048
_ANY_SPOT = -1


class Way(NamedTuple):
    text: bytes
    clean: bool
    """If not, `text` is the attempt that got furthest."""


class _Node(NamedTuple):
    position: Position
    spot: int
    move: bytes = b""
    parent: "_Node | None" = None

    def lineage(self) -> Iterator["_Node"]:
        node: _Node | None = self
        while node:
            yield node
            node = node.parent

    def key(self) -> tuple[Position, int]:
        position = self.position
        return position if position.hazard is Hazard.EXHAUSTION else position.blurred(), self.spot


def find_way(automaton: Automaton, position: Position, spot: int, tails: Tails) -> Way:
    """The ways of neighbouring positions soon meet, so it stops at one of `tails`, and adds to them."""

    def tail(node: _Node) -> bytes | None:
        known = tails.get(node.key())
        return bytes(known) if known is not None and _finishes(node.position, bytes(known)) else None

    root = _Node(position, spot)
    node, clean = _search(automaton, root, {}, None, lambda node: tail(node) is not None)
    lineage = list(node.lineage())[::-1]
    rest = tail(node)
    text = b"".join(passed.move for passed in lineage) + (node.position.closing() or b"" if rest is None else rest)
    if clean:
        view = memoryview(text)
        for passed in lineage:
            view = view[len(passed.move) :]
            tails.setdefault(passed.key(), view)
    return Way(text, clean)


def _finishes(position: Position | None, text: bytes) -> bool:
    """A tail is shared by positions that remember different keys, so it may repeat one."""
    for start in range(0, len(text), _CHUNK):
        position = position and position.feed(text[start : start + _CHUNK])
    return position is not None and position.can_end


def has_way(automaton: Automaton, position: Position, spot: int, known: Verdicts) -> bool:
    """It looks a bounded distance ahead, and adds what it learns to `known`.

    A search that gives up says no. That forbids a far-fetched text, and makes no dead end.
    """
    # Where there is room for letters, they lead from any spot to one that all share.
    filler = automaton.words.filler
    if spot != IN_WORD and automaton.feed(spot, filler) == IN_WORD:
        if (roomy := known.get((position, _ANY_SPOT))) is None:
            after = position.feed(filler)
            roomy = known[position, _ANY_SPOT] = after is not None and has_way(automaton, after, IN_WORD, known)
        if roomy:
            return True
    root = _Node(position, spot)
    if (verdict := known.get(root.key())) is None:
        node, verdict = _search(automaton, root, known, _HORIZON, lambda node: known.get(node.key(), False))
        known.update((passed.key(), verdict) for passed in (node if verdict else root).lineage())
    return verdict


def _search(
    automaton: Automaton, root: _Node, known: Verdicts, horizon: int | None, is_solved: Callable[[_Node], bool]
) -> tuple[_Node, bool]:
    """A node that is solved or whose closing is clean, or else the one whose closing fails last."""

    def shortfall(node: _Node) -> int:
        """How much of the closing is left at its first bad word."""
        text = as_text(node.position.closing() or b"") + BREAK
        seen = text[:horizon]
        length = automaton.clean_length(node.spot, seen)
        spend(length // 16)
        return 0 if length == len(seen) else len(text) - length

    if not (least := shortfall(root)) or is_solved(root):
        return root, True
    closing = root.position.closing() or b""
    patience = allowance = _PATIENCE + _PATIENCE_PER_BYTE * min(len(closing), _HORIZON)
    best, visited, order = root, {root.key()}, count()
    queue = [(0, len(closing), next(order), root, _moves(automaton, root))]
    exhausted = []
    while queue and patience:
        spend(_MOVE_STEPS)
        departures, _, _, node, moves = queue[0]
        if (child := next(moves, None)) is None:
            exhausted.append(heappop(queue)[3])
            continue
        if child.spot == BANNED:
            continue
        # Steps within a bad word are free, so that the one clean value of a large enum is found.
        patience -= not automaton.is_near_a_word(child.spot)
        if (key := child.key()) in visited or known.get(key) is False:
            continue
        visited.add(key)
        if (rest := child.position.closing()) is None:
            continue
        spend(len(rest) // 32)
        departs = child.move + rest != node.position.closing()
        if is_solved(child):
            return child, True
        if departs or len(rest) >= (horizon or len(rest) + 1):
            left = shortfall(child)
            if not left or (horizon and len(closing) - left > horizon):
                return child, True
            if left < least:
                best, least, patience, departures, departs = child, left, allowance, 0, False
        heappush(queue, (departures + departs, len(rest), next(order), child, _moves(automaton, child)))
    for node in exhausted:
        known.setdefault(node.key(), False)
    return best, False


def _moves(automaton: Automaton, node: _Node) -> Iterator[_Node]:
    position, tried = node.position, {b""}
    likeliest = ((position.closing() or b"")[:1], *automaton.fillers(node.spot))
    for moves in (likeliest, *(front.top.choices() for front in position.fronts())):
        targets: Counter[Position | None] = Counter()
        for move in moves:
            if move in tried:
                continue
            tried.add(move)
            if after := position.feed(move):
                yield _Node(after, automaton.feed(node.spot, as_text(move)), move, node)
            targets[target := after and after.blurred()] += 1
            if targets[target] > _ALIKE:
                break
