"""A way for a position to finish without a bad word.

A position finishes one frame after another, so its way is the closing of its top frame and then the way of the
position below, which all that a token can lead to have in common. Only a frame whose own closing holds a bad word is
stepped into, and there other characters are tried: the last before the word first.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import chain, islice
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from structout.core.bans.automaton import BANNED, BREAK, IN_WORD, WordAutomaton
from structout.core.positions.closings import UNBOUNDED, joined
from structout.core.positions.encoding import BYTES, PENDING, SINGLE_BYTES, TOKEN, symbols_of
from structout.core.positions.lexemes import Lexeme
from structout.core.positions.position import BEFORE_ANSWER, PRIVATE, Fork, Frame, Position, Stack, mix
from structout.core.reasoning import count_down
from structout.core.space import StateSpace
from structout.meter import spend

UNCOUNTED: Final = -1
_ANY_CONTEXT: Final = -1
_PATIENCE: Final = 500
"""How many steps away from the end a search takes from one position. A recursive grammar has no end of those."""
_ALIKE: Final = 4
"""How many attempts are tried of those that run into a word in the same way, as `(x`, `((x` and `(((x` do."""
_MOST_CHOICES: Final = 1024
_MOST_REPEATS: Final = 16
_ATTEMPT_STEPS: Final = 6
_ENTRY_BYTES: Final = 400
_KEPT_CLOSING: Final = 1024
_LONGEST_REST_OF_A_CHAR: Final = 3
_ESCAPE_ENDINGS: Final = {PENDING: b"n", 2 * PENDING: b"00e9"}
"""After a backslash, and after its `u`: a blank ends no bad word, and a letter leaves room for more."""


@final
@mypyc_attr(acyclic=True)
class Way:
    """A text with no bad word that finishes a position: `start`, and then the way of the position after that.

    A frame stands for its closing, which may be long. None stands for a text that is too long to write out at all.
    """

    def __init__(self, start: bytes | Frame | None, rest: "Way | None") -> None:
        self._start = start
        self.tokens: i64 = UNCOUNTED
        # Freeing a way frees its rest, by recursion in C. Python bounds that only where it passes a tuple.
        self._rest: tuple[Way, ...] = () if rest is None else (rest,)

    def start(self) -> bytes | None:
        return self._start.closing() if isinstance(self._start, Frame) else self._start

    def rest(self) -> "Way | None":
        return self._rest[0] if self._rest else None

    def nbytes(self) -> i64:
        start = self._start
        return min(start.length(), _KEPT_CLOSING) if isinstance(start, Frame) else len(start or b"")

    def text(self) -> bytes | None:
        parts = [self.start()]
        way = self.rest()
        while way is not None:
            parts.append(way.start())
            way = way.rest()
        return joined(parts)


_NOTHING_MORE: Final = Way(b"", None)


@final
@mypyc_attr(acyclic=True)
class Point:
    """A position and a context. Once it has been searched, `way` is None only if there is none."""

    def __init__(self, position: Position, context: i64) -> None:
        self.position = position
        self.context = context
        self.way: Way | None = None

    def equals(self, other: "Point") -> bool:
        return self.context == other.context and self.position.equals(other.position)


@final
@mypyc_attr(acyclic=True)
class _Attempt:
    """A `text` that leads from where a search began to `point`, and the usual closing from there."""

    def __init__(self, text: bytes | None, point: Point) -> None:
        self.text = text
        self.point = point
        self.closing = point.position.closing()
        self.length: i64 = UNBOUNDED if self.closing is None else len(self.closing)

    def is_ahead_of(self, other: "_Attempt") -> bool:
        """Whether it has joined the other's closing further on."""
        if self.closing is None or other.closing is None:
            return False
        return self.length < other.length and other.closing.endswith(self.closing)


_Groups = dict[object, list[_Attempt]]


@final
class WaySearch:
    """Finds ways for one mask. A way depends on its point alone, so a result is the same whatever `known` holds.

    A search that gives up says that there is no way. That forbids a far-fetched text, and makes no dead end.
    """

    def __init__(self, automaton: WordAutomaton, space: StateSpace, known: dict[int, Point]) -> None:
        self._automaton = automaton
        self._space = space
        self._known = known
        self._private: dict[int, Point] = {}
        """The points that hold a model's own words, which the grammar does not keep."""

    def way(self, position: Position, context: i64) -> Way | None:
        """A long list has thousands of contexts, but the way from the nearest plain one does for nearly all."""
        automaton = self._automaton
        plain = automaton.plain(context)
        way = self._way_from(position, plain)
        if way is None:  # A word that is begun only bans more, but the rest of a character may still be a letter.
            return self._way_from(position, context) if automaton.is_inside_a_char(context) else None
        return way if self._holds(way, plain, context) else self._way_from(position, context)

    def way_from_any_context(self, position: Position) -> Way | None:
        """A way that starts with letters that are part of no word, so that nothing before them matters."""
        return self._way_from(position, _ANY_CONTEXT)

    def _holds(self, way: Way | None, found_in: i64, context: i64) -> bool:
        """Whether a way that was found in one context is clean in another. The two soon become the same."""
        automaton = self._automaton
        while way is not None and (start := way.start()) is not None:
            text = self.as_read(start)
            for at in range(len(text)):
                found_in, context = automaton.step(found_in, text[at]), automaton.step(context, text[at])
                if context == BANNED:
                    return False
                if context == found_in:
                    return True
            way = way.rest()
        return automaton.may_end(context)

    def _way_from(self, position: Position, context: i64) -> Way | None:
        """Each search yields the points whose ways it needs. Those nest as deep as a closing is long."""
        point = Point(position, context)
        if not self._recall(point):
            failures: _Groups = {}
            pending = [(point, self._search(point, failures))]
            while pending:
                needed = next(pending[-1][1], None)
                if needed is None:
                    self._keep(pending.pop()[0])
                elif not self._recall(needed):
                    pending.append((needed, self._search(needed, failures)))
        return point.way

    def _recall(self, point: Point) -> bool:
        position = point.position
        known = (self._private if position.flags & PRIVATE else self._known).get(mix(position.hash, point.context))
        if known is None or not known.equals(point):
            return False
        point.way = known.way
        return True

    def _keep(self, point: Point) -> None:
        position, way = point.position, point.way
        (self._private if position.flags & PRIVATE else self._known)[mix(position.hash, point.context)] = point
        if not position.flags & PRIVATE:
            self._space.charge(_ENTRY_BYTES + (0 if way is None else way.nbytes()))

    def _search(self, root: Point, failures: _Groups) -> Iterator[Point]:
        """Set the way of `root`. It asks only for points that are nearer to the end, so it never waits for itself."""
        spend(2)
        if not isinstance(root.position, Stack | Fork):
            is_clean = root.context != _ANY_CONTEXT and self._automaton.may_end(root.context)
            root.way = _NOTHING_MORE if is_clean else None
            return
        start, after = self._past_filler(root.position) if root.context == _ANY_CONTEXT else self._past_top(root)
        if after is not None:
            yield after
            if after.way is not None:
                root.way = Way(start, after.way)
                return
        if root.context != _ANY_CONTEXT and not self._is_only_move(root, after):
            yield from self._search_around(root, failures)

    def _search_around(self, root: Point, failures: _Groups) -> Iterator[Point]:
        """Try other characters, the attempt with the shortest closing first, until one is clean or gets ahead."""
        start = _Attempt(b"", root)
        tried: _Groups = {}
        self._is_new(start, self._group_of(start), tried)
        open_ends, repeats = [(start, self._steps(start))], [0]
        queue, patience = [(0, 0)], _PATIENCE
        while queue and patience:
            number = -queue[0][1]
            parent, moves = open_ends[number]
            attempt = next(moves, None)
            if attempt is None or repeats[number] > _MOST_REPEATS:
                heappop(queue)
                continue
            spend(_ATTEMPT_STEPS)
            point, group = attempt.point, self._group_of(attempt)
            if group is None:
                root.way = Way(joined([attempt.text, attempt.closing]), None)
                return
            is_ahead = attempt.is_ahead_of(start) or not isinstance(point.position, Stack | Fork)
            if not self._is_new(attempt, group, failures if is_ahead else tried):
                repeats[number] += 1
            elif is_ahead:
                yield point
                if point.way is not None:
                    root.way = Way(attempt.text, point.way)
                    return
            else:
                # Steps within a bad word are free too, so that the one clean value of a large enum is found.
                is_progress = attempt.length < max(parent.length, tried[group][0].length)
                patience -= 0 if is_progress or self._automaton.is_near_a_word(point.context) else 1
                heappush(queue, (max(int(attempt.length - start.length), 0), -len(open_ends)))
                open_ends.append((attempt, self._moves(attempt)))
                repeats.append(0)

    def _group_of(self, attempt: _Attempt) -> object:
        """Equal for attempts that run into a word in the same way. None if its closing is clean."""
        automaton, context = self._automaton, attempt.point.context
        text = self.as_read(attempt.closing or b"") + SINGLE_BYTES[BREAK]
        clean = automaton.clean_length(context, text)
        spend(clean // 64)
        if clean == len(text) and attempt.closing is not None:
            return None
        # The context after the first byte has forgotten the words that the closing does not go on with.
        return text[: clean + 1], automaton.step(context, text[0]) or -context, attempt.point.position.next_bytes()

    def _is_new(self, attempt: _Attempt, group: object, groups: _Groups) -> bool:
        """Add it to its group, unless that has its point already, or enough others that are as near to the end."""
        members = groups.setdefault(group, [])
        rivals = [other.point for other in members if other.length <= attempt.length]
        if len(rivals) >= _ALIKE or any(rival.equals(attempt.point) for rival in rivals):
            return False
        members.append(attempt)
        return True

    def _past_top(self, point: Point) -> tuple[bytes | Frame, Point | None]:
        """The top frame, and the point after its closing unless that holds a word. A fork picks a reading."""
        position, automaton = point.position, self._automaton
        if isinstance(position, Fork):
            position.closing()  # It measures the readings.
            return b"", Point(position.nearest_to_the_end(), point.context)
        assert isinstance(position, Stack)
        text = position.top.closing()
        if text is None:  # It is too long, and is searched once the model has written some of it.
            return position.top, Point(position.below, IN_WORD) if automaton.may_end(point.context) else None
        spend(len(text) // 1024)
        context = automaton.feed_long(point.context, self.as_read(text))
        return position.top, None if context == BANNED else Point(position.below, context)

    def _is_only_move(self, point: Point, past_top: Point | None) -> bool:
        """Whether no other ending of the top frame could help what follows it. No context bans less than `IN_WORD`."""
        if past_top is None or isinstance(point.position, Fork):
            return False
        first = (self.as_read(past_top.position.closing() or b"") + SINGLE_BYTES[BREAK])[0]
        return self._automaton.step(past_top.context, first) == self._automaton.step(IN_WORD, first)

    def _past_filler(self, position: Position) -> tuple[bytes | Frame, Point | None]:
        filler = self._automaton.words.filler
        if isinstance(position, Stack) and isinstance(position.top, Lexeme):
            filler = _ESCAPE_ENDINGS.get(position.top.pending, b"") + filler
            if position.top.encoding == BYTES:  # Such a lexeme does not know if a character is unfinished.
                filler += filler[:1] * _LONGEST_REST_OF_A_CHAR
        after = _after(position, filler)
        return filler, None if after is None else Point(after, IN_WORD)

    def _moves(self, attempt: _Attempt) -> Iterator[_Attempt]:
        top, after = self._past_top(attempt.point)
        if after is not None:
            yield _Attempt(joined([attempt.text, top.closing() if isinstance(top, Frame) else top]), after)
        if not self._is_only_move(attempt.point, after):
            yield from self._steps(attempt)

    def _steps(self, attempt: _Attempt) -> Iterator[_Attempt]:
        """By the start of its closing, by letters that are part of no word, and by any other character."""
        position, context, closing = attempt.point.position, attempt.point.context, attempt.closing or b""
        first = closing[: closing.index(b";") + 1] if closing[:1] == b"\xff" else closing[:1]
        choices = [islice(front.top.choices(), _MOST_CHOICES) for front in position.fronts()]
        tried = {b""}
        for text in chain([first], self._automaton.fillers(context), *choices):
            spend(1)
            if text not in tried and (end := self._automaton.feed(context, self.as_read(text))) != BANNED:
                tried.add(text)
                if (after := _after(position, text)) is not None:
                    yield _Attempt(joined([attempt.text, text]), Point(after, end))

    def as_read(self, text: bytes) -> bytes:
        """What the automaton is fed for a text that may name tokens."""
        if BREAK not in text:
            return text
        texts, special = self._space.vocabulary.texts, SINGLE_BYTES[BREAK]
        return b"".join(
            [SINGLE_BYTES[one] if one < TOKEN else texts[one - TOKEN] or special for one in symbols_of(text)]
        )


def _after(position: Position, text: bytes) -> Position | None:
    """The position after a text, at worst: if each of its bytes is a token of a thought."""
    for symbol in symbols_of(text):
        after = position.step(symbol)
        if after is None:
            return None
        position = count_down(after) if after.flags & BEFORE_ANSWER else after
    return position
