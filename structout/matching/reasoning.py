"""Free thought between two markers, and then an answer under the grammar."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from structout.errors import GrammarError
from structout.lazy import lazy
from structout.matching.cache import MaskRef, Page
from structout.matching.classes import Classes
from structout.matching.follower import Follower, Origin
from structout.matching.markers import Reasoning, ThoughtMarkers
from structout.matching.state import State
from structout.matching.vocabulary import Flags, switched
from structout.position.leaves import WHITESPACE

_LONGEST_PAUSE = 8
"""The whitespace that may stand between the end marker and the answer."""


class Script:
    """The states of reasoning before one answer."""

    def __init__(self, markers: ThoughtMarkers, answer: State, stops: frozenset[int]) -> None:
        self.markers = markers
        self.vocabulary = vocabulary = markers.vocabulary
        self.answer = answer
        self.stops = stops
        self.pause = bytes(byte for byte in WHITESPACE if not self._spell(answer, bytes([byte])))
        """The whitespace that the answer cannot start with, and which is skipped after the end marker."""
        self.thinking = [Thinking(self, matched) for matched in range(len(markers.end))]
        self.pauses = [Pause(self, room) for room in range(_LONGEST_PAUSE + 1)]
        if stops.intersection(vocabulary.cut(markers.as_pieces(markers.end))):
            raise GrammarError("the marker that ends reasoning holds a stop token")

    def begin(self, reasoning: Reasoning) -> State:
        if not reasoning.opened:
            if not self._can_open:
                raise GrammarError("the marker that starts reasoning holds a stop token, or cannot be spelled")
            return Undecided(self, self.markers.openings, self.answer, reasoning.budget)
        return self.thinking[0] if reasoning.budget is None else Rationed(self.thinking[0], reasoning.budget)

    @lazy
    def _can_open(self) -> bool:
        tokens = self.vocabulary.cut(self.markers.as_pieces(self.markers.start))
        return bool(tokens) and self.stops.isdisjoint(tokens)

    def think(self, text: bytes, budget: int | None) -> State | None:
        """The state after `text`, which is inside the block or runs past its end."""
        end = self.markers.end
        if (found := text.find(end)) >= 0:
            return self.answer_with(text[found + len(end) :], _LONGEST_PAUSE)
        matched = 0
        if end[:1] in text:
            matched = next((length for length in range(len(end) - 1, 0, -1) if text.endswith(end[:length])), 0)
        return self.thinking[matched] if budget is None else Rationed(self.thinking[matched], budget)

    def answer_with(self, text: bytes, room: int) -> State | None:
        rest = text.lstrip(self.pause)
        if (room := room - len(text) + len(rest)) < 0:
            return None
        return self._spell(self.answer, rest) if rest else self.pauses[room]

    @lazy
    def after_a_pause(self) -> list[int]:
        """The tokens that may be whitespace to skip, and then the start of the answer."""
        spaces = [b"", *(bytes([byte]) for byte in WHITESPACE if byte not in self.pause)]
        firsts = {b""} | {
            bytes([byte]) for byte in range(256) if any(self._spell(self.answer, s + bytes([byte])) for s in spaces)
        }
        texts = self.vocabulary.texts
        spaced = (token for rest, tokens in self.markers.spaced.items() if rest in firsts for token in tokens)
        return [token for token in spaced if texts[token][0] in self.pause]

    def _spell(self, state: State | None, text: bytes) -> State | None:
        tokens = self.vocabulary.spell(text, self.stops)
        for token in tokens or ():
            state = state and state.advance(token)
        return state if tokens else None

    def find_origin(self, opened: bool, tokens: Sequence[int]) -> Origin:
        """Where the answer starts within a sequence that is not in the middle of a thought."""
        markers = self.markers
        texts = [markers.text(token) or b"\xff" for token in tokens]
        text = b"".join(texts)
        wrong_token = markers.start_token and tokens and tokens[0] not in markers.start_token
        opening = b"" if opened else next(filter(text.startswith, markers.openings), None)
        if opening is None or (wrong_token and not opened):
            return Origin(0, settled=bool(wrong_token) or not any(way.startswith(text) for way in markers.openings))
        offset = text.index(markers.end, len(opening)) + len(markers.end)
        offset = len(text) - len(text[offset:].lstrip(self.pause))
        if offset == len(text):
            return Origin(len(tokens), settled=False)
        ends = list(accumulate(map(len, texts)))
        index = bisect_right(ends, offset)
        if ends[index] - len(texts[index]) == offset:
            return Origin(index)
        return Origin(index + 1, self.vocabulary.spell(text[offset : ends[index]], self.stops) or ())


class _Scripted(State):
    """A state whose mask is `usual` but for `exceptions`, which are tried one by one."""

    __slots__ = ("script",)

    def __init__(self, script: Script, can_stop: bool = False) -> None:
        super().__init__(can_stop)
        self.script = script

    def usual(self, page: Page, follower: Follower) -> Flags:
        return np.zeros(self.script.vocabulary.size, np.bool_)

    def exceptions(self) -> Iterable[int]:
        raise NotImplementedError

    def compute_mask(self, page: Page, follower: Follower) -> MaskRef:
        flags = self.usual(page, follower)
        for token in self.exceptions():
            flags[token] = self.advance(token) is not None
        return page.add(switched(self.script.vocabulary.row(flags), self.script.stops, self.can_stop))

    def _answer_flags(self, answer: State, page: Page, follower: Follower) -> Flags:
        return self.script.vocabulary.flags(page.read(answer.mask_on(page, follower)))

    def _classes_beside(self, answer: State | None, allowed: Flags) -> Classes:
        """The classes of `answer`, with each exception in one of its own."""
        labels, loners = np.zeros(len(allowed), np.intp), np.zeros_like(allowed)
        if answer:
            classes = answer.classes(allowed)
            labels[classes.tokens] = classes.labels
        loners[list(self.exceptions())] = True
        return Classes.of(allowed, labels, loners)

    def _plan_through(self, marker: bytes) -> tuple[int, ...] | None:
        script = self.script
        tokens, answer = script.vocabulary.cut(script.markers.as_pieces(marker)), script.answer.plan()
        return None if answer is None else (*tokens, *answer)


class Undecided(_Scripted):
    """Any of `rests` would make the text so far the start marker. As an answer, it has led to `answer`."""

    __slots__ = ("answer", "budget", "rests")

    def __init__(self, script: Script, rests: tuple[bytes, ...], answer: State | None, budget: int | None) -> None:
        super().__init__(script, bool(answer and answer.can_stop))
        self.rests = rests
        self.answer = answer
        self.budget = budget

    def advance(self, token: int) -> State | None:
        script, markers = self.script, self.script.markers
        text = markers.text(token)
        opens = text and token not in script.stops and (not markers.start_token or token in markers.start_token)
        if opens and (rest := next(filter(text.startswith, self.rests), None)):
            return script.think(text[len(rest) :], self.budget)
        answer = self.answer and self.answer.advance(token)
        if opens and (rests := tuple(rest[len(text) :] for rest in self.rests if rest.startswith(text))):
            return Undecided(script, rests, answer, self.budget)
        return answer

    def usual(self, page: Page, follower: Follower) -> Flags:
        return self._answer_flags(self.answer, page, follower) if self.answer else super().usual(page, follower)

    def exceptions(self) -> Iterable[int]:
        markers = self.script.markers
        return markers.start_token or [token for rest in self.rests for token in markers.going_on_with(rest)]

    def plan(self) -> tuple[int, ...] | None:
        markers = self.script.markers
        direct = self.answer.plan() if self.answer else None
        if direct is not None and not b"".join(map(markers.text, direct)).startswith(self.rests):
            return direct
        opening = self.script.vocabulary.spell(markers.as_pieces(self.rests[0]), self.script.stops)
        rest = self._plan_through(markers.end)
        return None if opening is None or rest is None else opening + rest

    def classes(self, allowed: Flags) -> Classes:
        return self._classes_beside(self.answer, allowed)


class Thinking(_Scripted):
    """Inside the block. The text ends with the first `matched` bytes of the end marker."""

    __slots__ = ("matched",)

    def __init__(self, script: Script, matched: int) -> None:
        super().__init__(script)
        self.matched = matched

    def advance(self, token: int, budget: int | None = None) -> State | None:
        script, markers = self.script, self.script.markers
        if not markers.free[token] or token in script.stops:
            return None
        return script.think(markers.end[: self.matched] + markers.text(token), budget)

    def usual(self, page: Page, follower: Follower) -> Flags:
        return self.script.markers.free.copy()

    def exceptions(self) -> Iterable[int]:
        return self.script.markers.near_the_end

    def plan(self) -> tuple[int, ...] | None:
        return self._plan_through(self.script.markers.end[self.matched :])

    def classes(self, allowed: Flags) -> Classes:
        return self._classes_beside(None, allowed)


class Rationed(State):
    """`thinking`, with `left` more tokens of thought before the end marker is forced."""

    __slots__ = ("left", "thinking")

    def __init__(self, thinking: Thinking, left: int) -> None:
        super().__init__(can_stop=False)
        self.thinking = thinking
        self.left = left
        if left:
            self.mask, self.need = thinking.mask, thinking.need

    def advance(self, token: int) -> State | None:
        return self.thinking.advance(token, max(self.left - 1, 0)) if self.left or token == self._forced() else None

    def _forced(self) -> int:
        return self.thinking.script.vocabulary.cut(self._rest())[0]

    def _rest(self) -> bytes:
        markers = self.thinking.script.markers
        return markers.as_pieces(markers.end[self.thinking.matched :])

    def compute_mask(self, page: Page, follower: Follower) -> MaskRef:
        if self.left:
            return self.thinking.mask_on(page, follower)
        return page.add(self.thinking.script.vocabulary.row_of([self._forced()]))

    def plan(self) -> tuple[int, ...] | None:
        return self.thinking.plan()

    def classes(self, allowed: Flags) -> Classes:
        return self.thinking.classes(allowed)

    def typical(self) -> State:
        return self.thinking if self.left else self

    def forced_bytes(self, page: Page, follower: Follower) -> bytes:
        return b"" if self.left else self._rest()


class Pause(_Scripted):
    """After the end marker, with `room` for more whitespace before the answer."""

    __slots__ = ("room",)

    def __init__(self, script: Script, room: int) -> None:
        super().__init__(script, script.answer.can_stop)
        self.room = room

    def advance(self, token: int) -> State | None:
        script, text = self.script, self.script.vocabulary.texts[token]
        if text and text[0] in script.pause and token not in script.stops:
            return script.answer_with(text, self.room)
        return script.answer.advance(token)

    def usual(self, page: Page, follower: Follower) -> Flags:
        return self._answer_flags(self.script.answer, page, follower)

    def exceptions(self) -> Iterable[int]:
        return self.script.after_a_pause

    def plan(self) -> tuple[int, ...] | None:
        return self.script.answer.plan()

    def classes(self, allowed: Flags) -> Classes:
        return self._classes_beside(self.script.answer, allowed)
