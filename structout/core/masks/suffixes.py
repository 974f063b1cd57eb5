"""What tokens have left of their bytes on reaching some place in a walk."""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr, u8

from structout.core.masks.rows import TokenSet, new_id, set_of
from structout.core.masks.vocabulary import Vocabulary, filled
from structout.meter import spend


@final
@mypyc_attr(acyclic=True)
class TokenSuffixes(TokenSet):
    """The union of the subtrees under some `nodes` of the vocabulary's trie. As a set, the tokens at its root.

    The whole vocabulary is one of these, and so are the leftovers of a lexeme. Children are made when asked for.
    """

    def __init__(self, id: i64, nodes: vec[i64], vocabulary: Vocabulary) -> None:
        trie = vocabulary.trie
        tokens = vec[i64]()
        labels = vec[u8]()
        has_quote = False
        for node in nodes:
            for rank in range(trie.first[node], trie.first[node + 1]):
                tokens = append(tokens, trie.tokens[rank])
            child, stop = node + 1, trie.end[node]
            has_quote = has_quote or trie.has_quote(node)
            while child < stop:
                labels, child = append(labels, u8(trie.byte[child])), trie.end[child]
        super().__init__(id, tokens)
        self.has_tokens = len(tokens) > 0
        self.has_quote = has_quote
        self.nodes = nodes
        self.labels = bytes(labels) if len(nodes) == 1 else bytes(sorted(set(bytes(labels))))
        """The bytes that lead to a child, ascending."""
        self.children = filled(len(self.labels), -1)
        """For each label, the child's number in the table; -1 until it is made."""
        self.subtree: TokenSet | None = None

    def place_of(self, byte: i64) -> i64:
        """The index of a label, or -1."""
        labels = self.labels
        low: i64 = 0
        high: i64 = len(labels)
        if high == 256:
            return byte
        while low < high:
            middle = (low + high) >> 1
            if labels[middle] < byte:
                low = middle + 1
            else:
                high = middle
        if low < len(labels) and labels[low] == byte:
            return low
        return -1


@final
class SuffixTable:
    """Makes and keeps the `TokenSuffixes` of one vocabulary. Equal ones are one object, so that they share splits."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.nbytes: i64 = 0
        self._all: list[TokenSuffixes] = []
        self._numbers: dict[object, int] = {}
        self.root = self.union_of(filled(1, 0))

    def union_of(self, nodes: vec[i64]) -> TokenSuffixes:
        return self._all[self._number_of(nodes)]

    def child(self, parent: TokenSuffixes, place: i64) -> TokenSuffixes:
        """The child by the label at `place`."""
        number = parent.children[place]
        if number < 0:
            trie, nodes = self.vocabulary.trie, vec[i64]()
            for node in parent.nodes:
                child = trie.child(node, parent.labels[place])
                if child:
                    nodes = append(nodes, child)
            if len(parent.nodes) > 64:
                spend(len(parent.nodes) // 32)
            number = self._number_of(nodes)
            parent.children[place] = number
        return self._all[number]

    def subtree(self, suffixes: TokenSuffixes) -> TokenSet:
        """All of its tokens, at any depth."""
        if suffixes.subtree is None:
            trie, tokens = self.vocabulary.trie, vec[i64]()
            for node in suffixes.nodes:
                for rank in range(trie.first[node], trie.first[trie.end[node]]):
                    tokens = append(tokens, trie.tokens[rank])
            suffixes.subtree = set_of(tokens, self.vocabulary.words)
            self.nbytes += suffixes.subtree.nbytes()
        return suffixes.subtree

    def _number_of(self, nodes: vec[i64]) -> i64:
        is_one = len(nodes) == 1
        key: object = int(nodes[0]) if is_one else bytes(memoryview(nodes))
        number = self._numbers.get(key)
        if number is None:
            suffixes = TokenSuffixes(nodes[0] if is_one else new_id(), nodes, self.vocabulary)
            self.nbytes += 300 + suffixes.nbytes() + 16 * len(nodes) + 9 * len(suffixes.labels)
            self._all.append(suffixes)
            number = len(self._all) - 1
            while self._all[number] is not suffixes:  # Another thread has added one too.
                number -= 1
            self._numbers[key] = number
        return number
