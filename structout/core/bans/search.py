"""A way for a position to finish without a bad word.

The usual closing is nearly always one. Where it is not, the search follows it up to the word, and tries other
characters from there backwards: the fewest departures first, but before all others the attempt that has got furthest.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Final, final

from mypy_extensions import i64

from structout.core.bans.automaton import BANNED, BREAK, IN_WORD, WordAutomaton
from structout.core.masks.vocabulary import Vocabulary
from structout.core.positions.encoding import BYTES, PENDING, SINGLE_BYTES
from structout.core.positions.lexemes import Lexeme
from structout.core.positions.position import BEFORE_ANSWER, TOKEN, Position, Stack, mix, symbols_of
from structout.core.positions.seen import assuming_distinct
from structout.core.reasoning import count_down
from structout.meter import spend

_PATIENCE: Final = 3000
_PATIENCE_PER_BYTE: Final = 8
_ALIKE: Final = 64
"""How many characters are tried of those that lead to one position: as many as a last byte can make."""
_DETOURS: Final = 4
"""How many attempts are tried of those that meet a word just as another does, and only have more to close after it."""
_MOVE_STEPS: Final = 6
_HORIZON: Final = 2048
_ENTRY_BYTES: Final = 400
_LONGEST_REST_OF_A_CHAR: Final = 3
_ESCAPE_ENDINGS: Final = {PENDING: b"n", 2 * PENDING: b"00e9"}
"""After a backslash, and after its `u`: a blank ends no bad word, and a letter leaves room for more."""


@final
class _Attempt:
    def __init__(self, position: Position, context: i64, text: bytes) -> None:
        self.position = position
        self.context = context
        self.text = text
        self.closing = position.closing()
        # A position's hash leaves out the text of a new key, which may still have to grow to differ from an old one.
        self.key = mix(mix(position.hash, context), len(self.closing or b""))


@final
class _Detours:
    """A recursive grammar has endless attempts, such as `(((`, that get no further than one before them."""

    def __init__(self) -> None:
        self._least: dict[object, int] = {}
        self._counts: dict[object, int] = {}

    def are_too_many(self, attempt: _Attempt, closing: bytes, shortfall: i64) -> bool:
        key = (attempt.context, closing[: len(closing) + 1 - shortfall], attempt.position.next_bytes())
        least = self._least[key] = min(self._least.get(key, shortfall), shortfall)
        if shortfall == least:
            return False
        count = self._counts[key] = self._counts.get(key, 0) + 1
        return count > _DETOURS

    def has_cut(self) -> bool:
        return any(count > _DETOURS for count in self._counts.values())


@final
class CompletionSearch:
    """A search that gives up says that there is no way. That forbids a far-fetched text, and makes no dead end."""

    def __init__(self, automaton: WordAutomaton, vocabulary: Vocabulary) -> None:
        self._automaton = automaton
        self._vocabulary = vocabulary
        self._known: dict[int, tuple[Position, bytes | None]] = {}
        self._dead_ends: set[int] = set()
        self.nbytes: i64 = 0

    def forget(self) -> None:
        self._known, self._dead_ends, self.nbytes = {}, set(), 0

    def way(self, position: Position, context: i64, whole: bool) -> bytes | None:
        """A closing with no bad word. Unless it must be clean as a `whole`, a word far ahead does not count."""
        key = mix(position.hash, context) * 2 + (1 if whole else 0)
        known = self._known.get(key)
        if known is not None and known[0].equals(position):
            return known[1]
        text, is_clean = self._search(_Attempt(position, context, b""), whole)
        way = text if is_clean else None
        self._known[key] = (position, way)
        self.nbytes += _ENTRY_BYTES + len(way or b"")
        return way

    def way_from_any_context(self, position: Position, whole: bool) -> bytes | None:
        """Where there is room for letters that are part of no word, nothing before them matters."""
        filler = self._automaton.words.filler
        if isinstance(position, Stack) and isinstance(position.top, Lexeme):
            filler = _ESCAPE_ENDINGS.get(position.top.pending, b"") + filler
            if position.top.encoding == BYTES:  # Such a lexeme does not know if a character is unfinished.
                filler += filler[:1] * _LONGEST_REST_OF_A_CHAR
        after = _after(position, filler)
        rest = None if after is None else self.way(after, IN_WORD, whole)
        return None if rest is None else filler + rest

    def culprit(self, position: Position, context: i64) -> str | None:
        """Where there is no way, the word that the best attempt meets."""
        return self._automaton.culprit(self._as_read(self._search(_Attempt(position, context, b""), True)[0]))

    def _as_read(self, text: bytes) -> bytes:
        """What the automaton is fed for a text that may name tokens."""
        if BREAK not in text:
            return text
        texts, special = self._vocabulary.texts, SINGLE_BYTES[BREAK]
        return b"".join(
            [SINGLE_BYTES[one] if one < TOKEN else texts[one - TOKEN] or special for one in symbols_of(text)]
        )

    def _shortfall(self, attempt: _Attempt, whole: bool) -> i64:
        """How much of the closing is left at its first bad word."""
        text = self._as_read(attempt.closing or b"") + SINGLE_BYTES[BREAK]
        seen = text if whole else text[:_HORIZON]
        length = self._automaton.clean_length(attempt.context, seen)
        spend(1 + length // 64)
        return 0 if length == len(seen) else len(text) - length

    def _search(self, root: _Attempt, whole: bool) -> tuple[bytes, bool]:
        """A clean closing, or else the one that fails last; and which of the two it is."""
        closing, least = root.closing or b"", self._shortfall(root, whole)
        if not least:
            return closing, root.closing is not None or not whole
        with assuming_distinct():
            return self._search_around(root, least, whole)

    def _search_around(self, root: _Attempt, least: i64, whole: bool) -> tuple[bytes, bool]:
        closing = root.closing or b""
        patience = allowance = _PATIENCE + _PATIENCE_PER_BYTE * min(len(closing), _HORIZON)
        best, visited, lead = root, {root.key}, 0
        detours = _Detours()
        open_ends = [(root, self._moves(root))]
        queue = [(0, len(closing), 0)]
        while queue and patience:
            spend(_MOVE_STEPS)
            departures, _, number = queue[0]
            parent, moves = open_ends[number]
            child = next(moves, None)
            if child is None:
                heappop(queue)
                continue
            # Steps within a bad word are free, so that the one clean value of a large enum is found.
            patience -= 0 if self._automaton.is_near_a_word(child.context) else 1
            rest = child.closing
            if rest is None or child.key in visited or child.key in self._dead_ends:
                continue
            visited.add(child.key)
            departs = child.text[len(parent.text) :] + rest != parent.closing
            if departs or (not whole and len(rest) >= _HORIZON):
                left = self._shortfall(child, whole)
                if not left or (not whole and len(closing) - left > _HORIZON):
                    return child.text + rest, True
                if left < least:
                    best, least, patience, lead = child, left, allowance, lead - 1
                    departures, departs = lead, False
                if detours.are_too_many(child, self._as_read(rest), left):
                    continue
            heappush(queue, (departures + (1 if departs else 0), len(rest), len(open_ends)))
            open_ends.append((child, self._moves(child)))
        if not (queue or detours.has_cut()):
            self._dead_ends |= visited - {root.key}
            self.nbytes += 80 * len(visited)
        return best.text + (best.closing or b""), False

    def _moves(self, attempt: _Attempt) -> Iterator[_Attempt]:
        position, closing, tried = attempt.position, attempt.closing or b"", {b""}
        first = closing[: closing.index(b";") + 1] if closing[:1] == b"\xff" else closing[:1]
        likeliest = iter([first, *self._automaton.fillers(attempt.context)])
        for moves in [likeliest, *[iter(front.top.choices()) for front in position.fronts()]]:
            targets: dict[int, int] = {}
            for move in moves:
                if move in tried:
                    continue
                tried.add(move)
                after = _after(position, move)
                context: i64 = BANNED if after is None else self._automaton.feed(attempt.context, self._as_read(move))
                if after is not None and context != BANNED:
                    yield _Attempt(after, context, attempt.text + move)
                target = -1 if after is None else int(after.hash)
                targets[target] = targets.get(target, 0) + 1
                if targets[target] > _ALIKE:
                    break


def _after(position: Position, text: bytes) -> Position | None:
    """The position after a text, at worst: if each of its bytes is a token of a thought."""
    for symbol in symbols_of(text):
        after = position.step(symbol)
        if after is None:
            return None
        position = count_down(after) if after.flags & BEFORE_ANSWER else after
    return position
