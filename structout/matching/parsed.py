"""The states of a recursive grammar. They have no names, so the engine's parser is asked at every step."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from structout.backends.protocol import Backend, Cursor, Program, Row
from structout.errors import StructoutError
from structout.matching.cache import MaskCache, MaskRef, Page
from structout.matching.follower import Follower
from structout.matching.state import Finished, State
from structout.matching.vocabulary import switched

_LONGEST_FORCED = 256


class Parser:
    """Starts the sequences of one recursive grammar, for one set of stop tokens."""

    def __init__(self, backend: Backend, program: Program, cache: MaskCache, stops: frozenset[int]) -> None:
        self.backend = backend
        self.program = program
        self.stops = stops
        self.cache = cache
        self.finished = Finished(cache.vocabulary, stops)
        self._can_be_empty = program.cursor().can_end()

    def start(self) -> "Parsed":
        return Parsed(self, Track([], None), 0, self._can_be_empty)

    def forget(self) -> None:
        """No state is kept, so there is none to drop."""


class Track:
    """Tokens that only grow, and a cursor at their end. Its user takes the cursor out, so threads need no lock."""

    __slots__ = ("parked", "tokens")

    def __init__(self, tokens: list[int], cursor: Cursor | None) -> None:
        self.tokens = tokens
        self.parked = [] if cursor is None else [cursor]


class Parsed(State):
    """The place after the first `length` tokens of a track."""

    __slots__ = ("_length", "_track", "parser")

    def __init__(self, parser: Parser, track: Track, length: int, can_stop: bool) -> None:
        super().__init__(can_stop)
        self.parser = parser
        self._track = track
        self._length = length

    def advance(self, token: int) -> State | None:
        parser = self.parser
        if token in parser.stops:
            return parser.finished if self.can_stop else None
        if not parser.cache.vocabulary.pieces[token] or token >= parser.cache.vocabulary.tokenizer.vocab_size:
            return None
        track, cursor = self._take_cursor()
        state = None
        if cursor.advance([token]):
            track.tokens.append(token)
            state = Parsed(parser, track, self._length + 1, cursor.can_end())
        track.parked.append(cursor)
        return state

    def _take_cursor(self) -> tuple[Track, Cursor]:
        """A track that ends here, and its cursor. If ours has run on, after a rollback or for a fork, it branches."""
        track, length = self._track, self._length
        try:
            cursor = track.parked.pop()
        except IndexError:
            cursor = self.parser.program.cursor()
            cursor.advance(track.tokens[:length])
        else:
            if len(track.tokens) == length:
                return track, cursor
            original, cursor = cursor, cursor.fork()
            cursor.retreat(len(track.tokens) - length)
            track.parked.append(original)
        branch = self._track = Track(track.tokens[:length], None)
        return branch, cursor

    def compute_mask(self, page: Page, follower: Follower) -> MaskRef:
        row = self.parser.cache.vocabulary.engine_row()
        track, cursor = self._take_cursor()
        cursor.fill(row)
        track.parked.append(cursor)
        return self._store(page, row)

    def _store(self, page: Page, row: Row) -> MaskRef:
        cache = self.parser.cache
        cache.misses += 1
        return page.add(switched(cache.vocabulary.fit(row), self.parser.stops, self.can_stop))

    def forced_bytes(self, page: Page, follower: Follower) -> bytes:
        vocabulary = self.parser.cache.vocabulary
        text = b""
        state: State | None = self
        while state and not state.can_stop and len(text) < _LONGEST_FORCED:
            allowed = np.flatnonzero(vocabulary.flags(page.read(state.mask_on(page, follower))))
            if len(allowed) > 4096:
                break
            token = min(allowed.tolist(), key=lambda token: len(vocabulary.pieces[token]))
            if not all(vocabulary.pieces[other].startswith(vocabulary.pieces[token]) for other in allowed):
                break
            text, state = text + vocabulary.pieces[token], state.advance(token)
        return text


def fill_together(states: Iterable[State], page: Page) -> None:
    """Give the parsed ones among `states` their masks by the engines' batch calls.

    One that fails is left without, and fails again, by itself, when its matcher asks.
    """
    batches: dict[Backend, list[tuple[Parsed, Track, Cursor]]] = defaultdict(list)
    for state in dict.fromkeys(states):
        if isinstance(state, Parsed) and state.mask.page_id is not page.id:
            with suppress(StructoutError):
                batches[state.parser.backend].append((state, *state._take_cursor()))
    for backend, batch in batches.items():
        rows = np.empty((len(batch), len(batch[0][0].parser.cache.vocabulary.engine_row())), np.int32)
        errors = backend.fill_many([cursor for _, _, cursor in batch], rows)
        for (state, track, cursor), row, error in zip(batch, rows, errors, strict=True):
            if error is None:
                track.parked.append(cursor)
                with suppress(StructoutError):
                    state.mask = state._store(page, row)
