"""The tokens that neither complete a bad word nor lead to where one cannot be avoided."""

from collections.abc import Hashable

import numpy as np

from structout.backends.protocol import Row
from structout.matching.bans.automaton import BANNED, IN_WORD, Automaton, Spots
from structout.matching.bans.sieve import Sieve, View
from structout.matching.bans.ways import Ways, name_of, stand_in, without_max_length
from structout.matching.cache import Page
from structout.matching.classes import Classes, Ints
from structout.matching.follower import Follower
from structout.matching.state import State
from structout.matching.vocabulary import Flags, Vocabulary, switched

_FEW = 200
"""It is quicker to try so many tokens than to sort them into classes."""
_PROBES = 48
"""How many masks a parser may be asked for, to look ahead from one state."""
_ENTRY_BYTES = 200


class Masks:
    """Rows here say nothing of stop tokens."""

    def __init__(self, automaton: Automaton, vocabulary: Vocabulary) -> None:
        self._automaton = automaton
        self._vocabulary = vocabulary
        self.sieve = Sieve(automaton, vocabulary)
        self.ways = Ways(automaton, vocabulary, self.sieve.texts.by_token)
        self._views: dict[int, View] = {}
        self._usual_dead_ends: dict[Hashable, Row] = {}
        self._nbytes = 0

    @property
    def nbytes(self) -> int:
        """The size of what `forget` drops."""
        return self._nbytes + _ENTRY_BYTES * (len(self.ways.known) + 3 * len(self.ways.tails))

    def forget(self) -> None:
        self._views, self._usual_dead_ends, self._nbytes = {}, {}, 0
        self.ways.known, self.ways.tails = {}, {}

    def row(self, state: State, spot: int, stops: frozenset[int], page: Page, follower: Follower) -> Row:
        """The dead ends are found once for a state, from `IN_WORD`; another spot changes that for few tokens."""
        view, model = self._view(spot), stand_in(state)
        allowed = self._clean(state, view, stops, page, follower)
        if (usual := self._usual_dead_ends.get(name_of(model))) is None:
            usual = self._survey(model, self._clean(model, self._view(IN_WORD), stops, page, follower), stops)
        wanted = (allowed[view.changed >> 5] >> (view.changed & 31) & 1).astype(np.bool_)
        changed = view.changed[wanted]
        row = switched(allowed & ~usual, changed.tolist(), True)
        return switched(row, self._dead_ends(model, changed, view.ends[wanted]).tolist(), False)

    def classes(self, state: State, spot: int, allowed: Flags) -> Classes:
        return self._refined(state, state.classes(allowed), self.sieve.ends(self._view(spot)))

    def probed_row(self, state: State, spot: int, stops: frozenset[int], page: Page, follower: Follower) -> Row:
        """For a parser, which can only be asked what comes next: it is led through a word that a token begins."""
        probes = _PROBES

        def options(state: State, spot: int) -> tuple[Row, list[tuple[int, int]], bool]:
            """The clean tokens, those that are worth following with their ends, and whether there are others."""
            view = self._view(spot)
            row = self._clean(state, view, stops, page, follower)
            tokens = np.flatnonzero(self._vocabulary.flags(row))
            if len(tokens) > 10 * _FEW:  # In free text, any word can be made longer.
                return row, [], True
            ends = self.sieve.ends(view)[tokens].tolist()
            near = [pair for pair in zip(tokens.tolist(), ends, strict=True) if self._automaton.is_near_a_word(pair[1])]
            return row, near, len(near) < len(tokens)

        def gets_away(before: State, token: int, spot: int) -> bool:
            nonlocal probes
            if (probes := probes - 1) < 0 or not (state := before.advance(token)):
                return True
            if state.can_stop and self._automaton.may_end(spot):
                return True
            _, near, others = options(state, spot)
            return others or any(gets_away(state, *pair) for pair in longest_first(near))

        def longest_first(near: list[tuple[int, int]]) -> list[tuple[int, int]]:
            return sorted(near, key=lambda pair: -len(self._vocabulary.pieces[pair[0]]))

        row, near, _ = options(state, spot)
        return switched(row, [token for token, end in longest_first(near) if not gets_away(state, token, end)], False)

    def _survey(self, state: State, candidates: Row, stops: frozenset[int]) -> Row:
        """The dead ends among `candidates`, from `IN_WORD`."""
        vocabulary, texts = self._vocabulary, self.sieve.texts
        tokens, dead = vocabulary.flags(candidates), vocabulary.row_of(())
        # Each length of a string is a state, and they differ only for the tokens that come close to the bound.
        if unbounded := without_max_length(state):
            model, room = unbounded
            if (shared := self._usual_dead_ends.get(model)) is None:
                shared = self._survey(model, switched(self._view(IN_WORD).clean.copy(), stops, False), stops)
            close = texts.stops - texts.starts > room - len(self._automaton.words.filler)
            tokens, dead = tokens & close, shared & vocabulary.row(~close)
        listed = np.flatnonzero(tokens)
        switched(dead, self._dead_ends(state, listed, self.sieve.usual_ends[listed]).tolist(), True)
        if (name := name_of(state)) is not None:
            self._usual_dead_ends[name] = dead
            self._nbytes += dead.nbytes + _ENTRY_BYTES
        return dead

    def _view(self, spot: int) -> View:
        if (view := self._views.get(spot)) is None:
            view = self._views[spot] = self.sieve.view(spot)
            self._nbytes += view.nbytes + 3 * _ENTRY_BYTES
        return view

    def _clean(self, state: State, view: View, stops: frozenset[int], page: Page, follower: Follower) -> Row:
        return switched(page.read(state.mask_on(page, follower)) & view.clean, stops, False)

    def _dead_ends(self, state: State, tokens: Ints, ends: Spots) -> Ints:
        def is_dead(token: int, end: int) -> bool:
            after = state.advance(token)
            return after is not None and not self.ways.exists(after, end)

        if len(tokens) <= _FEW:
            return tokens[np.fromiter(map(is_dead, tokens.tolist(), ends.tolist()), np.bool_, len(tokens))]
        size = self._vocabulary.size
        flags, all_ends = np.zeros(size, np.bool_), np.zeros(size, np.int32)
        flags[tokens], all_ends[tokens] = True, ends
        classes = self._refined(state, state.classes(flags), all_ends)
        return np.flatnonzero(
            classes.where(map(is_dead, classes.delegates, all_ends[classes.delegates].tolist()), size)
        )

    def _refined(self, state: State, classes: Classes, ends: Spots) -> Classes:
        """`classes`, split as far as it matters where their tokens leave the automaton."""
        if len(classes.delegates) == len(classes.tokens):
            return classes
        width = int(ends.max() >> 8) + 1
        pairs, inverse = np.unique(classes.labels * width + (ends[classes.tokens] >> 8), return_inverse=True)
        labels, spots = pairs // width, (pairs % width << 8).astype(np.int32)
        bounds = labels.searchsorted(np.arange(len(classes.delegates) + 1))
        for label in np.flatnonzero(np.diff(bounds) > 1).tolist():
            if after := state.advance(classes.delegates[label]):
                members = slice(bounds[label], bounds[label + 1])
                spots[members] = self._united(after, spots[members])
        _, firsts, merged = np.unique(labels << 32 | spots, return_index=True, return_inverse=True)
        samples = np.empty(len(pairs), np.intp)
        samples[inverse] = classes.tokens
        return Classes(classes.tokens, merged[inverse], samples[firsts].tolist())

    def _united(self, state: State, spots: Spots) -> Spots:
        """A key for each spot, which is shared by those that have one plan; see `Ways.plan`."""
        plan = state.plan()
        if plan is None or not (after := state.advance(plan[0]) if plan else state):
            return spots
        ends = spots
        for byte in self.ways.text(plan[:1]) or b"\xff":
            ends = self._automaton.step_all(ends, byte)
        good = [end for end in np.unique(ends).tolist() if end != BANNED and self.ways.exists(after, end)]
        return np.where(np.isin(ends, good), ends + 1, spots)
