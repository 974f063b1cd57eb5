"""The frames that hold no other value: plain text, strings, numbers and whitespace."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from structout.pattern.automaton import derive, edges, follow, is_live, shortest
from structout.pattern.charset import CharSet
from structout.pattern.terms import ANYTHING, EMPTY, NOTHING, Term, both, chars, concat
from structout.position.spelling import pending_chars, read_string, read_utf8, spell, typical_pending
from structout.position.stack import LONGEST_CLOSING, Frame, Position, union
from structout.schema.numbers import Number

WHITESPACE = b" \t\r\n"
_BEYOND_ASCII = ~CharSet.of_ranges([(0, 0x7F)])
_NUMERALS = b"0123456789-.e+E"


def begun(term: Term, pending: bytes, lax: bool = False) -> Term:
    """The strings of `term` whose first character may start with `pending`."""
    return both(term, concat(chars(pending_chars(pending, lax)), ANYTHING)) if pending else term


def can_go_on(term: Term, low: int, high: int | None, pending: bytes) -> bool:
    """`is_live(begun(term, pending), low, high)`, without making a term for each of the thousands of `pending`."""
    if not pending:
        return is_live(term, low, high)
    spans = list(pending_chars(pending).ranges())
    targets = (target for members, target in edges(term) if any(members.overlaps(*span) for span in spans))
    return any(is_live(target, low - 1, None if high is None else high - 1) for target in targets)


def first_chars(term: Term) -> Iterator[str]:
    """The characters that `term` may start with: one of each class, and then the others."""
    classes = [iter(members) for members, _ in edges(term)]
    yield from map(next, classes)
    for members in classes:
        yield from members


@dataclass(slots=True, unsafe_hash=True)
class Text(Frame):
    """The rest of a term, as plain UTF-8."""

    term: Term
    pending: bytes = b""

    @property
    def nullable(self) -> bool:
        return self.term.nullable and not self.pending

    def read(self, data: bytes, below: Position) -> Position | None:
        text, stray = read_utf8(self.pending + data)
        term = self.term
        readings: list[Position | None] = []
        for index, char in enumerate(text, 1):
            if (term := derive(term, char)) is NOTHING:
                return union(readings)
            if term.nullable and (index < len(text) or stray):
                readings.append(below.feed(text[index:].encode() + stray))
        if term is EMPTY and not stray:
            readings.append(below)
        elif can_go_on(term, 0, None, stray):
            is_any = stray and any(not _BEYOND_ASCII - members for members, _ in edges(term))
            readings.append(below.push(Text(term, typical_pending(stray) if is_any else stray)))
        return union(readings)

    def closing(self) -> bytes | None:
        if self.term.min_length > LONGEST_CLOSING or (text := shortest(begun(self.term, self.pending))) is None:
            return None
        return text.encode()[len(self.pending) :]

    def choices(self) -> Iterable[bytes]:
        return (char.encode()[len(self.pending) :] for char in first_chars(begun(self.term, self.pending)))

    def terms(self) -> Collection[Term] | None:
        return None if self.pending else (self.term,)


@dataclass(slots=True, unsafe_hash=True)
class Quoted(Frame):
    """The rest of a JSON string: `low` to `high` more characters of `term`, and the closing quote."""

    term: Term
    low: int
    high: int | None
    lax: bool
    pending: bytes = b""

    @property
    def bounded(self) -> bool:
        return self.high is not None

    def read(self, data: bytes, below: Position) -> Position | None:
        if not (piece := read_string(self.pending + data, self.lax)):
            return None
        text, pending, rest = piece
        term = follow(self.term, text)
        low = max(self.low - len(text), 0)
        high = None if self.high is None else self.high - len(text)
        if rest is not None:
            return below.feed(rest) if term.nullable and not low and (high is None or high >= 0) else None
        if pending and term is ANYTHING:
            live = is_live(term, max(low, 1), high)
            pending = typical_pending(pending) if self.lax or pending[0] >= 0x80 else pending
        else:
            live = can_go_on(term, low, high, pending)
        return below.push(Quoted(term, low, high, self.lax, pending)) if live else None

    def closing(self) -> bytes | None:
        if max(self.low, self.term.min_length) > LONGEST_CLOSING:
            return None
        text = shortest(begun(self.term, self.pending, self.lax), self.low, self.high)
        return None if text is None else spell(text, self.pending) + b'"'

    def choices(self) -> Iterator[bytes]:
        yield b'"'
        if self.high != 0:
            yield from (spell(char, self.pending) for char in first_chars(begun(self.term, self.pending, self.lax)))

    def blur(self, below: Position) -> Position:
        far = self.high is not None and self.high > below.cells.reach + 1 and self.term is ANYTHING
        return below.push(replace(self, high=None) if far else self)

    def terms(self) -> Collection[Term] | None:
        return None if self.pending else (self.term,)

    def shadows(self) -> Iterable[str]:
        return ()


@dataclass(slots=True, unsafe_hash=True)
class Numeral(Frame):
    """A number that takes arithmetic to judge; any other is a `Text`."""

    shape: Number
    text: str = ""

    @property
    def nullable(self) -> bool:
        return bool(self.text) and self.shape.allows(self.text)

    def read(self, data: bytes, below: Position) -> Position | None:
        rest = data.lstrip(_NUMERALS)
        text = self.text + data[: len(data) - len(rest)].decode()
        if rest:
            return below.feed(rest) if text != self.text and self.shape.allows(text) else None
        return None if self.shape.closing(text) is None else below.push(Numeral(self.shape, text))

    def closing(self) -> bytes | None:
        text = self.shape.closing(self.text)
        return None if text is None else text.encode()

    def choices(self) -> Iterable[bytes]:
        return (bytes([byte]) for byte in _NUMERALS)


@dataclass(slots=True, unsafe_hash=True)
class Gap(Frame):
    """Up to `room` more characters of whitespace."""

    room: int
    nullable = True

    def read(self, data: bytes, below: Position) -> Position | None:
        rest = data.lstrip(WHITESPACE)
        used = len(data) - len(rest)
        if not 0 < used <= self.room:
            return None
        return below.feed(rest) if rest else gap(self.room - used, below)

    def closing(self) -> bytes:
        return b""


_gap_frame = lru_cache(1024)(Gap)


def gap(room: int, below: Position) -> Position:
    return below.push(_gap_frame(room)) if room else below


def after_gap(room: int, frame: Frame, data: bytes, below: Position) -> Position | None:
    """`gap(room, below.push(frame)).feed(data)`, without naming the positions in between."""
    rest = data.lstrip(WHITESPACE)
    if (room := room - len(data) + len(rest)) < 0:
        return None
    return frame.read(rest, below) if rest else gap(room, below.push(frame))
