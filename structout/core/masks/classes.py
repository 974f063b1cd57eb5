"""The tokens that a lexeme cannot tell apart.

`[a-z]+` treats all letters alike, and a string with a length all characters. With each character replaced by its class,
the vocabulary's trie shrinks from hundreds of thousands of nodes to a few hundred, and every state of every lexeme with
that alphabet can be run over the small one. An alphabet that tells letters apart would leave it large, so
there the tokens are merged by the state of one lexeme that they lead to.
"""

from typing import Final, final

from librt.vecs import append, extend, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.masks.automaton import DEAD, LexemeAutomaton
from structout.core.masks.overlap import Overlap
from structout.core.masks.rows import TokenSet
from structout.core.masks.vocabulary import BROKEN, WITH_SUBTREE, TokenTrie, Vocabulary, filled, kinds_of
from structout.core.positions.alphabet import Alphabet
from structout.core.positions.encoding import (
    BACKSLASH,
    BYTES,
    CLOSING_QUOTE,
    INVALID,
    PENDING,
    QUOTED,
    bytes_missing,
    first_char,
    pending_chars,
    read,
    takes_any_continuation,
)
from structout.core.positions.lexemes import Lexeme, Text
from structout.meter import spend

_NODES_PER_STEP: Final = 64
_NODES_PER_CHARGE: Final = 8192
_SMALL: Final = 4096
_UNKNOWN: Final = -3
_NOT_ASCII: Final = kinds_of("é€".encode())
_ESCAPED: Final = kinds_of(b'"\\\t\n\r\0')


@final
@mypyc_attr(acyclic=True)
class ClassTrie:
    """What lies under the nodes `starts` of `source`, read as `lexeme` reads it, with each character as its class.

    Each node has a `parent`, which comes before it, and a `label`: a class, `quote`, or more than that for tokens that
    end inside a character. With an automaton to `merge` by, it has one node for each of that one's states, and is of
    no use to another. With `ends`, it is for exits alone, and leaves out the tokens that have none of those bytes.
    It also leaves out the branches of an `overlap`.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        source: TokenTrie,
        starts: vec[i64],
        lexeme: Lexeme,
        alphabet: Alphabet,
        merge: LexemeAutomaton | None,
        ends: bytes | None,
        needs_exits: bool,
        overlap: Overlap | None = None,
    ) -> None:
        self.quote: i64 = len(alphabet.examples)
        self.parent = vec[i64]()
        self.label = vec[i64]()
        self.pendings: list[int] = []
        """For each label past `quote`: one of the unfinished characters that have it."""
        self.pending_classes: list[tuple[int, ...]] = []
        """And the classes that those may turn out to have."""
        self.tokens = Buckets()
        """The nodes of `source` whose tokens end at each node, other than with the closing quote."""
        self.exits = Buckets()
        """The nodes of `source` at which tokens go on, should the lexeme end at each node.

        With `merge`, only those under which some token leaves the lexeme: the others are allowed already. That spares
        `[a-z]+` an exit after each letter of each word.
        """
        self.nbytes: i64 = 0
        self.charged: i64 = 0
        """How much of `nbytes` its table has counted."""
        self._source = source
        self._alphabet = alphabet
        self._words = vocabulary.words
        self._encoding = lexeme.encoding
        self._merge = merge
        self._left_out = append(vec[i64]() if overlap is None else overlap.tops[:], len(source.byte))
        self._sets: dict[bytes, TokenSet] = {}
        # These are needed only while it is built.
        self._children = vec[i64]()
        self._unknown_row = filled(self.quote + 1, _UNKNOWN)
        self._states = vec[i64]()
        # For each node: the kinds of character that are known to lead back to it, and those that are known not to.
        self._loops = vec[i64]()
        self._strays = vec[i64]()
        not_literal = _NOT_ASCII if lexeme.encoding == BYTES else _ESCAPED if lexeme.encoding >= QUOTED else 0
        self._never_loop: i64 = BROKEN | not_literal if isinstance(lexeme, Text) else -1
        self._nodes: dict[int, int] = {}
        self._pending_labels: dict[int, int] = {}

        self._new_node(0, 0, 0)
        self._read(vocabulary.longest, starts, lexeme.pending, ends, needs_exits)
        self._children, self._states, self._nodes, self._pending_labels = vec[i64](), vec[i64](), {}, {}
        self.tokens.sort(len(self.label))
        self.exits.sort(len(self.label))
        sizes = len(self.tokens.values) + len(self.exits.values) + 8 * len(self.label)
        self.nbytes = 1500 + 8 * sizes + 200 * len(self.pendings)

    def _read(self, longest: i64, starts: vec[i64], pending: i64, wanted: bytes | None, needs_exits: bool) -> None:
        trie, alphabet, encoding, quote = self._source, self._alphabet, self._encoding, self.quote
        bytes_, depths, ends, firsts, latin = trie.byte, trie.depth, trie.end, trie.first, alphabet.latin
        # By the depth under a start: the node of this trie after the whole characters so far, and what is pending.
        owners, pendings = filled(longest + 1, 0), filled(longest + 1, pending)
        ends_anywhere = encoding < QUOTED and needs_exits and wanted is None
        ends_before = encoding < QUOTED and wanted is not None
        merges = self._merge is not None
        path = filled(longest + 1 if ends_before or (ends_anywhere and merges) else 0, 0)
        wanted_kinds, is_wanted = kinds_of(wanted or b""), filled(256, 0)
        for byte in wanted or b"":
            is_wanted[byte] = 1
        left_out = self._left_out
        upcoming: i64 = 0
        visited: i64 = 0
        for start in starts:
            node, stop, base = start + 1, ends[start], depths[start]
            listed: i64 = 0  # Down to this depth, the nodes of `path` are among the exits.
            while node < stop:
                visited += 1
                if visited % _NODES_PER_CHARGE == 0:
                    spend(_NODES_PER_CHARGE // _NODES_PER_STEP)
                depth, code = depths[node] - base, bytes_[node]
                if wanted_kinds and not (trie.kinds_below[node] & wanted_kinds or is_wanted[code]):
                    node = ends[node]
                    continue
                owner, has_tokens = owners[depth - 1], firsts[node] < firsts[node + 1]
                if ends_before:
                    path[depth] = node
                    if is_wanted[code] and depth > 1 and not pendings[depth - 1]:
                        self.exits.add(owner, path[depth - 1])
                while left_out[upcoming] < node:
                    upcoming += 1
                if left_out[upcoming] == node:
                    code = INVALID
                elif pendings[depth - 1] or not (BACKSLASH < code < 0x80):
                    code = read(pendings[depth - 1], code, encoding)
                child: i64 = DEAD
                is_skipped = False
                if 0 <= code < PENDING:
                    label = latin[code] if code < 256 else alphabet.class_of(code)
                    if label >= 0:
                        child = self._children[owner * (quote + 1) + label]
                    if child == _UNKNOWN:
                        child = self._child(owner, label)
                    owners[depth], pendings[depth] = child, 0
                    if child >= 0 and ends[node] > node + 1:
                        if ends_anywhere and not merges:
                            self.exits.add(child, node)
                        elif merges and not ends_before and self._loops_on(trie.kinds_below[node], child):
                            self.tokens.add(child, node + WITH_SUBTREE)
                            child, is_skipped = DEAD, True
                elif code >= PENDING and (pendings[depth - 1] or bytes_[node] < 0x80 or self._goes_beyond_ascii(owner)):
                    owners[depth], pendings[depth] = owner, code
                    child = self._pending_child(owner, code) if has_tokens else owner
                elif code == CLOSING_QUOTE and needs_exits and (closed := self._child(owner, quote)) >= 0:
                    self.exits.add(closed, node)
                if ends_anywhere and merges:
                    path[depth], listed = node, min(listed, depth - 1)
                    if (child < 0 and not is_skipped) or (code >= PENDING and has_tokens):
                        for above in range(listed + 1, depth):
                            if not pendings[above]:
                                self.exits.add(owners[above], path[above])
                        listed = depth - 1
                if child >= 0 and has_tokens:
                    self.tokens.add(child, node)
                node = ends[node] if child < 0 else node + 1
        spend(2 + visited % _NODES_PER_CHARGE // _NODES_PER_STEP)

    def _goes_beyond_ascii(self, node: i64) -> bool:
        """Whether such a character may follow a node. Otherwise their branches, a third of the trie, are skipped."""
        for label in self._alphabet.beyond_ascii:
            if self._merge is None or self._merge.after(self._states[node], label) != DEAD:
                return True
        return False

    def _loops_on(self, kinds: i64, node: i64) -> bool:
        """Whether some kinds of character all lead back to a node. Then the tokens of a whole subtree end there."""
        if kinds & self._strays[node]:
            return False
        untried = kinds & ~self._loops[node]
        kind: i64 = 0
        while untried >> kind:
            if untried >> kind & 1:
                labels = self._alphabet.classes_of_kind(kind)
                if not all(label >= 0 and self._child(node, label) == node for label in labels):
                    self._strays[node] |= i64(1) << kind
                    return False
                self._loops[node] |= i64(1) << kind
            kind += 1
        return True

    def _child(self, parent: i64, label: i64) -> i64:
        cell = parent * (self.quote + 1) + label
        child = self._children[cell]
        if child == _UNKNOWN:
            if self._merge is None:
                child = self._new_node(parent, label, 0)
            elif (state := self._merge.after(self._states[parent], label)) == DEAD:
                child = DEAD
            elif state in self._nodes:
                child = self._nodes[state]
            else:
                child = self._nodes[state] = self._new_node(parent, label, state)
            self._children[cell] = child
        return child

    def _pending_child(self, parent: i64, pending: i64) -> i64:
        label = self._pending_label(pending)
        if label < 0:
            return DEAD
        key = -(parent << 24 | label) - 8  # It is none of the automaton's states.
        if key not in self._nodes:
            self._nodes[key] = self._new_node(parent, label, 0)
        return self._nodes[key]

    def _new_node(self, parent: i64, label: i64, state: i64) -> i64:
        self._children, self._states = extend(self._children, self._unknown_row), append(self._states, state)
        self._loops, self._strays = append(self._loops, 0), append(self._strays, self._never_loop)
        self.parent, self.label = append(self.parent, parent), append(self.label, label)
        return len(self.label) - 1

    def _pending_label(self, pending: i64) -> i64:
        """Unfinished characters share one if they can only become one class, and the same bytes finish them."""
        alphabet, kind = self._alphabet, pending
        if takes_any_continuation(pending):
            first, missing = first_char(pending), bytes_missing(pending)
            if alphabet.is_one_class(first, first + (i64(1) << 6 * missing) - 1):
                kind = 4 * alphabet.class_of(first) + missing
        if kind >= 0 and kind not in self._pending_labels:
            classes = alphabet.classes_among(pending_chars(pending, self._encoding))
            self._pending_labels[kind] = self.quote + len(self.pendings) + 1 if classes else -1
            if classes:
                self.pendings.append(pending)
                self.pending_classes.append(tuple(classes))
        return self._pending_labels.get(kind, -1)

    def set_at(self, nodes: vec[i64]) -> TokenSet:
        """The tokens that end at some nodes. Many states take the same, and then get the same object."""
        key = bytes(memoryview(nodes)) if len(nodes) <= _SMALL else None
        tokens = None if key is None else self._sets.get(key)
        if tokens is None:
            tokens = self._source.tokens_at(self.tokens.gather(nodes), self._words)
            if key is not None:
                self._sets[key] = tokens
                self.nbytes += len(key) + tokens.nbytes()
        return tokens


@final
@mypyc_attr(acyclic=True)
class Buckets:
    """Numbers, each in a numbered bucket. Add them all, and then `sort`."""

    def __init__(self) -> None:
        self.values = vec[i64]()
        self.starts = vec[i64]()
        """Where each bucket begins among `values`."""

    def add(self, bucket: i64, value: i64) -> None:
        self.values = append(self.values, bucket << 32 | value)

    def sort(self, count: i64) -> None:
        starts, ordered = filled(count + 2, 0), filled(len(self.values), 0)
        for entry in self.values:
            starts[(entry >> 32) + 2] += 1
        for bucket in range(count):
            starts[bucket + 2] += starts[bucket + 1]
        for entry in self.values:
            slot = (entry >> 32) + 1
            ordered[starts[slot]] = entry & 0xFFFFFFFF
            starts[slot] += 1
        self.starts, self.values = starts, ordered

    def has_any(self, bucket: i64) -> bool:
        return self.starts[bucket] < self.starts[bucket + 1]

    def gather(self, buckets: vec[i64]) -> vec[i64]:
        starts, values = self.starts, self.values
        size: i64 = 0
        for bucket in buckets:
            size += starts[bucket + 1] - starts[bucket]
        found, size = filled(size, 0), 0
        for bucket in buckets:
            for index in range(starts[bucket], starts[bucket + 1]):
                found[size] = values[index]
                size += 1
        return found
