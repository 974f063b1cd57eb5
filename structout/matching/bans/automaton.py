"""A list of bad words as a table over bytes, filled as it is used.

The text is read twice at once: as it is written, and with its JSON escapes decoded. A word in either is banned, so
there is no need to know where JSON strings are, and JSON that a model writes of its own accord is covered too.
"""

import json
import re
import threading
from codecs import utf_8_decode
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from structout.limits import spend
from structout.matching.bans.words import Reading, WordList, finish_as_letter

Spots: TypeAlias = NDArray[np.int32]

# A spot is a state of the automaton, named by the offset of its row in the table.
BANNED = 0
AT_BOUNDARY = 256
IN_WORD = 512
"""Inside a word that is on its way to no bad one."""
BREAK = b"\xff"
"""What stands for a special token and for the end of the text: a boundary that is part of no word."""

_UNKNOWN = -1
_BYTES = np.arange(256, dtype=np.uint8)
_SPOT_BYTES = 400
_SPECIAL = re.compile(rb"\xff\xfe\d+;")
_HIGH = r"\\u[dD][89abAB][0-9a-fA-F]{2}"
_ESCAPE = re.compile(rf'{_HIGH}\\u[dD][c-fC-F][0-9a-fA-F]{{2}}|\\u[0-9a-fA-F]{{4}}|\\["\\/bfnrt]')
_UNFINISHED_ESCAPE = re.compile(rf"(?:{_HIGH})?(?:\\(?:u[0-9a-fA-F]{{0,3}})?)?")


class _Meaning(NamedTuple):
    written: Reading
    decoded: Reading
    escape: str = ""
    """An unfinished escape, which `decoded` has not read."""
    pending: bytes = b""
    """An unfinished character, which neither has read."""


class Automaton:
    """Threads share it."""

    def __init__(self, words: WordList) -> None:
        self.words = words
        boundary, inside = Reading(), Reading(in_word=True)
        # The first is a filler for `BANNED`, whose row is known.
        self._meanings = [_Meaning(boundary, boundary), _Meaning(boundary, boundary), _Meaning(inside, inside)]
        self._spots = {self._meanings[spot >> 8]: spot for spot in (AT_BOUNDARY, IN_WORD)}
        self._table = np.full(64 << 8, _UNKNOWN, np.int32)
        self._table[:256] = BANNED
        self._cells = self._table.data
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + _SPOT_BYTES * len(self._meanings) + self.words.nbytes

    def feed(self, spot: int, data: bytes) -> int:
        for byte in data:
            cell = spot + byte
            if (spot := self._cells[cell]) < 0:
                spot = self._fill(cell)
        return spot

    def step_all(self, spots: Spots | int, octets: NDArray[np.uint8] | int) -> Spots:
        cells = np.add(spots, octets, dtype=np.intp)
        after: Spots = self._table[cells]
        if after.min(initial=0) < 0:
            for cell in np.unique(cells[after < 0]).tolist():
                self._fill(cell)
                spend()
            after = self._table[cells]
        return after

    def row(self, spot: int) -> Spots:
        """Where each byte leads. Most continue no word, and lead where they would if none were begun."""
        written, decoded, escape, pending = self._meanings[spot >> 8]
        if escape or pending or not (written.begun or decoded.begun):
            return self.step_all(spot, _BYTES)
        with self._lock:
            unbegun = self._spot_of(_Meaning(written._replace(begun=()), decoded._replace(begun=())))
        row = self.step_all(unbegun, _BYTES)
        telling = _BYTES[[*self.words.next_bytes(written), *self.words.next_bytes(decoded), ord("\\")]]
        row[telling] = self.step_all(spot, telling)
        return row

    def may_end(self, spot: int) -> bool:
        return self.feed(spot, BREAK) != BANNED

    def clean_length(self, spot: int, data: bytes) -> int:
        """How many bytes of `data` come before the one that is banned."""
        for length, byte in enumerate(data):
            cell = spot + byte
            if (spot := self._cells[cell]) <= BANNED and (spot == BANNED or (spot := self._fill(cell)) == BANNED):
                return length
        return len(data)

    def is_unfinished(self, spot: int) -> bool:
        """Whether the text ends inside a character or an escape."""
        meaning = self._meanings[spot >> 8]
        return bool(meaning.pending or meaning.escape)

    def is_near_a_word(self, spot: int) -> bool:
        """Whether the text ends with a bad word, or with the start of one."""
        return any(reading.complete or reading.begun for reading in self._meanings[spot >> 8][:2])

    def fillers(self, spot: int) -> Iterator[bytes]:
        """Ever more letters, of which the last leave all bad words behind."""
        pending, filler = self._meanings[spot >> 8].pending, self.words.filler
        if rest := (pending and finish_as_letter(pending)) or b"":
            yield rest
        yield from (rest + filler[:length] for length in range(1, len(filler) + 1))

    def culprit(self, data: bytes) -> str | None:
        """The first bad word in a whole text."""
        text = data[: self.clean_length(AT_BOUNDARY, data) + 1].decode(errors="replace")
        return self.words.last_in(_ESCAPE.sub(lambda escape: _decode(escape[0]), text)) or self.words.last_in(text)

    def _fill(self, cell: int) -> int:
        meaning = self._after(self._meanings[cell >> 8], cell & 255)
        with self._lock:
            spot = self._cells[cell] = BANNED if meaning is None else self._spot_of(meaning)
        return spot

    def _spot_of(self, meaning: _Meaning) -> int:
        if known := self._spots.get(meaning):
            return known
        spot = self._spots[meaning] = len(self._meanings) << 8
        self._meanings.append(meaning)
        if spot == len(self._table):
            self._table = np.pad(self._table, (0, spot // 512 * 256), constant_values=_UNKNOWN)
            self._cells = self._table.data
        return spot

    def _after(self, meaning: _Meaning, byte: int) -> _Meaning | None:
        words = self.words
        written, decoded, escape, pending = meaning
        pending += bytes([byte])
        text, used = utf_8_decode(pending, "surrogateescape", False)
        pending = pending[used:]
        unescaped, escape = _unescape(escape + text) if escape or "\\" in text else (text, "")
        alike = unescaped == text and decoded == written
        if not (as_written := self._read(written, text)):
            return None
        as_decoded = as_written if alike else self._read(decoded, unescaped)
        if not as_decoded or (escape and as_decoded.complete):
            return None
        if pending:
            if (as_written.complete or as_decoded.complete) and finish_as_letter(pending) is None:
                return None
            as_written = words.narrowed(as_written, pending)
            as_decoded = as_decoded if escape else words.narrowed(as_decoded, pending)
        return _Meaning(as_written, as_decoded, escape, pending)

    def _read(self, reading: Reading | None, text: str) -> Reading | None:
        for char in text:
            reading = reading and self.words.read(reading, char)
        return reading


def as_text(pieces: bytes) -> bytes:
    """What the automaton is fed for text in the form of `Vocabulary.pieces`."""
    return _SPECIAL.sub(BREAK, pieces) if BREAK in pieces else pieces


def _unescape(text: str) -> tuple[str, str]:
    """The characters of `text`, and the unfinished escape at its end. A backslash that starts none is itself."""
    chars = ""
    while not _UNFINISHED_ESCAPE.fullmatch(text):
        escape = _ESCAPE.match(text)
        chars += _decode(escape[0]) if escape else text[0]
        text = text[escape.end() if escape else 1 :]
    return chars, text


def _decode(escape: str) -> str:
    char: str = json.loads(f'"{escape}"')
    return char
