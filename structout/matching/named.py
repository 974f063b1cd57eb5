"""The states of a grammar that has positions: one for each position, shared by all requests."""

import logging
from collections.abc import Hashable

from structout.backends.protocol import EngineError, Row
from structout.limits import Meter
from structout.matching.cache import MaskCache, MaskRef, Page
from structout.matching.classes import Classes
from structout.matching.follower import Follower
from structout.matching.state import NO_SHORTCUTS, Finished, State
from structout.matching.vocabulary import Flags, switched
from structout.position import Hazard, Position
from structout.position.glimpse import Glimpses, Prefixes
from structout.position.search import forced, verdicts
from structout.position.survey import Survey, is_in_free_string, whitespace_room

logger = logging.getLogger(__name__)

_STATE_BYTES = 500
_EDGE_BYTES = 70
_GLIMPSE_STEP_BYTES = 150


class NamedSpace:
    """The known states of one grammar, for one set of stop tokens.

    Grammars of one `family` share the masks of equal glimpses. A grammar that has no glimpses has no family.
    """

    def __init__(
        self, start: Position, survey: Survey, exact: bool, family: Hashable, cache: MaskCache, stops: frozenset[int]
    ) -> None:
        self.cache = cache
        self.vocabulary = cache.vocabulary
        self.stops = stops
        self.finished = Finished(cache.vocabulary, stops)
        self.page_id: object = None
        self.runs_allowed = not any(cache.vocabulary.plain_lengths[token] for token in stops)
        """False if a stop token is also a run of plain characters, which a shortcut by length would take for text."""
        self._max_whitespace = survey.max_whitespace
        self._start = start
        self._finite = survey.finite
        self._exact = exact and not survey.memory_decides
        self._states: dict[Position, Named] = {}
        self._family = family and (family, stops)
        self._glimpses = Glimpses()

    def start(self) -> "Named":
        return self.state(self._start)

    def state(self, position: Position) -> "Named":
        state = self._states.get(position)
        if state is None:
            state = Named(self, position)
            if position.hazard is not Hazard.REPEAT:
                state = self._states.setdefault(position, state)
                self.charge(_STATE_BYTES)
        return state

    def charge(self, nbytes: int) -> None:
        self.cache.charge(self, nbytes + self._start.cells.growth())

    def forget(self) -> None:
        states, self._states = self._states, {}
        for state in list(states.values()):
            state.next = state.runs = NO_SHORTCUTS
        self._start.cells.clear()
        self._glimpses = Glimpses()

    def find_mask(self, position: Position, page: Page, follower: Follower) -> MaskRef:
        """The mask of a blurred position."""
        glimpses = self._glimpses
        steps = glimpses.steps
        if not self._family or (glimpse := glimpses.of(position, self.vocabulary.sight)) is None:
            return page.add(self._ask_engine(position, follower))
        name = (self._family, position.can_end, glimpse)
        if (mask := page.by_glimpse.get(name)) is None:
            row = self._row_of(glimpse) if type(glimpse) is Prefixes else self._ask_engine(position, follower)
            mask = page.by_glimpse[name] = page.add(row)
            self.charge(_STATE_BYTES + _GLIMPSE_STEP_BYTES * (glimpses.steps - steps))
        return mask

    def _row_of(self, starts: Prefixes) -> Row:
        tokens = {token for start in starts for token in self.vocabulary.prefixes_of(start)}
        return self.vocabulary.row_of(tokens - self.stops)

    def _ask_engine(self, position: Position, follower: Follower) -> Row:
        vocabulary = self.vocabulary
        self.cache.misses += 1
        row, exact = vocabulary.engine_row(), self._exact
        try:
            follower.fill(row)
        except EngineError as error:
            logger.warning("%s; this mask is computed without the engine", error)
            row, exact = vocabulary.row(vocabulary.usable), False
        row = vocabulary.fit(row)
        if not exact:
            classes = self.classes(position, vocabulary.flags(switched(row, self.stops, False)))
            pieces = [vocabulary.pieces[token] for token in classes.delegates]
            row = vocabulary.row(classes.where(verdicts(position, pieces), vocabulary.size))
        if vetoed := self.vetoed(position, row):
            switched(row, vetoed, False)
        return switched(row, self.stops, position.can_end)

    def classes(self, position: Position, allowed: Flags) -> Classes:
        return self.cache.classifier.split(position, allowed, whitespace_room(position, self._max_whitespace))

    def vetoed(self, position: Position, row: Row) -> list[int]:
        vetoed = self.cache.repeats.vetoed(position, row, self._finite)
        return vetoed and [token for token in vetoed if token not in self.stops]


class Named(State):
    __slots__ = ("_plan", "position", "space")

    def __init__(self, space: NamedSpace, position: Position) -> None:
        super().__init__(position.can_end)
        self.space = space
        self.position = position
        self._plan: tuple[int, ...] | None = None

    def advance(self, token: int) -> State | None:
        space = self.space
        if token in space.stops:
            return space.finished if self.can_stop else None
        length = space.vocabulary.plain_lengths[token]
        if state := self.next.get(token) or self.runs.get(length):
            return state
        piece = space.vocabulary.pieces[token]
        with Meter(space.cache.limits):
            position = self.position.feed(piece) if piece else None
        if position is None:
            return None
        state = space.state(position)
        if position.hazard is not Hazard.REPEAT and self is space._states.get(self.position):
            self._remember(token, length, state)
        return state

    def _remember(self, token: int, length: int, state: State) -> None:
        self.space.charge(_EDGE_BYTES)
        if length and self.space.runs_allowed and is_in_free_string(self.position):
            self.runs = self.runs or {}
            self.runs[length] = state
        else:
            self.next = self.next or {}
            self.next[token] = state

    def compute_mask(self, page: Page, follower: Follower) -> MaskRef:
        space, position = self.space, self.position
        with Meter(space.cache.limits):
            blurred = self if (simpler := position.blurred()) is position else space.state(simpler)
            mask = blurred.mask
            if mask.page_id is not page.id:
                mask = blurred.mask = space.find_mask(blurred.position, page, follower)
            if position.hazard and (vetoed := space.vetoed(position, page.read(mask))):
                mask = page.add(switched(page.read(mask).copy(), vetoed, False))
        return mask

    def plan(self) -> tuple[int, ...] | None:
        if self._plan is None:
            with Meter(self.space.cache.limits):
                closing = self.position.closing()
            self._plan = None if closing is None else self.space.vocabulary.spell(closing, self.space.stops)
            self.space.charge(8 * len(self._plan or ()))
        return self._plan

    def classes(self, allowed: Flags) -> Classes:
        return self.space.classes(self.position, allowed)

    def typical(self) -> State:
        return self if self.position.hazard is Hazard.EXHAUSTION else self.space.state(self.position.blurred())

    def forced_bytes(self, page: Page, follower: Follower) -> bytes:
        with Meter(self.space.cache.limits):
            return forced(self.position)
