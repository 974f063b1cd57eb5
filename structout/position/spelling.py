"""From bytes to characters and back: UTF-8, and the escapes of JSON strings. Tokens may cut either anywhere.

The bytes of an unfinished character are *pending*. `lax` allows the needless escapes that `form.String` describes.
"""

import json
import re
from functools import lru_cache
from typing import NamedTuple

from structout.pattern.charset import CharSet

_RAW = re.compile(rb'[^"\\\x00-\x1f]*')
_ESCAPE = re.compile(
    rb'\\(?:["\\/bfnrt]|u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|u(?i:(?!d[89a-f])[0-9a-f]{4}))'
)
_UNFINISHED_ESCAPE = re.compile(
    rb"\\(?:u([0-9a-fA-F]{0,3})|u((?i:d[89ab][0-9a-f]{2}))(?:\\(?:u([0-9a-fA-F]{0,3}))?)?)?"
)
_PRINTABLE = CharSet.of_ranges([(0x20, 0x7E)])
_UTF8_FLOORS = {2: 0x80, 3: 0x800, 4: 0x10000}


class Piece(NamedTuple):
    text: str
    pending: bytes
    rest: bytes | None = None
    """What follows the closing quote; None while the string is open."""


@lru_cache(1 << 14)
def read_string(data: bytes, lax: bool) -> Piece | None:
    """Read the inside of a JSON string. None if `data` cannot begin one."""
    text, index = "", 0
    while True:
        end = _RAW.match(data, index).end()  # type: ignore[union-attr]
        raw, stray = read_utf8(data[index:end])
        text += raw
        if end == len(data):
            return Piece(text, stray) if not stray or pending_chars(stray, lax) else None
        if stray:
            return None
        if data[end] == ord('"'):
            return Piece(text, b"", data[end + 1 :])
        if not (escape := _ESCAPE.match(data, end)):
            return Piece(text, data[end:]) if pending_chars(data[end:], lax) else None
        char = json.loads(b'"%s"' % escape[0])
        if not lax and char in _PRINTABLE and escape[0] not in (b'\\"', b"\\\\"):
            return None
        text += char
        index = escape.end()


def read_utf8(data: bytes) -> tuple[str, bytes]:
    """The whole characters at the start of `data`, and the bytes after them."""
    try:
        return data.decode(), b""
    except UnicodeDecodeError as error:
        return data[: error.start].decode(), data[error.start :]


@lru_cache(1 << 12)
def pending_chars(pending: bytes, lax: bool = False) -> CharSet:
    """The characters that have a spelling which starts with `pending` and is longer."""
    if pending[0] >= 0x80:
        return _utf8_chars(pending)
    if not (escape := _UNFINISHED_ESCAPE.fullmatch(pending)):
        return CharSet()
    digits, high, low = escape.groups()
    if high is not None:
        first, last = _hex_span(low or b"")
        base = 0x10000 + (int(high, 16) - 0xD800) * 0x400 - 0xDC00
        return CharSet.of_ranges([(base + max(first, 0xDC00), base + min(last, 0xDFFF))])
    first, last = _hex_span(digits or b"")
    astral = (0x10000 + (max(first, 0xD800) - 0xD800) * 0x400, 0x103FF + (min(last, 0xDBFF) - 0xD800) * 0x400)
    members = CharSet.of_ranges([(first, last), astral])
    if lax:
        return members
    return members - _PRINTABLE | CharSet.of('"\\' if digits is None else "")


def _hex_span(digits: bytes) -> tuple[int, int]:
    return int(digits.ljust(4, b"0"), 16), int(digits.ljust(4, b"f"), 16)


def _utf8_size(pending: bytes) -> int:
    return 8 - (pending[0] ^ 0xFF).bit_length()


def _utf8_chars(pending: bytes) -> CharSet:
    size = _utf8_size(pending)
    if size not in _UTF8_FLOORS or len(pending) >= size or any(byte >> 6 != 2 for byte in pending[1:]):
        return CharSet()
    point = pending[0] & 0x7F >> size
    for byte in pending[1:]:
        point = point << 6 | byte & 0x3F
    missing = 6 * (size - len(pending))
    return CharSet.of_ranges([(max(point << missing, _UTF8_FLOORS[size]), min((point + 1 << missing) - 1, 0x10FFFF))])


@lru_cache(1 << 12)
def typical_pending(pending: bytes) -> bytes:
    """One stand-in for all that are finished by the same bytes, where it does not matter which character they make."""
    if pending[0] < 0x80:
        return re.sub(rb"(?<=u)[0-9a-fA-F]+", _typical_digits, pending)
    if pending in (b"\xe0", b"\xed", b"\xf0", b"\xf4"):  # These narrow the range of the second byte.
        return pending
    return b"\xf1\x80\x80"[: 4 - _utf8_size(pending) + len(pending)]


def _typical_digits(match: re.Match[bytes]) -> bytes:
    digits = match[0].lower()
    model = b"d800" if b"d8" <= digits < b"dc" else b"dc00" if b"dc" <= digits < b"e" else b"0100"
    return digits if digits == b"d" else model[: len(digits)]


def is_verbatim(text: str) -> bool:
    """Whether the text has one spelling, which is itself."""
    return text.isascii() and text.isprintable() and '"' not in text and "\\" not in text


def spell(text: str, pending: bytes = b"") -> bytes:
    """`text` as the inside of a JSON string, less the `pending` bytes with which its first character was begun."""
    if pending.startswith(b"\\u") or (pending == b"\\" and spell(text[0])[:1] != b"\\"):
        units = text[0].encode("utf-16-be").hex(" ", 2).split()
        return "".join(f"\\u{unit}" for unit in units).encode()[len(pending) :] + spell(text[1:])
    return json.dumps(text, ensure_ascii=False)[1:-1].encode()[len(pending) :]
