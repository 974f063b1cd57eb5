"""A lexeme's automaton, run over a trie of classes."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.masks.automaton import CLOSED, DEAD, LexemeAutomaton
from structout.core.masks.classes import ClassTrie
from structout.core.masks.rows import TokenSet
from structout.core.masks.vocabulary import filled
from structout.core.positions.lexemes import Lexeme
from structout.meter import spend

_INSIDE_A_CHAR: Final = -3


@final
@mypyc_attr(acyclic=True)
class Scan:
    """`states` has the outcome at each node of the trie."""

    def __init__(self, trie: ClassTrie, automaton: LexemeAutomaton) -> None:
        self.trie = trie
        self.lexemes = automaton.lexemes
        parent, labels = trie.parent, trie.label
        states = filled(len(parent), DEAD)
        states[0] = 0
        for node in range(i64(1), len(parent)):
            before, label = states[parent[node]], labels[node]
            if before >= 0 and label <= trie.quote:
                states[node] = automaton.after(before, label)
            elif before >= 0:
                for number in trie.pending_classes[label - trie.quote - 1]:
                    if automaton.after(before, number) != DEAD:
                        states[node] = _INSIDE_A_CHAR
                        break
        self.states = states
        spend(2 + len(parent) // 256)

    def inside(self) -> vec[i64]:
        """The nodes at which tokens end that the lexeme takes whole."""
        nodes, states, tokens = vec[i64](), self.states, self.trie.tokens
        for node in range(i64(1), len(states)):
            if states[node] != DEAD and tokens.has_any(node):
                nodes = append(nodes, node)
        return nodes

    def exits(self) -> vec[i64]:
        """The nodes of the vocabulary's trie at which the lexeme may end, after at least one byte."""
        nodes, states, exits = vec[i64](), self.states, self.trie.exits
        for node in range(i64(1), len(states)):
            state = states[node]
            if state == CLOSED or (state >= 0 and exits.has_any(node) and self.lexemes[state].nullable):
                nodes = append(nodes, node)
        return exits.gather(nodes)

    def groups(self) -> list[tuple[Lexeme, TokenSet]]:
        """The tokens that stay inside, by the lexeme that they leave."""
        trie = self.trie
        outcomes: dict[int, list[int]] = {}
        for node in self.inside():
            state = self.states[node]
            cell = self.states[trie.parent[node]] << 24 | trie.label[node]
            outcomes.setdefault(state if state >= 0 else -1 - cell, []).append(node)
        groups: list[tuple[Lexeme, TokenSet]] = []
        for outcome, nodes in outcomes.items():
            before, label = divmod(-1 - outcome, 1 << 24)
            if outcome >= 0:
                lexeme: Lexeme | None = self.lexemes[outcome]
            else:
                lexeme = self.lexemes[before].with_pending(trie.pendings[label - trie.quote - 1])
            if lexeme is not None:
                groups.append((lexeme, trie.set_at(vec[i64](nodes))))
        return groups
