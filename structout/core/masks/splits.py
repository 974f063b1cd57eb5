"""A lexeme splits tokens into those that stay inside it and the leftovers of those that run past its end.

That depends on nothing below the lexeme, so it is worked out once for all grammars.
"""

from collections import OrderedDict
from contextlib import suppress
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.masks.automaton import CLOSED, DEAD, LexemeAutomaton
from structout.core.masks.classes import ClassTrie
from structout.core.masks.lengths import TokenLengths
from structout.core.masks.rows import RowBuilder, TokenSet, new_id
from structout.core.masks.suffixes import SuffixTable, TokenSuffixes
from structout.core.masks.vocabulary import Vocabulary, filled
from structout.core.positions.alphabet import Alphabet
from structout.core.positions.encoding import BYTES, LONGEST_CHAR, QUOTED, QUOTED_LAX, UTF8
from structout.core.positions.lexemes import NO_LIMIT, Lexeme, Literals, Text
from structout.core.positions.position import Frame, mix, new_serial
from structout.memos import charge, memoized
from structout.meter import spend
from structout.pattern.automaton import restart
from structout.pattern.terms import ANYTHING, Term

_INSIDE_A_CHAR: Final = -3
_NEAR: Final = 32
"""Many tokens reach a bound that is so near, so it is not worth asking whether one does."""
_AMPLE_ROOM: Final = 256
_LITTLE_ROOM: Final = 8
_LEXEME_BYTES: Final = 130
_SPLIT_BYTES: Final = 500
_SPLIT_STEPS: Final = 30


@final
@mypyc_attr(acyclic=True)
class _Scan:
    """A lexeme, run over a trie of classes. `states` has the outcome at each node."""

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


@final
@mypyc_attr(acyclic=True)
class Split:
    """What a frame makes of some suffixes: the tokens that stay `inside` it, and the `leftovers` of those that go past.

    The tokens that just end a JSON string are the root of its leftovers.
    """

    def __init__(self, suffixes: TokenSuffixes, lexeme: Lexeme, needs_leftovers: bool, ends: bytes | None) -> None:
        self.suffixes = suffixes
        self.lexeme = lexeme
        self.name: object = None
        """For a frame that is no lexeme: its `common_name`. A walk through the frame finds such a split."""
        self.is_usable = True
        """False if the fate of some token depends on more than that frame."""
        self.needs_leftovers = needs_leftovers
        self.ends = ends
        """If it is given, only the leftovers that start with one of these bytes are needed."""
        self.ends_anywhere = needs_leftovers and ends is None and lexeme.encoding < QUOTED
        self.inside: TokenSet | None = None
        self.leftovers: TokenSuffixes | None = None
        self.reached: tuple[Lexeme, ...] = ()
        """The lexemes that whole characters of tokens lead to."""
        self.scanned = lexeme
        """The lexeme whose scan gave `inside`: this one, or one that takes the same tokens and that more share."""
        self.term: Term | None = None
        """If `scanned` takes any text: what is sure to be left of this lexeme's term after it."""
        self.is_cut = False
        """Whether `inside` was cut from the split of the same text without its length."""
        self.groups: list[tuple[Lexeme, TokenSet]] | None = None
        self.missing: list[i64] = []
        self.known_bound: i64 = -1
        self.nbytes: i64 = _SPLIT_BYTES
        self.is_kept = False
        """Whether the vocabulary's table has it, and counts its bytes."""

    def is_of(self, suffixes: TokenSuffixes, lexeme: Lexeme, ends: bytes | None) -> bool:
        same_lexeme = self.lexeme is lexeme or self.lexeme.equals(lexeme)
        return self.suffixes.id == suffixes.id and self.ends == ends and same_lexeme

    def bound(self) -> i64:
        """The greatest `bound` of a lexeme that an inside token leaves."""
        if self.known_bound < 0:
            longest: i64 = 0
            for lexeme in self.reached:
                longest = max(longest, self._restarted(lexeme).bound())
            self.known_bound = longest + (0 if self.lexeme.encoding == BYTES else LONGEST_CHAR)
        return self.known_bound

    def _restarted(self, lexeme: Lexeme) -> Lexeme:
        if self.term is None or not isinstance(lexeme, Text):
            return lexeme
        return Text(self.term, lexeme.encoding, lexeme.low, lexeme.high, lexeme.pending)

    def left_after(self, lexeme: Lexeme, longest: i64) -> Lexeme:
        """What is sure to be left of this lexeme after a token that turns `scanned` into `lexeme`."""
        ours, left = self.lexeme, self._restarted(lexeme)
        if isinstance(ours, Text) and isinstance(left, Text) and ours.high != NO_LIMIT and left.high == NO_LIMIT:
            room = max(self.bound(), min(ours.high - longest, _AMPLE_ROOM))
            return Text(left.term, left.encoding, left.low, room, left.pending)
        return left


@memoized
def _splits_of_grammar(table: int) -> dict[int, Split]:
    """The split of a large enum holds its words, so it belongs to the running grammar and goes with it."""
    return {}


@final
class SplitTable:
    """The splits of one vocabulary, and the tries of classes that they are computed on."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.suffixes = SuffixTable(vocabulary)
        self._plain_lengths = TokenLengths(vocabulary, UTF8)
        self._quoted_lengths = TokenLengths(vocabulary, QUOTED_LAX)
        self._serial = new_serial()
        self._splits: OrderedDict[int, Split] = OrderedDict()
        self._tries: OrderedDict[object, ClassTrie] = OrderedDict()
        self._split_bytes: i64 = 0
        self._trie_bytes: i64 = 0

    def nbytes(self) -> i64:
        return self._split_bytes + self._trie_bytes + self.suffixes.nbytes

    def trim(self, room: i64) -> None:
        """Drop the oldest until the others fit. Each step calls this, so it frees about what the last one added."""
        if self.nbytes() <= room:
            return
        self.suffixes.trim(room // 3)
        with suppress(KeyError):  # Another thread has taken the last.
            while self._trie_bytes > room // 3:
                self._trie_bytes -= self._tries.popitem(last=False)[1].charged
        with suppress(KeyError):
            while self.nbytes() > room:
                self._drop(self._splits.popitem(last=False)[1])

    def _drop(self, split: Split) -> None:
        split.is_kept = False
        self._split_bytes -= split.nbytes

    def _keep(self, key: i64, split: Split) -> None:
        if isinstance(split.lexeme, Literals):
            _splits_of_grammar(self._serial)[key] = split
            charge(split.nbytes)
            return
        other = self._splits.pop(key, None)
        if other is not None:
            self._drop(other)
        self._splits[key], split.is_kept = split, True
        self._split_bytes += split.nbytes

    def of_frame(self, suffixes: TokenSuffixes, frame: Frame) -> Split | None:
        """The split of a frame that `is_common`, if one has been added."""
        split = self._splits.get(mix(suffixes.id, frame.hash) * 2)
        is_known = split is not None and split.suffixes.id == suffixes.id and split.name == frame.common_name()
        return split if is_known else None

    def add(self, frame: Frame, split: Split) -> None:
        split.name = frame.common_name()
        split.nbytes += 0 if split.inside is None else split.inside.nbytes()
        self._keep(mix(split.suffixes.id, frame.hash) * 2, split)

    def split(
        self,
        suffixes: TokenSuffixes,
        lexeme: Lexeme,
        needs_leftovers: bool,
        ends: bytes | None = None,
        with_groups: bool = False,
    ) -> Split | None:
        """None for a lexeme that takes so few tokens that a walk may as well step through them."""
        code = lexeme.hash if ends is None else mix(lexeme.hash, hash(ends))
        key = mix(suffixes.id, code) * 2 + (1 if needs_leftovers else 0)
        split = _splits_of_grammar(self._serial).get(key) if isinstance(lexeme, Literals) else self._splits.get(key)
        if split is not None and split.is_of(suffixes, lexeme, ends):
            return split
        if isinstance(lexeme, Text) and (simpler := lexeme.without_counts()) is not lexeme:
            return self.split(suffixes, simpler, needs_leftovers, ends)
        alphabet = lexeme.alphabet()
        if alphabet is None:
            return None
        spend(_SPLIT_STEPS + len(suffixes.nodes) // 8)
        split = Split(suffixes, lexeme, needs_leftovers, ends)
        if not (isinstance(lexeme, Text) and self._borrow(split, lexeme, alphabet)):
            automaton = LexemeAutomaton(lexeme, alphabet)
            scan = self._scan(split, automaton, None)
            inside = scan.inside()
            split.inside = scan.trie.set_at(inside) if len(inside) else None
            if needs_leftovers:
                is_apart = ends is not None or self._by_shape(split, alphabet)
                split.leftovers = self._leftovers(self._scan_ends(split, automaton) if is_apart else scan)
            split.reached = tuple(scan.lexemes)
            if with_groups:
                self._add_groups(split, scan.groups())
        if split.scanned is lexeme:
            split.nbytes += _LEXEME_BYTES * len(split.reached) + (0 if split.inside is None else split.inside.nbytes())
        self._keep(key, split)
        return split

    def _borrow(self, split: Split, text: Text, alphabet: Alphabet) -> bool:
        """Take the tokens from the split of a simpler lexeme, if there is one that takes the same."""
        suffixes = split.suffixes
        if text.high != NO_LIMIT:
            # With a fine alphabet, its own scan would read the whole vocabulary again for each length.
            can_cut = suffixes.is_root and not (alphabet.is_coarse or text.pending or split.ends_anywhere)
            if text.high <= _NEAR and not can_cut:
                return False
            other = self._without_length(split, text, can_cut and text.high < self.vocabulary.longest)
            if other is None:
                return False
            if text.high < self.vocabulary.longest + other.bound():
                return can_cut and self._cut(split, text, alphabet, other)
            split.leftovers, split.term = other.leftovers, other.term
        else:
            # A pattern such as `.*cat.*` can still be met after any text, so it takes the tokens that any string does.
            # Only those that end the string have to be run through its states.
            term = None if text.term is ANYTHING else restart(text.term)
            if term is None or (text.encoding == BYTES and split.needs_leftovers):
                return False
            other = self.split(
                suffixes, Text(ANYTHING, text.encoding, text.low, NO_LIMIT, text.pending), text.encoding >= QUOTED
            )
            if other is None:
                return False
            split.term = term
            if split.needs_leftovers and text.encoding >= QUOTED:
                split.leftovers = self._leftovers(self._scan_ends(split, LexemeAutomaton(text, alphabet)))
        split.inside, split.reached, split.scanned = other.inside, other.reached, other.scanned
        return True

    def _cut(self, split: Split, text: Text, alphabet: Alphabet, unbounded: Split) -> bool:
        """Take those tokens of the split with no length that are short enough to leave room for an ending."""
        if unbounded.scanned is not unbounded.lexeme or unbounded.inside is None or unbounded.inside.row is None:
            return False
        inside, reached = RowBuilder(self.vocabulary.words), list(unbounded.reached)
        for lexeme, tokens, missing in self._groups_and_missing(unbounded):
            fitting = self._lengths_in(text).between(tokens, 1, text.high - missing) if missing < text.high else None
            if fitting is not None:
                inside.add_all(fitting)
                if missing and lexeme.pending and isinstance(lexeme, Text):
                    # With just enough room, it may have to end in fewer characters that take more bytes.
                    reached.append(Text(lexeme.term, lexeme.encoding, lexeme.low, missing + 1, lexeme.pending))
        split.inside, split.reached, split.is_cut = TokenSet(new_id(), vec[i64](), inside.row), tuple(reached), True
        if unbounded.leftovers is not None:
            split.leftovers = self._leftovers(self._scan_ends(split, LexemeAutomaton(text, alphabet)))
        return True

    def _cut_groups(self, split: Split, text: Text) -> list[tuple[Lexeme, TokenSet]]:
        """The groups of the split with no length, each divided by how much room its tokens leave, if that is little."""
        unbounded = self._without_length(split, text, True)
        assert unbounded is not None
        lengths = self._lengths_in(text)
        groups: list[tuple[Lexeme, TokenSet]] = []
        for lexeme, tokens, missing in self._groups_and_missing(unbounded):
            if not isinstance(lexeme, Text):
                fitting = lengths.between(tokens, 1, text.high)
                groups += [] if fitting is None else [(lexeme, fitting)]
                continue
            most, low = text.high - missing, i64(1)
            for high in range(max(most - _LITTLE_ROOM, 1), most + 1):
                fitting, low = lengths.between(tokens, low, high), high + 1
                if fitting is not None:
                    room = text.high - high + (1 if lexeme.pending else 0)
                    groups.append((Text(lexeme.term, lexeme.encoding, lexeme.low, room, lexeme.pending), fitting))
        return groups

    def _groups_and_missing(self, unbounded: Split) -> list[tuple[Lexeme, TokenSet, i64]]:
        """Each group, with the fewest characters that its lexeme still needs."""
        groups = self.groups(unbounded)
        if not unbounded.missing:
            room = self.vocabulary.longest + unbounded.bound()  # No text with more room than this is cut.
            unbounded.missing = [one.chars_missing(room) if isinstance(one, Text) else 0 for one, _ in groups]
        spend(len(groups))
        return [(lexeme, tokens, unbounded.missing[at]) for at, (lexeme, tokens) in enumerate(groups)]

    def _without_length(self, split: Split, text: Text, with_groups: bool) -> Split | None:
        unbounded = Text(text.term, text.encoding, text.low, NO_LIMIT, text.pending)
        return self.split(split.suffixes, unbounded, split.needs_leftovers, split.ends, with_groups)

    def _lengths_in(self, text: Text) -> TokenLengths:
        return self._quoted_lengths if text.encoding >= QUOTED else self._plain_lengths

    def groups(self, split: Split) -> list[tuple[Lexeme, TokenSet]]:
        """The inside tokens, by the lexeme that they are sure to leave."""
        if split.groups is not None:
            return split.groups
        lexeme, alphabet = split.lexeme, split.scanned.alphabet()
        assert alphabet is not None
        if split.is_cut and isinstance(lexeme, Text):
            return self._add_groups(split, self._cut_groups(split, lexeme))
        if split.scanned is lexeme:
            return self._add_groups(split, self._scan(split, LexemeAutomaton(lexeme, alphabet), None).groups())
        other = self.split(split.suffixes, split.scanned, split.needs_leftovers)
        assert other is not None
        longest = self.vocabulary.longest
        return self._add_groups(split, [(split.left_after(one, longest), tokens) for one, tokens in self.groups(other)])

    def _add_groups(self, split: Split, groups: list[tuple[Lexeme, TokenSet]]) -> list[tuple[Lexeme, TokenSet]]:
        nbytes: i64 = 2 * _LEXEME_BYTES * len(groups)
        if split.scanned is split.lexeme:  # Otherwise the sets are another split's.
            nbytes += sum([int(tokens.nbytes()) for _, tokens in groups])
        split.groups, split.nbytes = groups, split.nbytes + nbytes
        if split.is_kept:
            self._split_bytes += nbytes
        elif isinstance(split.lexeme, Literals):
            charge(nbytes)
        return groups

    def _leftovers(self, scan: _Scan) -> TokenSuffixes | None:
        nodes = scan.exits()
        if scan.lexemes[0].encoding == UTF8:  # In an ambiguous grammar, many cuts of a token lead to one node.
            nodes = vec[i64](sorted(set(nodes)))
        return self.suffixes.union_of(nodes) if len(nodes) else None

    def _by_shape(self, split: Split, alphabet: Alphabet) -> bool:
        """Whether the small trie of shapes will do for the inside tokens. It has no use for leftovers."""
        lexeme = split.lexeme
        if not split.suffixes.is_root or lexeme.pending or lexeme.encoding == BYTES:
            return False
        return alphabet.ignores_letters and not split.ends_anywhere

    def _scan_ends(self, split: Split, automaton: LexemeAutomaton) -> _Scan:
        """A scan of the few tokens in which the lexeme can end."""
        return self._scan(split, automaton, split.ends or b'"')

    def _scan(self, split: Split, automaton: LexemeAutomaton, ends: bytes | None) -> _Scan:
        vocabulary, lexeme, alphabet, starts = self.vocabulary, split.lexeme, automaton.alphabet, split.suffixes.nodes
        by_shape = ends is None and self._by_shape(split, alphabet)
        source = vocabulary.shapes if by_shape else vocabulary.trie
        exits = split.needs_leftovers and not by_shape and (ends is not None or split.ends is None)
        # A grammar's terminal has few states, so a trie for each is cheaper than one that lists every exit.
        is_terminal = exits and isinstance(lexeme, Text) and lexeme.encoding == UTF8 and lexeme.high == NO_LIMIT
        if is_terminal or not alphabet.is_coarse:
            return _Scan(ClassTrie(vocabulary, source, starts, lexeme, alphabet, automaton, ends, exits), automaton)
        key = (split.suffixes.id, alphabet.key, lexeme.encoding, lexeme.pending, ends, exits, by_shape)
        known = self._tries.pop(key, None)
        trie = known or ClassTrie(vocabulary, source, starts, lexeme, alphabet, None, ends, exits)
        self._trie_bytes += trie.nbytes - trie.charged
        trie.charged = trie.nbytes
        self._tries[key] = trie
        return _Scan(trie, automaton)
