"""The tokens of a mask that neither complete a bad word nor lead to where one cannot be avoided.

A token's fate depends on the text before it only through the context that its first byte leads to. So verdicts are
kept by that byte and that context, and a new context finds most of them known.
"""

from typing import Final, final

from librt.strings import BytesWriter, write_i64_le
from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.bans.automaton import AT_BOUNDARY, BANNED, BREAK, IN_WORD, WordAutomaton
from structout.core.bans.search import CompletionSearch
from structout.core.bans.words import WordList
from structout.core.masks.cache import NO_MASK, CacheGeneration, CacheOwner, MaskCache
from structout.core.masks.classes import Buckets
from structout.core.masks.rows import RowBuilder, TokenSet, set_of
from structout.core.masks.vocabulary import filled
from structout.core.masks.walk import WITH_TARGETS
from structout.core.positions.position import UNBOUNDED, Position
from structout.core.reasoning import count_down
from structout.core.states import State, StateSpace
from structout.errors import GrammarError
from structout.meter import spend

NO_BUDGET: Final = -1
ANY_BUDGET: Final = UNBOUNDED
"""There is a budget, and the tokens that it would need are to be counted."""
_ENTRY_BYTES: Final = 120
_FILTER_KEY: Final = -1


@final
@mypyc_attr(acyclic=True)
class Verdict:
    """Some `tokens`, which are allowed or denied as its maker says, and what the allowed ones need of a budget."""

    def __init__(self, tokens: TokenSet | None, mask: i64, need: i64) -> None:
        self.tokens = tokens
        self.mask = mask
        self.need = need


@final
@mypyc_attr(acyclic=True)
class Candidates:
    """One state's mask, with `left` tokens to go. Most tokens lead to where any word can be got away from.

    The others are `doubtful`: `tokens[i]` leads to `targets[target_numbers[i]]`.
    """

    def __init__(self, state: State, left: i64, mask: i64, need: i64, doubtful: Buckets) -> None:
        self.state = state
        self.left = left
        self.mask = mask
        self.need = need
        self.doubtful = doubtful
        """The indices of `tokens`, by their first byte."""
        self.tokens = vec[i64]()
        self.target_numbers = vec[i64]()
        self.targets: tuple[Position, ...] = ()
        self.by_first_byte: dict[int, Verdict] = {}
        self.by_context: dict[int, Verdict] = {}


@final
class BadWordFilter(CacheOwner):
    """One list of bad words, for all grammars of a cache."""

    def __init__(self, words: tuple[str, ...], cache: MaskCache) -> None:
        super().__init__()
        self._cache = cache
        self._vocabulary = cache.vocabulary
        self.automaton = WordAutomaton(WordList(words, cache.limits))
        self.search = CompletionSearch(self.automaton, cache.vocabulary)
        self._banned: dict[int, TokenSet | None] = {}
        self._banned_by_first_byte: dict[int, vec[i64]] = {}
        self._sets: dict[bytes, TokenSet] = {}
        self._candidates: dict[int, Candidates] = {}
        self._tight_candidates: dict[tuple[int, int], Candidates] = {}
        self._counted: i64 = 0
        self._nbytes: i64 = 0
        # A first mask fills most of the automaton's table, which is too slow for a step.
        for context in (AT_BOUNDARY, IN_WORD, *[self.automaton.feed(AT_BOUNDARY, word.encode()) for word in words[:1]]):
            self._banned_after(context)

    def forget(self) -> None:
        self._banned, self._banned_by_first_byte, self._sets = {}, {}, {}
        self._candidates, self._tight_candidates = {}, {}
        self._counted = self._nbytes = 0
        self.search.forget()

    def after(self, context: i64, token: i64) -> i64:
        text = self._vocabulary.texts[token]
        return self.automaton.feed(context, text) if len(text) else self.automaton.step(context, BREAK)

    def no_way_out(self, position: Position, context: i64) -> GrammarError:
        word = CompletionSearch(self.automaton, self._vocabulary).culprit(position, context)
        culprit = "a bad word" if word is None else f"the bad word {word!r}"
        return GrammarError(f"the grammar leaves no way around {culprit}")

    def known_verdict(self, state: State, context: i64, left: i64) -> Verdict | None:
        """`left` is `NO_BUDGET` or `ANY_BUDGET`."""
        candidates = self._candidates.get(state.id * 2 + (0 if left == NO_BUDGET else 1))
        return None if candidates is None else candidates.by_context.get(context)

    def candidates(
        self, space: StateSpace, state: State, mask: i64, left: i64, generation: CacheGeneration
    ) -> Candidates:
        """`mask` is the state's own."""
        is_tight, key = left != NO_BUDGET and left != ANY_BUDGET, state.id * 2 + (0 if left == NO_BUDGET else 1)
        candidates = self._tight_candidates.get((state.id, left)) if is_tight else self._candidates.get(key)
        if candidates is None or not generation.has(candidates.mask):
            candidates = self._find_candidates(space, state, mask, left, generation)
            if state.is_shared and is_tight:
                self._tight_candidates[state.id, left] = candidates
            elif state.is_shared:
                self._candidates[key] = candidates
            if state.is_shared:
                self._nbytes += 2000 + 24 * len(candidates.tokens) + 200 * len(candidates.targets)
        return candidates

    def _find_candidates(
        self, space: StateSpace, state: State, mask: i64, left: i64, generation: CacheGeneration
    ) -> Candidates:
        walk = space.walk(state.position, WITH_TARGETS)
        targets = [count_down(target) for target in walk.targets]
        safe: list[int] = []
        unsafe: list[int] = []
        need: i64 = 1
        for index, target in enumerate(targets):
            cost = self._cost(space, self.search.way_from_any_context(target, left != NO_BUDGET), left)
            if cost < UNBOUNDED:
                safe.append(index)
                need = max(need, cost)
            elif left in (NO_BUDGET, ANY_BUDGET) or space.costs.at_most(target, left - 2) <= left - 2:
                unsafe.append(index)
        builder, texts = walk.row(safe), self._vocabulary.texts
        tokens, target_numbers, doubtful = vec[i64](), vec[i64](), Buckets()
        for index in unsafe:
            for token in walk.members(index).members():
                if not builder.has(token):
                    text = texts[token]
                    doubtful.add(text[0] if len(text) else BREAK, len(tokens))
                    tokens, target_numbers = append(tokens, token), append(target_numbers, index)
        for token in tokens:
            builder.add(token)
        spend(len(tokens) // 32)
        builder.row &= generation.read(mask)
        doubtful.sort(256)
        candidates = Candidates(state, left, generation.add(space.with_stops(builder, False)), need, doubtful)
        candidates.tokens, candidates.target_numbers, candidates.targets = tokens, target_numbers, tuple(targets)
        return candidates

    def _cost(self, space: StateSpace, way: bytes | None, left: i64) -> i64:
        """The budget that a token needs if `way` is to follow it; `UNBOUNDED` if that is more than is left."""
        if way is None or left == NO_BUDGET:
            return UNBOUNDED if way is None else 0
        cost = space.costs.of_text(way) + 2
        return cost if cost <= left and cost < UNBOUNDED else UNBOUNDED

    def verdict(self, space: StateSpace, candidates: Candidates, context: i64, generation: CacheGeneration) -> Verdict:
        """The mask after a text that has led to `context`."""
        verdict = candidates.by_context.get(context)
        if verdict is not None:
            return verdict
        need, banned = candidates.need, self._banned_after(context)
        denied = [] if banned is None else [banned]
        for byte in range(i64(256)):
            if candidates.doubtful.has_any(byte):
                dead = self._dead_ends(space, candidates, byte, self.automaton.step(context, byte))
                need = max(need, dead.need)
                if dead.tokens is not None:
                    denied.append(dead.tokens)
        can_stop = candidates.state.position.can_end and self.automaton.may_end(context)
        writer = BytesWriter()
        for number in [_FILTER_KEY, candidates.mask, space.key if can_stop else 0, *[tokens.id for tokens in denied]]:
            write_i64_le(writer, number)
        key = writer.getvalue()
        mask = generation.by_key.get(key, NO_MASK)
        if mask == NO_MASK:
            builder = RowBuilder(self._vocabulary.words)
            builder.row[:] = generation.read(candidates.mask)
            for tokens in denied:
                builder.discard_all(tokens)
            mask = generation.add(space.with_stops(builder, can_stop), key)
        verdict = candidates.by_context[context] = Verdict(None, mask, need)
        self._nbytes += _ENTRY_BYTES
        nbytes = self._nbytes + self.search.nbytes
        growth, self._counted = nbytes - self._counted, nbytes
        self._cache.charge(self, max(growth, 1))
        return verdict

    def _dead_ends(self, space: StateSpace, candidates: Candidates, byte: i64, context: i64) -> Verdict:
        """Those of the doubtful tokens with one first byte, which has led to `context`, that have no way to finish."""
        verdict = candidates.by_first_byte.get(context << 8 | byte)
        if verdict is not None:
            return verdict
        texts, doubtful, whole = self._vocabulary.texts, candidates.doubtful, candidates.left != NO_BUDGET
        costs: dict[int, int] = {}
        alive, dead = vec[i64](), vec[i64]()
        need: i64 = 0
        for at in range(doubtful.starts[byte], doubtful.starts[byte + 1]):
            token, target = candidates.tokens[doubtful.values[at]], candidates.target_numbers[doubtful.values[at]]
            end, text = context, texts[token]
            for index in range(1, len(text)):
                end = self.automaton.step(end, text[index])
            if end == BANNED:
                continue
            cost: i64 = costs.get(end << 24 | target, -1)
            if cost < 0:
                cost = self._cost(space, self.search.way(candidates.targets[target], end, whole), candidates.left)
                costs[end << 24 | target] = cost
            if cost < UNBOUNDED:
                alive, need = append(alive, token), max(need, cost)
            else:
                dead = append(dead, token)
        spend(1 + (len(alive) + len(dead)) // 16)
        if len(dead) and len(alive):  # One reading of a token is enough.
            dead = vec[i64](sorted(set(dead) - set(alive)))
        verdict = candidates.by_first_byte[context << 8 | byte] = Verdict(self._set_of(dead), NO_MASK, need)
        self._nbytes += _ENTRY_BYTES
        return verdict

    def _banned_after(self, context: i64) -> TokenSet | None:
        """The tokens that would complete a bad word."""
        if context not in self._banned:
            tokens = vec[i64](self._vocabulary.specials) if not self.automaton.may_end(context) else vec[i64]()
            for byte in range(i64(256)):
                for token in self._banned_under(byte, self.automaton.step(context, byte)):
                    tokens = append(tokens, token)
            self._banned[context] = self._set_of(tokens)
            self._nbytes += _ENTRY_BYTES
        return self._banned.get(context)

    def _banned_under(self, byte: i64, context: i64) -> vec[i64]:
        """Those with one first byte, which has led to `context`."""
        known = self._banned_by_first_byte.get(context << 8 | byte)
        if known is not None:
            return known
        trie, tokens = self._vocabulary.trie, vec[i64]()
        contexts = filled(self._vocabulary.longest + 1, 0)
        node = trie.child(0, byte)
        stop = trie.end[node] if node else 0
        spend((stop - node) // 64)
        while node < stop:
            depth = trie.depth[node]
            after = context if depth == 1 else self.automaton.step(contexts[depth - 1], trie.byte[node])
            contexts[depth] = after
            if after == BANNED:
                for rank in range(trie.first[node], trie.first[trie.end[node]]):
                    tokens = append(tokens, trie.tokens[rank])
            node = trie.end[node] if after == BANNED else node + 1
        self._banned_by_first_byte[context << 8 | byte] = tokens
        self._nbytes += 2 * _ENTRY_BYTES + 8 * len(tokens)
        return tokens

    def _set_of(self, tokens: vec[i64]) -> TokenSet | None:
        """Equal sets get one id, so that their masks have one key."""
        if not len(tokens):
            return None
        key = bytes(memoryview(tokens))
        found = self._sets.get(key)
        if found is None:
            found = self._sets[key] = set_of(tokens, self._vocabulary.words)
            self._nbytes += len(key) + found.nbytes()
        return found
