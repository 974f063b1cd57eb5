"""A *closing* is a short text that finishes what is open, such as `"}`. Budgets count on it. None means too long."""

from typing import Final

from mypy_extensions import i64, mypyc_attr

from structout.core.positions.encoding import TOKEN, symbols_of
from structout.meter import spend

LONGEST_CLOSING: Final = 1 << 20
"""No closing is longer: `minItems` may be a billion."""
UNBOUNDED: Final = 1 << 50
UNKNOWN: Final = -1
_KEPT_CLOSING: Final = 1024


@mypyc_attr(acyclic=True)
class Closable:
    """The base of all frames. It remembers what their `find_closing` and `find_bound` give."""

    def __init__(self) -> None:
        self._closing: bytes | None = None
        self._length: i64 = UNKNOWN
        self._bound: i64 = UNKNOWN

    def closing(self) -> bytes | None:
        """A short text that ends the frame; None if that would be longer than `LONGEST_CLOSING`."""
        text = self._closing
        if text is None and self._length != UNBOUNDED:
            text = self.find_closing()
            self._length = UNBOUNDED if text is None else len(text)
            if self._length <= _KEPT_CLOSING:
                self._closing = text
        return text

    def length(self) -> i64:
        if self._length == UNKNOWN:
            self.closing()
        return self._length

    def bound(self) -> i64:
        """So many tokens are enough for the closing, if each common byte is a token. Budgets ask this of every walk."""
        if self._bound == UNKNOWN:
            self._bound = min(self.find_bound(), UNBOUNDED)
        return self._bound

    def find_closing(self) -> bytes | None:
        raise NotImplementedError

    def find_bound(self) -> i64:
        return bound_of(self.closing())


def is_common(byte: i64) -> bool:
    """Whether nearly every vocabulary has a token for the byte. Some lack control characters and unused planes."""
    return 0x20 <= byte < 0x7F or 0x80 <= byte < 0xC0 or 0xC2 <= byte <= 0xF0 or byte == 9 or byte == 10 or byte == 13


def bound_of(text: bytes | None) -> i64:
    """The number of symbols in a text, if each of its bytes is common."""
    if text is None:
        return UNBOUNDED
    if 0xFF in text:
        symbols = symbols_of(text)
        return len(symbols) if all(symbol >= TOKEN or is_common(symbol) for symbol in symbols) else UNBOUNDED
    for index in range(len(text)):
        if not is_common(text[index]):
            return UNBOUNDED
    return len(text)


def joined(parts: list[bytes | None], separator: bytes = b"") -> bytes | None:
    """The parts as one closing; None if one is None, or if they are too long."""
    size = 0
    for part in parts:
        if part is None or (size := size + len(part) + len(separator)) > LONGEST_CLOSING:
            return None
    if size > _KEPT_CLOSING:
        spend(size // 256)
    return separator.join(parts)  # type: ignore[arg-type]


def repeated(part: bytes | None, times: int, separator: bytes) -> bytes | None:
    """As `joined`, for one part that comes at least once."""
    if part is None or times * (len(part) + len(separator)) > LONGEST_CLOSING:
        return None
    return (part + separator) * (times - 1) + part


def shorter(first: bytes | None, second: bytes | None) -> bytes | None:
    if first is None or second is None:
        return second if first is None else first
    return first if len(first) < len(second) or (len(first) == len(second) and first <= second) else second
