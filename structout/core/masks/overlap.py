"""The tokens on which two states of a lexeme agree, so that the split of one can be made from that of the other.

After `</`, a raw string takes nearly every token just as it did before: a letter or two rule out its closing marker.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.masks.automaton import DEAD, LexemeAutomaton
from structout.core.masks.rows import TokenSet
from structout.core.masks.vocabulary import WITH_SUBTREE, Vocabulary, filled
from structout.core.positions.encoding import CLOSING_QUOTE, PENDING, pending_chars, read
from structout.core.positions.lexemes import Lexeme
from structout.meter import spend

_SHARE_TO_READ: Final = 32
"""Two states that are still apart after this part of the trie may never meet."""


@final
@mypyc_attr(acyclic=True)
class Overlap:
    """The branches of the vocabulary's trie that a lexeme treats as `other` does, by their `tops`, ascending."""

    def __init__(self, other: Lexeme, tops: vec[i64], vocabulary: Vocabulary) -> None:
        self.other = other
        self.tops = tops
        self._trie = vocabulary.trie
        self.tokens: TokenSet = self._trie.tokens_at(vec[i64]([top + WITH_SUBTREE for top in tops]), vocabulary.words)

    def nbytes(self) -> i64:
        return 8 * len(self.tops) + self.tokens.nbytes()

    def covers(self, node: i64) -> bool:
        low: i64 = 0
        high: i64 = len(self.tops)
        while low < high:
            middle = (low + high) >> 1
            if self.tops[middle] <= node:
                low = middle + 1
            else:
                high = middle
        return low > 0 and node < self._trie.end[self.tops[low - 1]]


def overlap_with(other: i64, automaton: LexemeAutomaton, vocabulary: Vocabulary) -> Overlap | None:
    """That of an automaton's start with another of its states. None if it is less than half of the trie."""
    trie, alphabet, encoding = vocabulary.trie, automaton.alphabet, automaton.lexemes[0].encoding
    # By depth: where the characters so far have led from each of the two.
    ours, theirs = filled(vocabulary.longest + 1, 0), filled(vocabulary.longest + 1, other)
    tops = vec[i64]()
    covered: i64 = 0
    visited: i64 = 0
    node: i64 = 1
    while node < len(trie.byte) and visited < 1024 + len(trie.byte) // _SHARE_TO_READ:
        visited += 1
        depth = trie.depth[node]
        one, two, code = ours[depth - 1], theirs[depth - 1], read(0, trie.byte[node], encoding)
        if code >= PENDING:
            labels = alphabet.classes_among(pending_chars(code, encoding))
            have_met = all(automaton.after(one, label) == automaton.after(two, label) for label in labels)
            may_meet = False  # They may, but the branch is cheaper to scan than to look into.
        else:
            step = automaton.quote if code == CLOSING_QUOTE else alphabet.class_of(code) if code >= 0 else -1
            one, two = (automaton.after(one, step), automaton.after(two, step)) if step >= 0 else (DEAD, DEAD)
            have_met = one == two
            may_meet = not have_met and automaton.after_letter(one) == automaton.after_letter(two) != DEAD
        if have_met:
            tops, covered = append(tops, node), covered + trie.end[node] - node
        ours[depth], theirs[depth] = one, two
        node = node + 1 if may_meet else trie.end[node]
    spend(visited // 32)
    return Overlap(automaton.lexemes[other], tops, vocabulary) if 2 * covered > len(trie.byte) else None
