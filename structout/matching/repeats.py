"""The tokens that would repeat a key or an item, which no grammar can forbid.

A cheap test of the tokens' text names the suspects, and the position judges each of those.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from structout.backends.protocol import Row
from structout.lazy import lazy
from structout.matching.vocabulary import Flags, Vocabulary, allows
from structout.position import Hazard, Position
from structout.position.search import verdicts
from structout.position.spelling import read_string, spell

_VALUE = rb'(?:"(?:[^"\\]|\\.)*"|-?\d[-+.\deE]*|true|false|null|[\[{](?:.*)[\]}])'
_TWO_KEYS = rb'"\s*:\s*%s\s*,\s*".*"' % _VALUE
_VALUE_AND_MORE = rb'(?:"\s*:|\[)\s*%s\s*,|"\s*,\s*".*"' % _VALUE


class RepeatFinder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._quoted = [token for token, text in enumerate(vocabulary.texts) if b'"' in text]
        self._two_keys = [token for token in self._quoted if re.search(_TWO_KEYS, vocabulary.texts[token])]

    def prepare(self) -> None:
        """Build now what is otherwise built when it is first needed."""
        _ = self._by_text, self._value_and_more, self._backslashes

    def vetoed(self, position: Position, row: Row, finite: bool) -> list[int]:
        """Those of the tokens in `row` that `position` forbids. `finite` says that the grammar's values may run out."""
        # A long token can hold all that it takes to break the rule, whatever came before it.
        suspects: Iterable[int] = self._value_and_more if finite else self._two_keys
        if position.hazard is Hazard.REPEAT:
            suspects = {*suspects, *self._closing_a_repeat(position)}
        elif position.hazard is Hazard.EXHAUSTION:
            suspects = {*suspects, *self._heading_for_a_repeat(position, self._vocabulary.flags(row))}
        if not (tokens := [token for token in suspects if allows(row, token)]):
            return tokens
        taken = verdicts(position, map(self._vocabulary.pieces.__getitem__, tokens))
        return [token for token, is_taken in zip(tokens, taken, strict=True) if not is_taken]

    def _closing_a_repeat(self, position: Position) -> Iterator[int]:
        closers, enclosers = self._by_text
        for begun, seen in position.remembered():
            if len(seen) < len(closers):
                endings = [] if begun is None else [text[len(begun) :] for text in seen if text.startswith(begun)]
                whole: Collection[str] = seen
            else:
                endings = [] if begun is None else [text for text in closers if begun + text in seen]
                whole = [text for text in enclosers if text in seen]
            yield from (token for text in endings for token in closers.get(text, ()))
            yield from (token for text in whole for token in enclosers.get(text, ()))
            # In the middle of a character, a token's text is not what it seems.
            if begun is not None and seen and any(front.top.terms() is None for front in position.fronts()):
                yield from self._quoted

    def _heading_for_a_repeat(self, position: Position, allowed: Flags) -> list[int]:
        suspects = np.zeros_like(allowed)
        for front in position.fronts():
            if not front.top.hazard:  # Only a comma gets from here to the next key or item of the container at risk.
                suspects |= self._commas
            elif (shadows := front.top.shadows()) is None:
                suspects[:] = True
            else:
                suspects[self._quoted] = True
                for shadow in shadows:
                    if front.top.terms() is None:
                        suspects[:] = True
                    suspects |= self._backslashes
                    suspects[list(self._vocabulary.prefixes_of(spell(shadow)))] = True
        tokens: list[int] = np.flatnonzero(suspects & allowed).tolist()
        return tokens

    @lazy
    def _by_text(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """Tokens by the text with which they end a string, and by each string that they hold whole."""
        closers, enclosers = defaultdict(list), defaultdict(list)
        for token in self._quoted:
            text = self._vocabulary.texts[token]
            if (piece := read_string(text, True)) and piece.rest is not None:
                closers[piece.text].append(token)
            for quote in re.finditer(b'"', text):
                if (piece := read_string(text[quote.end() :], True)) and piece.rest is not None:
                    enclosers[piece.text].append(token)
        return dict(closers), dict(enclosers)

    @lazy
    def _value_and_more(self) -> list[int]:
        texts = self._vocabulary.texts
        return [token for token in np.flatnonzero(self._commas).tolist() if re.search(_VALUE_AND_MORE, texts[token])]

    @lazy
    def _commas(self) -> Flags:
        return np.array([b"," in text for text in self._vocabulary.texts])

    @lazy
    def _backslashes(self) -> Flags:
        return np.array([b"\\" in text for text in self._vocabulary.texts])
