"""How far into a JSON text one token can see."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from weakref import WeakValueDictionary

from structout.lazy import lazy
from structout.position.spelling import is_verbatim, read_string

_MARK = re.compile(rb'[{}\[\]:,"]')
_STRUCTURE = re.compile(rb'[ \t\r\n]*((?:[-{}\[\]:,"\d]|true|false|null).*|tr?u?|fa?l?s?|nu?l?|)', re.S)
_AFTER_VALUE = rb"([ \t\r\n]*(?:[,\]}].*)?)"
_SCALAR_END = re.compile(rb"[-+.\w]*[\del]" + _AFTER_VALUE, re.S)
_NOTHING_MORE = re.compile(_AFTER_VALUE, re.S)


class Sight:
    """What tokens have left of their bytes on reaching some place; the empty string if one ends there.

    Each step gives the sight at a later place. It may hold strings that cannot get there, and never lacks one that can.
    Equal sights are one object, and each step from one is computed once.
    """

    def __init__(self, strings: frozenset[bytes]) -> None:
        self._strings = strings
        self._after: dict[bytes, Sight] = {}
        self.is_reached = bool(strings)
        self.goes_on = len(strings) > (b"" in strings)

    def after(self, mark: bytes) -> "Sight":
        """Past a bracket, a comma, a colon or a quote that comes next."""
        if (sight := self._after.get(mark)) is None:
            sight = self._after[mark] = sight_of(string[1:] for string in self._marked if string[:1] == mark)
        return sight

    def _past_any(self, mark: bytes) -> "Sight":
        ends = re.compile(re.escape(mark))
        return sight_of(string[found.end() :] for string in self._marked for found in ends.finditer(string))

    @lazy
    def past_gap(self) -> "Sight":
        """Past any whitespace, where a mark or a value must follow."""
        return self._rests(_STRUCTURE, self._strings)

    @lazy
    def past_string(self) -> "Sight":
        """From inside a string, past its closing quote."""
        return self._past_any(b'"')

    @lazy
    def past_scalar(self) -> "Sight":
        """Past the end of a number or a keyword, of which at least one character is still to come."""
        return self._rests(_SCALAR_END, self._strings)

    @lazy
    def past_whole_scalar(self) -> "Sight":
        """The same, where the number may end here."""
        return self.past_scalar | self._rests(_NOTHING_MORE, self._strings)

    def past_text(self, text: str) -> "Sight":
        """From inside a string, past `text` in any spelling and the closing quote."""
        return self._by_text.get(text, BLIND)

    def visible(self, text: str) -> str | bytes:
        """Enough of the rest of a string to tell which tokens begin it; the text itself if it has other spellings."""
        if not is_verbatim(text):
            return text
        data = text[: self._longest].encode()
        while data and data not in self._strings:
            data = data[:-1]
        return data

    @lazy
    def ends_two_keys(self) -> bool:
        """From inside a key: whether a token may hold all of the next one."""
        return self.past_string._past_any(b":")._past_any(b",").past_string.past_string.is_reached

    def __or__(self, other: "Sight") -> "Sight":
        return other if self is BLIND else self if other is BLIND or other is self else _union(self, other)

    @staticmethod
    def _rests(pattern: re.Pattern[bytes], strings: Iterable[bytes]) -> "Sight":
        return sight_of(match[1] for match in map(pattern.fullmatch, strings) if match)

    @lazy
    def _marked(self) -> list[bytes]:
        return list(filter(_MARK.search, self._strings))

    @lazy
    def _longest(self) -> int:
        return max(map(len, self._strings), default=0)

    @lazy
    def _by_text(self) -> dict[str, "Sight"]:
        rests = defaultdict(list)
        for string in self._marked:
            if b'"' in string and (piece := read_string(string, False)) and piece.rest is not None:
                rests[piece.text].append(piece.rest)
        return {text: sight_of(strings) for text, strings in rests.items()}


_sights: WeakValueDictionary[frozenset[bytes], Sight] = WeakValueDictionary()


def sight_of(strings: Iterable[bytes]) -> Sight:
    distinct = frozenset(strings)
    return _sights.get(distinct) or _sights.setdefault(distinct, Sight(distinct))


@lru_cache(4096)
def _union(first: Sight, second: Sight) -> Sight:
    return sight_of(first._strings | second._strings)


BLIND = sight_of(())
"""No token gets here."""
