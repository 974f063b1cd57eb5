"""The tokens that a lexeme cannot tell apart.

`[a-z]+` treats all letters alike, and a string with a length all characters. With each character replaced by its class,
the vocabulary's trie shrinks from hundreds of thousands of nodes to a few hundred, and every state of every lexeme with
that alphabet can be run over the small one.
"""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.masks.rows import TokenSet, set_of
from structout.core.masks.suffixes import TokenSuffixes
from structout.core.masks.vocabulary import Vocabulary, filled
from structout.core.positions.alphabet import Alphabet
from structout.core.positions.encoding import (
    CLOSING_QUOTE,
    PENDING,
    QUOTED,
    bytes_missing,
    first_char,
    pending_chars,
    read,
    takes_any_continuation,
)
from structout.meter import spend

_NODES_PER_STEP: Final = 64
_SMALL: Final = 4096
_UNKNOWN: Final = -2


@final
@mypyc_attr(acyclic=True)
class ClassTrie:
    """A trie of `suffixes`, read as characters of an `encoding` after a `pending` one, and then as their classes.

    Each node has a `parent`, which comes before it, and a `label`: a class, `quote`, or more than that for tokens that
    end inside a character. With `quotes_only`, it leaves out the tokens that cannot end a JSON string.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        suffixes: TokenSuffixes,
        alphabet: Alphabet,
        encoding: i64,
        pending: i64,
        quotes_only: bool,
    ) -> None:
        self.alphabet = alphabet
        self.quote: i64 = len(alphabet.examples)
        self.parent = filled(1, 0)
        self.label = filled(1, 0)
        self.pendings: list[int] = []
        """For each label past `quote`: one of the unfinished characters that have it."""
        self.pending_classes: list[list[int]] = []
        """And the classes that those may turn out to have."""
        self._words = vocabulary.words
        self._encoding = encoding
        self._first_child = filled(1, 0)
        self._next_sibling = filled(1, 0)
        self._uniform_labels = filled(4 * self.quote, _UNKNOWN)
        self._other_labels: dict[int, int] = {}
        self._sets: dict[bytes, TokenSet] = {}

        trie = vocabulary.trie
        tokens, token_owners, exits, exit_owners = vec[i64](), vec[i64](), vec[i64](), vec[i64]()
        # By the depth under a start: the node of this trie after the whole characters so far, and what is pending.
        owners, pendings = filled(vocabulary.longest + 1, 0), vec[i64]([pending] * (vocabulary.longest + 1))
        visited: i64 = 0
        for start in suffixes.nodes:
            node, stop, base = start + 1, trie.end[start], trie.depth[start]
            while node < stop:
                visited += 1
                depth, end = trie.depth[node] - base, trie.end[node]
                code = read(pendings[depth - 1], trie.byte[node], encoding)
                label: i64 = -1
                if not quotes_only or trie.has_quote[node]:
                    label = self._label_of(code)
                if label < 0:
                    node = end
                    continue
                first, last = trie.first[node], trie.first[node + 1]
                owner = owners[depth - 1]
                if label > self.quote:
                    owners[depth], pendings[depth] = owner, code
                if label <= self.quote or first < last:
                    owner = self._child(owner, label)
                if label < self.quote:
                    owners[depth], pendings[depth] = owner, 0
                if label == self.quote or (label < self.quote and encoding < QUOTED and end > node + 1):
                    exits, exit_owners = append(exits, node), append(exit_owners, owner)
                if label != self.quote:
                    for rank in range(first, last):
                        tokens, token_owners = append(tokens, trie.tokens[rank]), append(token_owners, owner)
                node = end if label == self.quote else node + 1
        self._first_child, self._next_sibling = vec[i64](), vec[i64]()
        self.tokens = Buckets(tokens, token_owners, len(self.label))
        """The tokens that end at each node, other than with the closing quote."""
        self.exits = Buckets(exits, exit_owners, len(self.label))
        """The nodes of the vocabulary's trie at which tokens go on, should the lexeme end at each node."""
        self.nbytes: i64 = 1000 + 8 * (len(tokens) + len(exits)) + 32 * len(self.label) + 200 * len(self.pendings)
        self.charged: i64 = 0
        """How much of that its table has counted."""
        spend(2 + visited // _NODES_PER_STEP)

    def _child(self, parent: i64, label: i64) -> i64:
        child = self._first_child[parent]
        while child and self.label[child] != label:
            child = self._next_sibling[child]
        if not child:
            child = len(self.label)
            self.parent = append(self.parent, parent)
            self.label = append(self.label, label)
            self._next_sibling = append(self._next_sibling, self._first_child[parent])
            self._first_child = append(self._first_child, 0)
            self._first_child[parent] = child
        return child

    def _label_of(self, code: i64) -> i64:
        """For what `read` has given; -1 if no lexeme with this alphabet takes it."""
        if code < PENDING:
            return self.alphabet.class_of(code) if code >= 0 else self.quote if code == CLOSING_QUOTE else -1
        first, missing = first_char(code) if takes_any_continuation(code) else 0, bytes_missing(code)
        if first and self.alphabet.is_one_class(first, first + (1 << 6 * missing) - 1):
            number = self.alphabet.class_of(first)
            if number >= 0 and self._uniform_labels[4 * number + missing] == _UNKNOWN:
                self._uniform_labels[4 * number + missing] = self._new_label(code, [number])
            return -1 if number < 0 else self._uniform_labels[4 * number + missing]
        label = self._other_labels.get(code)
        if label is None:
            classes = self.alphabet.classes_among(pending_chars(code, self._encoding))
            label = self._other_labels[code] = self._new_label(code, classes) if classes else -1
        return label

    def _new_label(self, pending: i64, classes: list[int]) -> i64:
        self.pendings.append(pending)
        self.pending_classes.append(classes)
        return self.quote + len(self.pendings)

    def set_at(self, nodes: vec[i64]) -> TokenSet:
        """The tokens that end at some nodes. Many states take the same, and then get the same object."""
        key = bytes(memoryview(nodes)) if len(nodes) <= _SMALL else None
        tokens = None if key is None else self._sets.get(key)
        if tokens is None:
            members = self.tokens.gather(nodes)
            spend(len(members) // (4 * _NODES_PER_STEP))
            tokens = set_of(members, self._words)
            if key is not None:
                self._sets[key] = tokens
                self.nbytes += len(key) + tokens.nbytes()
        return tokens


@final
@mypyc_attr(acyclic=True)
class Buckets:
    """Numbers, sorted into `count` buckets by their `owners`."""

    def __init__(self, values: vec[i64], owners: vec[i64], count: i64) -> None:
        starts = filled(count + 2, 0)
        for owner in owners:
            starts[owner + 2] += 1
        for bucket in range(count):
            starts[bucket + 2] += starts[bucket + 1]
        ordered = filled(len(values), 0)
        for index in range(len(values)):
            slot = owners[index] + 1
            ordered[starts[slot]] = values[index]
            starts[slot] += 1
        self.starts = starts
        self.values = ordered

    def has_any(self, bucket: i64) -> bool:
        return self.starts[bucket] < self.starts[bucket + 1]

    def gather(self, buckets: vec[i64]) -> vec[i64]:
        found, starts, values = vec[i64](), self.starts, self.values
        for bucket in buckets:
            for index in range(starts[bucket], starts[bucket + 1]):
                found = append(found, values[index])
        return found
