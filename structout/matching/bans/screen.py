"""The states of requests with bad words, and the cache of compiled lists."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

from structout.errors import GrammarError
from structout.limits import Meter
from structout.matching.bans.automaton import AT_BOUNDARY, BANNED, IN_WORD, Automaton
from structout.matching.bans.masks import Masks
from structout.matching.bans.ways import Tokens, is_opaque, name_of, stand_in
from structout.matching.bans.words import WordList
from structout.matching.cache import NO_MASK, MaskCache, MaskRef, Page
from structout.matching.classes import Classes
from structout.matching.follower import Follower
from structout.matching.state import NO_SHORTCUTS, Finished, State
from structout.matching.vocabulary import Flags, allows, switched

_LISTS = 256
_STATE_BYTES = 400
_ENTRY_BYTES = 200
_EDGE_BYTES = 70


class Screens:
    """The compiled lists of one mask cache. The ones used last are kept, in up to half as many bytes as it has."""

    def __init__(self, cache: MaskCache) -> None:
        self._cache = cache
        self._screens: OrderedDict[tuple[str, ...], Screen] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, words: tuple[str, ...]) -> "Screen":
        screens = self._screens
        screen = screens.get(words) or Screen(words, self._cache)
        with self._lock:
            screen = screens[words] = screens.pop(words, screen)
            nbytes = sum(kept.nbytes for kept in screens.values())  # Tables grow as they are used.
            while len(screens) > _LISTS or (len(screens) > 1 and nbytes > self._cache.limits.mask_cache_bytes // 2):
                dropped = screens.popitem(last=False)[1]
                nbytes -= dropped.nbytes
                dropped.forget()
        return screen


class Screen:
    """One list of bad words, and the known states of all grammars under it."""

    def __init__(self, words: tuple[str, ...], cache: MaskCache) -> None:
        self.cache = cache
        self.automaton = Automaton(WordList(words, cache.limits))
        self.masks = Masks(self.automaton, cache.vocabulary)
        self.ways = self.masks.ways
        self.texts = self.masks.sieve.texts.by_token
        self.page_id: object = None
        self.known_masks: dict[tuple[State, int, int], MaskRef] = {}
        """For states that are not kept: by the stand-in of the inner state, the number of its mask, and the spot."""
        self._states: dict[tuple[Hashable, int], Screened] = {}
        self._charged = 0

    @property
    def nbytes(self) -> int:
        """The size of what stays when the mask cache evicts."""
        return self.automaton.nbytes + self.masks.sieve.usual_ends.nbytes

    def start(self, inner: State, finished: Finished) -> "Screened":
        if state := self.state(inner, AT_BOUNDARY, finished):
            return state
        raise self.no_way_out(self.ways.furthest(inner, AT_BOUNDARY))

    def state(self, inner: State, spot: int, finished: Finished) -> "Screened | None":
        """None for a dead end."""
        name = name_of(inner)
        if state := self._states.get((name, spot)):
            return state
        if name is None and not is_opaque(inner):
            mask = self.known_masks.get((stand_in(inner), inner.mask.number, spot), NO_MASK)
            if mask is not NO_MASK and mask.page_id is inner.mask.page_id:
                return Screened(self, inner, spot, finished, mask)
        with Meter(self.cache.limits):
            state = Screened(self, inner, spot, finished) if self.ways.exists(inner, spot) else None
        if state and name is not None:
            state = self._states.setdefault((name, spot), state)
            state.kept = True
        self.charge(_STATE_BYTES if state and state.kept else 0)
        return state

    def charge(self, nbytes: int) -> None:
        charged, self._charged = self._charged, self.masks.nbytes
        self.cache.charge(self, nbytes + max(self._charged - charged, 0))

    def forget(self) -> None:
        states, self._states, self.known_masks, self._charged = self._states, {}, {}, 0
        for state in list(states.values()):
            state.next, state.kept = NO_SHORTCUTS, False
        self.masks.forget()

    def no_way_out(self, attempt: bytes) -> GrammarError:
        word = self.automaton.culprit(attempt)
        culprit = "a bad word" if word is None else f"the bad word {word!r}"
        return GrammarError(f"the grammar leaves no way around {culprit}")


class Screened(State):
    """`inner`, after a text that has taken the automaton to `spot`."""

    __slots__ = ("_finished", "_plan", "_screen", "inner", "kept", "spot")

    def __init__(self, screen: Screen, inner: State, spot: int, finished: Finished, mask: MaskRef = NO_MASK) -> None:
        super().__init__(inner.can_stop and screen.automaton.may_end(spot), mask)
        self.inner = inner
        self.spot = spot
        self.kept = False
        """Whether the screen has it, and so counts and drops its successors."""
        self._screen = screen
        self._finished = finished
        self._plan: Tokens | None = None

    def advance(self, token: int) -> State | None:
        if known := self.next.get(token):
            return known
        screen, inner = self._screen, self.inner
        if token in self._finished.stops:
            return self._finished if self.can_stop else None
        spot = screen.automaton.feed(self.spot, screen.texts[token])
        if spot == BANNED or (not self.kept and self._is_probed_out(token, spot)):
            return None
        after = inner.advance(token)
        state = screen.state(after, spot, self._finished) if after else None
        if state and state.kept and self.kept:
            self.next = self.next or {}
            self.next[token] = state
            screen.cache.charge(screen, _EDGE_BYTES)
        return state

    def _is_probed_out(self, token: int, spot: int) -> bool:
        """What looking ahead through a parser has found is in the mask alone. A parser needs no follower."""
        if not (is_opaque(self.inner) and self._screen.automaton.is_near_a_word(spot)):
            return False
        page = self._screen.cache.page
        return not allows(page.read(self.mask_on(page, Follower(None, []))), token)

    def compute_mask(self, page: Page, follower: Follower) -> MaskRef:
        screen, inner, stops = self._screen, self.inner, self._finished.stops
        inner_mask, opaque = inner.mask_on(page, follower), is_opaque(inner)
        key = None if self.kept or opaque else (stand_in(inner), inner_mask.number, self.spot)
        if key and (mask := screen.known_masks.get(key, NO_MASK)).page_id is page.id:
            return mask
        with Meter(screen.cache.limits):
            row = (screen.masks.probed_row if opaque else screen.masks.row)(inner, self.spot, stops, page, follower)
        if not switched(row, stops, self.can_stop).any():
            raise screen.no_way_out(self._attempt(page, follower))
        mask = page.add(row)
        if key:
            screen.known_masks[key] = mask
        screen.charge(_ENTRY_BYTES if key else 0)
        return mask

    def _attempt(self, page: Page, follower: Follower) -> bytes:
        """The text so far, and some of what the grammar wants next."""
        return self._screen.ways.text(follower.tokens) + self.inner.forced_bytes(page, follower)

    def plan(self) -> Tokens | None:
        if self._plan is None:
            with Meter(self._screen.cache.limits):
                self._plan = self._screen.ways.plan(self.inner, self.spot)
            self._screen.charge(8 * len(self._plan or ()) if self.kept else 0)
        return self._plan

    def classes(self, allowed: Flags) -> Classes:
        with Meter(self._screen.cache.limits):
            return self._screen.masks.classes(self.inner, self.spot, allowed)

    def typical(self) -> State:
        screen, inner, spot = self._screen, stand_in(self.inner), self.spot
        if spot != IN_WORD and not screen.automaton.is_unfinished(spot) and screen.ways.has_room(inner):
            spot = IN_WORD
        if inner is self.inner and spot == self.spot:
            return self
        return screen.state(inner, spot, self._finished) or self

    def forced_bytes(self, page: Page, follower: Follower) -> bytes:
        return self.inner.forced_bytes(page, follower)

    def core(self) -> State:
        return self.inner.core()
