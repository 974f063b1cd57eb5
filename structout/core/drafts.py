"""Guesses at a sequence's next tokens, which a model can verify in one pass."""

from contextlib import suppress
from typing import Any, Final, final

from mypy_extensions import i64

from structout.core.habits import UNASKED, Place
from structout.core.positions.search import forced
from structout.core.prompt_index import KEY_BYTES, PromptIndex
from structout.core.sequence import TokenSequence
from structout.errors import LimitError
from structout.tokenizer.detokenizer import as_list

_TAIL_BYTES: Final = 32
_LONGEST_PAUSE: Final = 64
_AFTER_A_PHRASE: Final = b'.,;:!?"\n'
_FORCED_BYTES: Final = 48


@final
class Drafter:
    """Drafts for one sequence. A guess is a copy from the prompt, a habit of the grammar, or text that it forces."""

    def __init__(self) -> None:
        self._index: PromptIndex | None = None
        self._prompt_ends: object = None
        # The last draft that began inside a value: where it began, and its first token.
        self._guessed_at: i64 = -1
        self._guessed: i64 = -1
        self._misses: i64 = 0
        self._paused_until: i64 = 0

    def fork(self) -> "Drafter":
        """One for a fork of the sequence, which has the same prompt."""
        copy = Drafter()
        copy._index, copy._prompt_ends = self._index, self._prompt_ends
        return copy

    def draft(self, sequence: TokenSequence, limit: i64, prompt: Any) -> list[int]:
        """Up to `limit` tokens that the sequence would accept. It is left as it was."""
        index = None if prompt is None else self._index_of(prompt, sequence)
        start = len(sequence.tokens)
        self._keep_score(sequence)
        tokens: list[int] = []
        sequence.mark()
        while len(tokens) < limit:
            place = sequence.space.place_of(sequence.state)
            may_guess = not place.in_value or start >= self._paused_until
            token = _guess(sequence, place, index, len(tokens)) if may_guess else -1
            if token >= 0 and place.in_value and not tokens:
                self._guessed_at, self._guessed = start, token
            if token < 0:
                token = _forced_token(sequence, place)
            if token < 0:
                break
            tokens.append(token)
        sequence.undo(len(tokens))
        return tokens

    def _index_of(self, prompt: Any, sequence: TokenSequence) -> PromptIndex:
        """Hosts pass the prompt with each call. Its length and its ends tell it from another without reading it all."""
        ends = (len(prompt), as_list(prompt[:8]), as_list(prompt[-8:]))
        if self._index is None or ends != self._prompt_ends:
            self._index, self._prompt_ends = PromptIndex(as_list(prompt), sequence.space.vocabulary.texts), ends
        return self._index

    def _keep_score(self, sequence: TokenSequence) -> None:
        """In prose nearly every guess misses, and each costs the model time. So each miss doubles a pause."""
        count = len(sequence.tokens)
        if 0 <= self._guessed_at < count:
            self._misses = 0 if sequence.tokens[self._guessed_at] == self._guessed else min(self._misses + 1, 16)
            self._paused_until = count + min((1 << self._misses) >> 2, _LONGEST_PAUSE)
            self._guessed_at = -1
        if not sequence.space.place_of(sequence.state).in_value:
            self._misses, self._paused_until = min(self._misses, 1), 0


def _guess(sequence: TokenSequence, place: Place, index: PromptIndex | None, drafted: i64) -> i64:
    """Take the token that the prompt or a habit suggests, and return it; -1 if there is none."""
    if place.in_value:
        value = _value_so_far(sequence)
        if not value and (place.in_string or place.habit is None):
            return -1
        token, matched = index.find(value) if index is not None else (i64(-1), i64(0))
        if token >= 0 and matched >= min(len(value), KEY_BYTES) and token not in sequence.space.stops:
            # A long copy is likely to go on, and so is one outside JSON, where no habit can end it.
            is_long = matched == _TAIL_BYTES or place.habit is None
            text = sequence.space.vocabulary.texts[token]
            if text and (is_long or _continues_a_value(text, place)):
                if not is_long and place.in_string and drafted > matched:
                    return -1  # The copy would rest on more guesses than text.
                if sequence.step(token, True):
                    return token
    for habit in (place.habit, place.general):
        if habit is not None and sequence.step(habit.token, True):
            return habit.token
    return -1


def _continues_a_value(text: bytes, place: Place) -> bool:
    """A short string is likely to end where its phrase does in the prompt, and a number where its digits do."""
    return text[0] not in _AFTER_A_PHRASE if place.in_string else text[:1].isalnum()


def _value_so_far(sequence: TokenSequence) -> bytes:
    """The last bytes of the text, back to where its string or number began."""
    texts, tail, at = sequence.space.vocabulary.texts, b"", len(sequence.tokens)
    while at > max(len(sequence.tokens) - _TAIL_BYTES, 0) and len(tail) < _TAIL_BYTES:
        at -= 1
        tail = texts[sequence.tokens[at]] + tail
    _, quote, value = tail[-_TAIL_BYTES:].rpartition(b'"')
    return value.lstrip(b": [\n") if quote else value


def _forced_token(sequence: TokenSequence, place: Place) -> i64:
    """Take the first token of the text that must come next, and return it; -1 if there is none."""
    space = sequence.space
    if place.forced == UNASKED:
        place.forced = -1
        with suppress(LimitError), space.meter():
            # Requests share the place. The sequence's own position would tell them which items this one has used.
            text = forced(place.position if place.key is None else place.key, _FORCED_BYTES)
            # Models write a key's quote and its colon as one token.
            tokens = space.vocabulary.cut(text + b":" if place.key is not None and text.endswith(b'"') else text)
            place.forced = tokens[0] if tokens else -1
    return place.forced if sequence.step(place.forced, True) else -1
