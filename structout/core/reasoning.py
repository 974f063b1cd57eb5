"""Free thought between two markers, and then an answer under the grammar; and the frame of a request with no grammar.

A thought is the stack `Thought`, a gap, `Countdown`, and then the answer's first position.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from structout.core.masks.vocabulary import Vocabulary
from structout.core.positions.alphabet import Alphabet
from structout.core.positions.closings import UNBOUNDED, joined
from structout.core.positions.encoding import ALL_BYTES, BYTES, TOKEN, WHITESPACE, symbols_of, token_text
from structout.core.positions.lexemes import FINISHED, NO_LIMIT, Gap, Lexeme, as_count
from structout.core.positions.position import BEFORE_ANSWER, END, NAMES_TOKENS, Frame, Position, Stack, mix, new_serial
from structout.core.positions.tokens import named_token
from structout.core.positions.watch import Watch
from structout.errors import GrammarError
from structout.pattern.charset import CharSet

_LONGEST_PAUSE: Final = 8
"""The whitespace that may stand between the end marker and the answer."""
_SHORT_MARKER: Final = 32
_EVERY_BYTE: Final = CharSet.of_ranges([(0, 255)])
_ONE_CLASS: Final = Alphabet(frozenset([_EVERY_BYTE]))


@final
class ThoughtMarkers:
    """The markers of a `Reasoning` in one vocabulary. They are matched as text, a special token by its name."""

    def __init__(self, start: str | Sequence[int], end: str | Sequence[int], vocabulary: Vocabulary) -> None:
        self.serial = new_serial()
        self.vocabulary = vocabulary
        tokenizer = vocabulary.tokenizer
        self.start = start.encode() if isinstance(start, str) else b"".join(map(tokenizer.token_bytes, start))
        self.end = end.encode() if isinstance(end, str) else b"".join(map(tokenizer.token_bytes, end))
        named = {token: tokenizer.pieces[token] for token in sorted(vocabulary.specials) if tokenizer.pieces[token]}
        self.start_names = {token: name for token, name in named.items() if name in self.start}
        self.end_names = {token: name for token, name in named.items() if name in self.end}
        whole = [token for token, name in self.start_names.items() if name == self.start]
        self.start_tokens = whole or ([] if self.start_names else vocabulary.with_text(self.start))
        """The tokens that are the whole start marker. If there are any, they are the only way to write it."""
        may_have_space = tokenizer.drops_leading_space and not self.start_tokens
        self.openings = [self.start, b" " + self.start] if may_have_space else [self.start]
        """The ways to begin the output with the start marker. A SentencePiece model opens with a space."""
        self.alphabet = Alphabet(frozenset([_EVERY_BYTE, *[CharSet.of(chr(byte)) for byte in self.end]]))
        self._borders = [0, 0]
        """For each start of the end marker, its longest ending that is a start too (Knuth, Morris and Pratt)."""
        for at in range(1, len(self.end)):
            self._borders.append(self.matched_after(self._borders[at], self.end[at]))
        self._forced: dict[int, int] = {}
        self._closings: dict[int, bytes | None] = {}
        if not vocabulary.spell(self.naming_tokens(self.end), frozenset()):
            raise GrammarError("the vocabulary cannot spell the marker that ends reasoning")
        for matched in range(len(self.end) - _SHORT_MARKER):  # To cut all ends of a long one is too slow for a step.
            self.closing(matched)

    def matched_after(self, matched: i64, byte: i64) -> i64:
        """How much of the end marker a text ends with, if it ended with `matched` bytes of it before `byte`."""
        while matched and self.end[matched] != byte:
            matched = self._borders[matched]
        return matched + 1 if self.end[matched] == byte else 0

    def text_of(self, token: int) -> bytes:
        return self.end_names.get(token) or self.start_names.get(token) or self.vocabulary.texts[token]

    def naming_tokens(self, text: bytes) -> bytes:
        """A piece of a marker, with each special token in the place of its name."""
        tokens = {name: token for token, name in (self.start_names | self.end_names).items()}
        if not tokens:
            return text
        names = b"|".join([re.escape(name) for name in sorted(tokens, key=len, reverse=True)])
        return re.sub(names, lambda name: token_text(tokens[name[0]]), text)

    def closing(self, matched: int) -> bytes | None:
        if matched not in self._closings:
            tokens = self.rest_of_end(matched)
            self._closings[matched] = None if tokens is None else b"".join([token_text(token) for token in tokens])
        return self._closings[matched]

    def rest_of_end(self, matched: int) -> list[int] | None:
        """The tokens with which the end marker is finished when it has to be."""
        tokens: list[int] = []
        while matched < len(self.end):
            if matched not in self._forced:
                cut = self.vocabulary.cut(self.naming_tokens(self.end[matched:]))
                if not cut:
                    return None
                self._forced[matched] = cut[0]
            tokens.append(self._forced[matched])
            matched += len(self.text_of(tokens[-1]))
        return tokens


@final
@mypyc_attr(acyclic=True)
class Thought(Lexeme):
    """Any text up to the end marker, of which the text so far ends with `matched` bytes."""

    def __init__(self, markers: ThoughtMarkers, matched: i64) -> None:
        super().__init__(mix(markers.serial, matched), False, BYTES)
        self.flags = BEFORE_ANSWER | NAMES_TOKENS if markers.end_names else BEFORE_ANSWER
        self.is_watched = matched > 0
        self.markers = markers
        self.matched = matched

    def equals(self, other: Frame) -> bool:
        return isinstance(other, Thought) and self.markers is other.markers and self.matched == other.matched

    def after_char(self, char: i64) -> Lexeme | None:
        matched = self.markers.matched_after(self.matched, char)
        if matched == len(self.markers.end):
            return FINISHED
        return self if matched == self.matched else Thought(self.markers, matched)

    def step(self, symbol: i64, below: Position) -> Position | None:
        if symbol < TOKEN:
            return super().step(symbol, below)
        text = self.markers.end_names.get(symbol - TOKEN) or self.markers.vocabulary.texts[symbol - TOKEN]
        return Stack(self, below).feed(text) if text else None

    def next_bytes(self) -> bytes:
        return ALL_BYTES

    def next_tokens(self) -> list[int]:
        return list(self.markers.end_names)

    def choices(self) -> Iterable[bytes]:
        return ()

    def alphabet(self) -> Alphabet | None:
        return self.markers.alphabet

    def watch(self, for_closings: bool) -> Watch | None:
        return _EndWatch(self.markers, self.matched, 0)

    def stand_in(self, below: Position) -> Position | None:
        return Stack(Thought(self.markers, 0), below)

    def find_closing(self) -> bytes | None:
        return self.markers.closing(self.matched)

    def find_bound(self) -> i64:
        text = self.markers.closing(self.matched)
        return UNBOUNDED if text is None else text.count(b";")


@final
@mypyc_attr(acyclic=True)
class _EndWatch(Watch):
    """Follows a text for as long as it matters that the end marker was begun before it."""

    def __init__(self, markers: ThoughtMarkers, matched: i64, otherwise: i64) -> None:
        self._markers = markers
        self._matched = matched
        self._otherwise = otherwise

    def step(self, byte: i64) -> Watch | None:
        markers = self._markers
        matched, otherwise = markers.matched_after(self._matched, byte), markers.matched_after(self._otherwise, byte)
        return None if matched == otherwise else _EndWatch(markers, matched, otherwise)

    def goes_on(self) -> bool:
        return self._matched < len(self._markers.end)


@final
@mypyc_attr(acyclic=True)
class Countdown(Frame):
    """It takes no text, and holds how many more tokens the thought above it may have."""

    def __init__(self, left: i64) -> None:
        super().__init__(mix(17, left), True, BEFORE_ANSWER)
        self.left = left

    def equals(self, other: Frame) -> bool:
        return isinstance(other, Countdown) and self.left == other.left

    def find_closing(self) -> bytes | None:
        return b""


def count_down(position: Position) -> Position:
    """The position at the end of a token. When a thought has had its last, the tokens of the end marker must come."""
    if not (isinstance(position, Stack) and isinstance(position.top, Thought)):
        return position
    thought, gap, below = position.top, None, position.below
    if isinstance(below, Stack) and isinstance(below.top, Gap):
        gap, below = below.top, below.below
    if not (isinstance(below, Stack) and isinstance(below.top, Countdown)) or below.top.left == NO_LIMIT:
        return position
    left = below.top.left - 1
    rest: Position = Stack(Countdown(left), below.below)
    rest = rest if gap is None else Stack(gap, rest)
    if left > 0:
        return Stack(thought, rest)
    for token in reversed(thought.markers.rest_of_end(thought.matched) or []):
        rest = Stack(named_token(token), rest)
    return rest


@final
@mypyc_attr(acyclic=True)
class Opening(Frame):
    """The start of the output. Any of `rests` would make it the start marker; as an answer, it has led to `answer`.

    It holds both ways to go on, and so makes no use of what is below it.
    """

    def __init__(self, markers: ThoughtMarkers, rests: list[bytes], answer: Position | None, thought: Position) -> None:
        code = mix(mix(thought.hash, hash(b"".join(rests))), 0 if answer is None else answer.hash)
        super().__init__(code, answer is not None and answer.can_end, BEFORE_ANSWER | NAMES_TOKENS)
        self.is_watched = True
        self._markers = markers
        self._rests = tuple(rests)
        self._answer = answer
        self._thought = thought

    def equals(self, other: Frame) -> bool:
        if not isinstance(other, Opening) or self._rests != other._rests or not self._thought.equals(other._thought):
            return False
        ours, theirs = self._answer, other._answer
        return ours is theirs or (ours is not None and theirs is not None and ours.equals(theirs))

    def step(self, symbol: i64, below: Position) -> Position | None:
        markers, answer = self._markers, self._answer
        if symbol - TOKEN in markers.start_tokens:
            return self._thought
        text = bytes([symbol]) if symbol < TOKEN else markers.start_names.get(symbol - TOKEN, b"")
        for rest in self._rests:
            if text.startswith(rest):
                return self._thought.feed(text[len(rest) :])
        answer = None if answer is None else answer.step(symbol)
        rests = [rest[len(text) :] for rest in self._rests if text and rest.startswith(text)]
        return Stack(Opening(markers, rests, answer, self._thought), END) if rests else answer

    def next_bytes(self) -> bytes:
        return ALL_BYTES

    def next_tokens(self) -> list[int]:
        fronts = [] if self._answer is None else self._answer.fronts(1 << TOKEN)
        answers = [token for front in fronts for token in front.top.next_tokens()]
        return [*self._markers.start_tokens, *self._markers.start_names, *answers]

    def choices(self) -> Iterable[bytes]:
        return ()

    def watch(self, for_closings: bool) -> Watch | None:
        return _StartWatch(bytes({rest[0] for rest in self._rests}))

    def stand_in(self, below: Position) -> Position | None:
        return self._answer

    def find_closing(self) -> bytes | None:
        markers = self._markers
        direct = None if self._answer is None else self._answer.closing()
        if direct is not None and not self._opens_a_thought(direct):
            return direct
        opening = markers.naming_tokens(self._rests[0]) if self._rests else token_text(markers.start_tokens[0])
        return joined([opening, self._thought.closing()])

    def _opens_a_thought(self, text: bytes) -> bool:
        markers = self._markers
        parts = [bytes([one]) if one < TOKEN else markers.text_of(one - TOKEN) for one in symbols_of(text)]
        return b"".join(parts).startswith(self._rests or markers.start)


@final
@mypyc_attr(acyclic=True)
class _StartWatch(Watch):
    def __init__(self, firsts: bytes) -> None:
        self._firsts = firsts

    def step(self, byte: i64) -> Watch | None:
        return self if byte in self._firsts else None

    def next_bytes(self) -> bytes:
        return self._firsts

    def goes_on(self) -> bool:
        return False


@final
class ReasoningScript:
    """The reasoning before one answer. `start` is the position before any text."""

    def __init__(
        self, markers: ThoughtMarkers, answer: Position, opened: bool, budget: int | None, stops: frozenset[int]
    ) -> None:
        if not stops.isdisjoint(markers.rest_of_end(0) or []):
            raise GrammarError("the marker that ends reasoning holds a stop token")
        self._markers = markers
        self._opened = opened
        self._stops = stops
        self._pause = bytes([byte for byte in WHITESPACE if answer.step(byte) is None])
        """The whitespace that the answer cannot start with, and which is skipped after the end marker."""
        # The token that opens the thought counts down too.
        rest: Position = Stack(Countdown(NO_LIMIT if budget is None else as_count(budget + 1)), answer)
        thought = Stack(Thought(markers, 0), Stack(Gap(_LONGEST_PAUSE, self._pause), rest) if self._pause else rest)
        self.start: Position = count_down(thought)
        if not opened:
            opening = markers.start_tokens or markers.vocabulary.cut(markers.naming_tokens(markers.start))
            if not opening or not stops.isdisjoint(opening):
                raise GrammarError("the marker that starts reasoning holds a stop token, or cannot be spelled")
            self.start = Stack(Opening(markers, [] if markers.start_tokens else markers.openings, answer, thought), END)

    def answer_in(self, tokens: list[int]) -> list[int]:
        """The tokens of the grammar's own text, in a sequence that is not in the middle of a thought."""
        markers = self._markers
        texts = [markers.text_of(token) or b"\xff" for token in tokens]
        text = b"".join(texts)
        openings = [b""] if self._opened else [way for way in markers.openings if text.startswith(way)]
        if not openings or (not self._opened and markers.start_tokens and tokens[0] not in markers.start_tokens):
            return tokens
        rest = text[text.index(markers.end, len(openings[0])) + len(markers.end) :].lstrip(self._pause)
        first, whole = len(tokens), 0
        while whole < len(rest) and whole + len(texts[first - 1]) <= len(rest):
            first -= 1
            whole += len(texts[first])
        return (markers.vocabulary.spell(rest[: len(rest) - whole], self._stops) or []) + tokens[first:]


@final
@mypyc_attr(acyclic=True)
class AnyText(Lexeme):
    """All that a request with no grammar may write: any bytes, and any of the `specials`."""

    def __init__(self, specials: frozenset[int]) -> None:
        super().__init__(new_serial(), True, BYTES)
        self.flags = NAMES_TOKENS
        self._specials = specials

    def after_char(self, char: i64) -> Lexeme | None:
        return self

    def step(self, symbol: i64, below: Position) -> Position | None:
        return Stack(self, below) if symbol < TOKEN or symbol - TOKEN in self._specials else None

    def next_bytes(self) -> bytes:
        return ALL_BYTES

    def next_tokens(self) -> list[int]:
        return sorted(self._specials)

    def choices(self) -> Iterable[bytes]:
        return ()

    def alphabet(self) -> Alphabet | None:
        return _ONE_CLASS
