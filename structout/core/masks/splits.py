"""A lexeme splits tokens into those that stay inside it and the leftovers of those that run past its end.

That depends on nothing below the lexeme, so it is worked out once for all grammars.
"""

from collections import OrderedDict
from contextlib import suppress
from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.masks.automaton import LexemeAutomaton
from structout.core.masks.classes import ClassTrie
from structout.core.masks.lengths import TokenLengths
from structout.core.masks.overlap import Overlap, overlap_with
from structout.core.masks.rows import RowBuilder, TokenSet, new_id, set_of
from structout.core.masks.scan import Scan
from structout.core.masks.suffixes import SuffixTable, TokenSuffixes
from structout.core.masks.vocabulary import Vocabulary
from structout.core.positions.alphabet import Alphabet
from structout.core.positions.encoding import BYTES, LONGEST_CHAR, QUOTED, QUOTED_LAX, UTF8
from structout.core.positions.lexemes import NO_LIMIT, Lexeme, Literals, Text
from structout.core.positions.position import Frame, mix, new_serial
from structout.memos import charge, memoized
from structout.meter import spend
from structout.pattern.automaton import restart
from structout.pattern.terms import ANYTHING, Term

_NEAR: Final = 32
"""Many tokens reach a bound that is so near, so it is not worth asking whether one does."""
_AMPLE_ROOM: Final = 256
_LITTLE_ROOM: Final = 8
_LEXEME_BYTES: Final = 130
_SPLIT_BYTES: Final = 500
_SPLIT_STEPS: Final = 30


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
        self.overlap: Overlap | None = None
        """What it has taken from the split of the state in which its text rests. Only the other tokens are scanned."""
        self.missing: list[i64] = []
        """For each group, the fewest characters that its lexeme still needs."""
        self.by_missing: list[tuple[TokenSet, i64]] = []
        """The groups again, with the small ones joined where that number is the same."""
        self.tightest: tuple[Lexeme, ...] = ()
        """`reached`, and each unfinished character with just enough room: it may then have to end in more bytes."""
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
            self._work_out(split, LexemeAutomaton(lexeme, alphabet), with_groups)
        if split.scanned is lexeme:
            split.nbytes += _LEXEME_BYTES * len(split.reached) + (0 if split.inside is None else split.inside.nbytes())
        self._keep(key, split)
        return split

    def _work_out(self, split: Split, automaton: LexemeAutomaton, with_groups: bool) -> None:
        base = self._base_for(split, automaton, with_groups)
        scan = self._scan(split, automaton, None)
        inside, exits = scan.inside(), vec[i64]()
        split.inside = scan.trie.set_at(inside) if len(inside) else None
        if split.needs_leftovers:
            is_apart = split.ends is not None or self._by_shape(split, automaton.alphabet)
            exits = (self._scan_ends(split, automaton) if is_apart else scan).exits()
        split.reached = tuple(scan.lexemes)
        if base is not None and (overlap := split.overlap) is not None:
            row = self._row_of(base.inside)
            row.row &= self._row_of(overlap.tokens).row
            row.row |= self._row_of(split.inside).row
            split.inside = TokenSet(new_id(), vec[i64](), row.row) if row.row.any() else None
            if base.leftovers is not None:
                exits = extend(exits, vec[i64]([node for node in base.leftovers.nodes if overlap.covers(node)]))
            split.reached += base.reached
            split.nbytes += overlap.nbytes()
        split.leftovers = self._leftovers(split, exits)
        if with_groups:
            self._add_groups(split, self._groups_from(split, scan))

    def _base_for(self, split: Split, automaton: LexemeAutomaton, with_groups: bool) -> Split | None:
        """The split of the state in which a text rests, if the two have a large `overlap`."""
        if not self._may_rest(split, automaton.alphabet) or (state := automaton.resting_state()) <= 0:
            return None
        overlap = overlap_with(state, automaton, self.vocabulary)
        if overlap is None:
            return None
        base = self.split(split.suffixes, overlap.other, split.needs_leftovers, split.ends, with_groups)
        if base is None or base.scanned is not base.lexeme:
            return None
        split.overlap = overlap
        return base

    def _may_rest(self, split: Split, alphabet: Alphabet) -> bool:
        """Whether a scan would read the whole vocabulary, for a text that may come to stay in one state."""
        text = split.lexeme
        is_open = isinstance(text, Text) and text.high == NO_LIMIT and not text.pending
        return is_open and split.suffixes.is_root and not self._by_shape(split, alphabet)

    def _row_of(self, tokens: TokenSet | None) -> RowBuilder:
        row = RowBuilder(self.vocabulary.words)
        if tokens is not None:
            row.add_all(tokens)
        return row

    def _groups_from(self, split: Split, scan: Scan) -> list[tuple[Lexeme, TokenSet]]:
        groups = scan.groups()
        if split.overlap is not None:
            base = self.split(split.suffixes, split.overlap.other, split.needs_leftovers, split.ends)
            assert base is not None
            shared = self._row_of(split.overlap.tokens)
            for lexeme, tokens in self.groups(base):
                if (kept := tokens.among(shared)) is not None:
                    groups.append((lexeme, kept))
        return groups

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
                split.leftovers = self._leftovers(
                    split, self._scan_ends(split, LexemeAutomaton(text, alphabet)).exits()
                )
        split.inside, split.reached, split.scanned = other.inside, other.reached, other.scanned
        return True

    def _cut(self, split: Split, text: Text, alphabet: Alphabet, unbounded: Split) -> bool:
        """Take those tokens of the split with no length that are short enough to leave room for an ending."""
        if unbounded.scanned is not unbounded.lexeme or unbounded.inside is None or unbounded.inside.row is None:
            return False
        self._find_missing(unbounded)
        inside = RowBuilder(self.vocabulary.words)
        for tokens, missing in unbounded.by_missing:
            fitting = self._lengths_in(text).between(tokens, 1, text.high - missing) if missing < text.high else None
            if fitting is not None:
                inside.add_all(fitting)
        split.inside, split.reached, split.is_cut = TokenSet(new_id(), vec[i64](), inside.row), unbounded.tightest, True
        if unbounded.leftovers is not None:
            split.leftovers = self._leftovers(split, self._scan_ends(split, LexemeAutomaton(text, alphabet)).exits())
        return True

    def _cut_groups(self, split: Split, text: Text) -> list[tuple[Lexeme, TokenSet]]:
        """The groups of the split with no length, each divided by how much room its tokens leave, if that is little."""
        unbounded = self._without_length(split, text, True)
        assert unbounded is not None
        lengths = self._lengths_in(text)
        groups: list[tuple[Lexeme, TokenSet]] = []
        self._find_missing(unbounded)
        for at, (lexeme, tokens) in enumerate(self.groups(unbounded)):
            if not isinstance(lexeme, Text):
                fitting = lengths.between(tokens, 1, text.high)
                groups += [] if fitting is None else [(lexeme, fitting)]
                continue
            most, low = text.high - unbounded.missing[at], i64(1)
            for high in range(max(most - _LITTLE_ROOM, 1), most + 1):
                fitting, low = lengths.between(tokens, low, high), high + 1
                if fitting is not None:
                    room = text.high - high + (1 if lexeme.pending else 0)
                    groups.append((Text(lexeme.term, lexeme.encoding, lexeme.low, room, lexeme.pending), fitting))
        return groups

    def _find_missing(self, unbounded: Split) -> None:
        groups = self.groups(unbounded)
        spend(len(groups))
        if unbounded.missing:
            return
        room = self.vocabulary.longest + unbounded.bound()  # No text with more room than this is cut.
        counts: list[i64] = [one.chars_missing(room) if isinstance(one, Text) else 0 for one, _ in groups]
        small: dict[int, list[int]] = {}
        tightest = list(unbounded.reached)
        for at, (one, tokens) in enumerate(groups):
            small.setdefault(counts[at], []).extend(tokens.few)
            if 0 < counts[at] <= room and one.pending and isinstance(one, Text):
                tightest.append(Text(one.term, one.encoding, one.low, counts[at] + 1, one.pending))
        joined: list[tuple[TokenSet, i64]] = [
            (set_of(vec[i64](few), self.vocabulary.words), count) for count, few in small.items() if few
        ]
        self._grow(unbounded, sum([int(tokens.nbytes()) for tokens, _ in joined]))
        large = [(tokens, counts[at]) for at, (_, tokens) in enumerate(groups) if tokens.row is not None]
        unbounded.by_missing, unbounded.tightest = joined + large, tuple(tightest)
        unbounded.missing = counts  # It comes last, since another thread takes it to mean that all three are known.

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
            scan = self._scan(split, LexemeAutomaton(lexeme, alphabet), None)
            return self._add_groups(split, self._groups_from(split, scan))
        other = self.split(split.suffixes, split.scanned, split.needs_leftovers)
        assert other is not None
        longest = self.vocabulary.longest
        return self._add_groups(split, [(split.left_after(one, longest), tokens) for one, tokens in self.groups(other)])

    def _add_groups(self, split: Split, groups: list[tuple[Lexeme, TokenSet]]) -> list[tuple[Lexeme, TokenSet]]:
        nbytes: i64 = 2 * _LEXEME_BYTES * len(groups)
        if split.scanned is split.lexeme:  # Otherwise the sets are another split's.
            nbytes += sum([int(tokens.nbytes()) for _, tokens in groups])
        split.groups = groups
        self._grow(split, nbytes)
        return groups

    def _grow(self, split: Split, nbytes: i64) -> None:
        split.nbytes += nbytes
        if split.is_kept:
            self._split_bytes += nbytes
        elif isinstance(split.lexeme, Literals):
            charge(nbytes)

    def _leftovers(self, split: Split, nodes: vec[i64]) -> TokenSuffixes | None:
        if split.lexeme.encoding == UTF8:  # In an ambiguous grammar, many cuts of a token lead to one node.
            nodes = vec[i64](sorted(set(nodes)))
        return self.suffixes.union_of(nodes) if len(nodes) else None

    def _by_shape(self, split: Split, alphabet: Alphabet) -> bool:
        """Whether the small trie of shapes will do for the inside tokens. It has no use for leftovers."""
        lexeme = split.lexeme
        if not split.suffixes.is_root or lexeme.pending or lexeme.encoding == BYTES:
            return False
        return alphabet.ignores_letters and not split.ends_anywhere

    def _scan_ends(self, split: Split, automaton: LexemeAutomaton) -> Scan:
        """A scan of the few tokens in which the lexeme can end."""
        return self._scan(split, automaton, split.ends or b'"')

    def _scan(self, split: Split, automaton: LexemeAutomaton, ends: bytes | None) -> Scan:
        vocabulary, lexeme, alphabet, starts = self.vocabulary, split.lexeme, automaton.alphabet, split.suffixes.nodes
        by_shape = ends is None and self._by_shape(split, alphabet)
        source = vocabulary.shapes if by_shape else vocabulary.trie
        exits = split.needs_leftovers and not by_shape and (ends is not None or split.ends is None)
        # A grammar's terminal has few states, so a trie for each is cheaper than one that lists every exit.
        is_terminal = exits and isinstance(lexeme, Text) and lexeme.encoding == UTF8 and lexeme.high == NO_LIMIT
        # Where a text rests, whole branches of the vocabulary are taken unread.
        rests = ends is None and self._may_rest(split, alphabet) and automaton.resting_state() >= 0
        if is_terminal or rests or split.overlap is not None or not alphabet.is_coarse:
            merged = ClassTrie(vocabulary, source, starts, lexeme, alphabet, automaton, ends, exits, split.overlap)
            return Scan(merged, automaton)
        key = (split.suffixes.id, alphabet.key, lexeme.encoding, lexeme.pending, ends, exits, by_shape)
        known = self._tries.pop(key, None)
        trie = known or ClassTrie(vocabulary, source, starts, lexeme, alphabet, None, ends, exits)
        self._trie_bytes += trie.nbytes - trie.charged
        trie.charged = trie.nbytes
        self._tries[key] = trie
        return Scan(trie, automaton)
