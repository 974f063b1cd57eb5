"""Where the tokens of a vocabulary lead the automaton of bad words.

A list has thousands of contexts, one for each start of a word. But most tokens continue no word, and lead where they
would if none were begun. So only the three plain contexts are run over the whole vocabulary, and any other is known by
the few tokens in which it differs from one of those.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.bans.automaton import BANNED, PLAIN_CONTEXTS, WordAutomaton
from structout.core.masks.rows import TokenSet, set_of
from structout.core.masks.vocabulary import Vocabulary, filled
from structout.meter import spend

_NODES_PER_STEP: Final = 64


@final
@mypyc_attr(acyclic=True)
class Differences:
    """The `tokens` that lead elsewhere from some context than from the `plain` one, each with both of its ends."""

    def __init__(self, plain: i64) -> None:
        self.plain = plain
        self.tokens = vec[i64]()
        self.ends = vec[i64]()
        self.plain_ends = vec[i64]()


@final
class TokenTransitions:
    def __init__(self, automaton: WordAutomaton, vocabulary: Vocabulary) -> None:
        self._automaton = automaton
        self._vocabulary = vocabulary
        self._differences: dict[int, Differences] = {}
        self.nbytes: i64 = 0
        self.banned = {context: self._banned_after(context) for context in PLAIN_CONTEXTS}
        """For each plain context, the tokens that would complete a bad word."""

    def forget(self) -> None:
        self._differences, self.nbytes = {}, 0

    def _banned_after(self, context: i64) -> TokenSet:
        vocabulary, automaton = self._vocabulary, self._automaton
        trie, contexts = vocabulary.trie, filled(vocabulary.longest + 1, context)
        tokens = vec[i64]() if automaton.may_end(context) else vec[i64](vocabulary.specials)
        spend(len(trie.byte) // _NODES_PER_STEP)
        node: i64 = 1
        while node < len(trie.byte):
            depth = trie.depth[node]
            after = automaton.step(contexts[depth - 1], trie.byte[node])
            contexts[depth] = after
            if after == BANNED:
                for rank in range(trie.first[node], trie.first[trie.end[node]]):
                    tokens = append(tokens, trie.tokens[rank])
            node = trie.end[node] if after == BANNED else node + 1
        return set_of(tokens, vocabulary.words)

    def differences(self, context: i64) -> Differences:
        found = self._differences.get(context)
        if found is None:
            found = self._differences[context] = self._compare(context, self._automaton.plain(context))
            self.nbytes += 300 + 24 * len(found.tokens)
        return found

    def _compare(self, context: i64, plain: i64) -> Differences:
        """Walk the trie from both contexts at once, and skip each branch in which they have met."""
        automaton, trie, found = self._automaton, self._vocabulary.trie, Differences(plain)
        ours, theirs = filled(self._vocabulary.longest + 1, context), filled(self._vocabulary.longest + 1, plain)
        node: i64 = 1
        visits: i64 = 0
        while node < len(trie.byte):
            depth, byte, visits = trie.depth[node], trie.byte[node], visits + 1
            end, plain_end = automaton.step(ours[depth - 1], byte), automaton.step(theirs[depth - 1], byte)
            ours[depth], theirs[depth] = end, plain_end
            if end != plain_end:
                for rank in range(trie.first[node], trie.first[node + 1]):
                    found.tokens = append(found.tokens, trie.tokens[rank])
                    found.ends, found.plain_ends = append(found.ends, end), append(found.plain_ends, plain_end)
            node = trie.end[node] if end == plain_end else node + 1
        spend(visits // _NODES_PER_STEP)
        return found
