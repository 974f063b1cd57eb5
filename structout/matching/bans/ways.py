"""Whether a state can be finished without a bad word, and how."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

from structout.matching.bans.automaton import BANNED, Automaton, as_text
from structout.matching.bans.search import Tails, Verdicts, find_way, has_way
from structout.matching.free import Free
from structout.matching.named import Named
from structout.matching.parsed import Parsed
from structout.matching.reasoning import Pause, Rationed, Thinking, Undecided
from structout.matching.state import State
from structout.matching.vocabulary import Vocabulary
from structout.position import Hazard
from structout.position.leaves import Quoted
from structout.position.stack import Stack
from structout.position.survey import is_in_free_string

Tokens: TypeAlias = tuple[int, ...]

_LAST_THOUGHTS = 6
"""With more tokens of thought to go, there is time to finish a character and get away from any word."""


def name_of(state: State) -> Hashable | None:
    """Equal for states that mean the same. None for one that few requests would meet again."""
    if type(state) is Named:
        return None if state.position.hazard is Hazard.REPEAT else state
    if type(state) is Rationed:
        return (state.thinking, state.left) if state.left <= _LAST_THOUGHTS else None
    if is_opaque(state):
        return None
    if type(state) is Undecided:
        return state.script, state.rests, state.answer, state.budget
    return state


def stand_in(state: State) -> State:
    """A state that more requests share, and where the same tokens are dead ends."""
    return state if type(state) is Rationed and state.left <= _LAST_THOUGHTS else state.typical()


def without_max_length(state: State) -> tuple[State, int] | None:
    """Inside a free string that has a bound: the same state with none, and the characters that were left."""
    if isinstance(state, Named) and isinstance(position := state.position, Stack) and is_in_free_string(position):
        top = position.top
        if isinstance(top, Quoted) and top.high is not None:
            return state.space.state(position.below.push(replace(top, high=None))), top.high
    return None


def is_opaque(state: State) -> bool:
    """Whether only an engine's parser knows what may come next."""
    return isinstance(state.script.answer if isinstance(state, Undecided | Pause) else state, Parsed)


class Ways:
    def __init__(self, automaton: Automaton, vocabulary: Vocabulary, texts: list[bytes]) -> None:
        self._automaton = automaton
        self._vocabulary = vocabulary
        self._texts = texts
        self.known: Verdicts = {}
        self.tails: Tails = {}

    def exists(self, state: State, spot: int) -> bool:
        if is_opaque(state):
            return True
        state = stand_in(state)
        if isinstance(state, Named):
            return has_way(self._automaton, state.position, spot, self.known)
        key = (name_of(state), spot)
        if (verdict := self.known.get(key)) is None:
            if isinstance(state, Free):
                verdict = self.find(state, spot) is not None
            else:
                verdict = any(self.exists(after, end) for _, after, end in self._exits(state, spot))
            self.known[key] = verdict
        return verdict

    def plan(self, state: State, spot: int) -> Tokens | None:
        """It keeps to the first token of the usual plan if it can, so spots which that token unites have one plan."""
        usual = state.plan()
        if usual is None or self._ends_clean(spot, usual):
            return usual
        for first, after, end in self._along(state, spot, [usual[:1]] if usual else []):
            if self.exists(after, end):
                rest = self.find(after, end)
                return None if rest is None else first + rest
        return self.find(state, spot)

    def find(self, state: State, spot: int) -> Tokens | None:
        if isinstance(state, Named):
            text, clean = find_way(self._automaton, state.position, spot, self.tails)
            return self._vocabulary.spell(text, state.space.stops) if clean else None
        if isinstance(state, Free):
            return next((way for way in self._fillers(spot, state.stops) if self._ends_clean(spot, way)), None)
        for tokens, after, end in self._exits(state, spot):
            if (rest := self.find(after, end)) is not None:
                return tokens + rest
        return None

    def furthest(self, state: State, spot: int) -> bytes:
        """Where there is no way, the text of the best attempt."""
        if isinstance(state, Named):
            return as_text(find_way(self._automaton, state.position, spot, {}).text)
        for tokens, after, end in self._exits(state, spot):
            return self.text(tokens) + self.furthest(after, end)
        return self.text(state.plan() or ())

    def text(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self._texts.__getitem__, tokens))

    def has_room(self, state: State) -> bool:
        """Whether the state takes enough letters to leave any bad word behind."""
        filler = self._vocabulary.spell(2 * self._automaton.words.filler)
        return filler is not None and _after(state, filler) is not None

    def _ends_clean(self, spot: int, tokens: Tokens) -> bool:
        return self._automaton.may_end(self._automaton.feed(spot, self.text(tokens)))

    def _exits(self, state: State, spot: int) -> Iterator[tuple[Tokens, State, int]]:
        """The clean ways from a stage of reasoning to a later one."""
        vocabulary = self._vocabulary
        if isinstance(state, Pause):
            yield (), state.script.answer, spot
        elif isinstance(state, Undecided):
            markers = state.script.markers
            if state.answer:
                yield (), state.answer, spot
            opening = vocabulary.spell(markers.as_pieces(state.rests[0]), state.script.stops)
            yield from self._along(state, spot, [opening] if opening else [])
        elif thinking := _thinking(state):
            markers = thinking.script.markers
            for filler, before, end in self._along(state, spot, self._fillers(spot, thinking.script.stops)):
                if thinking := _thinking(before):
                    marker = tuple(vocabulary.cut(markers.as_pieces(markers.end[thinking.matched :])))
                    for _, after, last in self._along(before, end, [marker]):
                        if not _thinking(after):
                            yield filler + marker, after, last

    def _fillers(self, spot: int, stops: frozenset[int]) -> Iterator[Tokens]:
        yield ()
        yield from filter(None, (self._vocabulary.spell(text, stops) for text in self._automaton.fillers(spot)))

    def _along(self, state: State, spot: int, ways: Iterable[Tokens]) -> Iterator[tuple[Tokens, State, int]]:
        """Those of `ways` that are allowed and clean, with where they lead."""
        for tokens in ways:
            if (end := self._automaton.feed(spot, self.text(tokens))) != BANNED and (after := _after(state, tokens)):
                yield tokens, after, end


def _thinking(state: State) -> Thinking | None:
    return state.thinking if isinstance(state, Rationed) else state if isinstance(state, Thinking) else None


def _after(state: State | None, tokens: Tokens) -> State | None:
    for token in tokens:
        state = state and state.advance(token)
    return state
