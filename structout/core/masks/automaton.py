"""A lexeme as a deterministic automaton over the classes of its alphabet, built as far as it is run."""

from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.positions.alphabet import Alphabet
from structout.core.positions.lexemes import Lexeme
from structout.meter import spend

# Where a label may lead, other than to a state.
DEAD: Final = -1
CLOSED: Final = -2
_UNKNOWN: Final = -3


@final
@mypyc_attr(acyclic=True)
class LexemeAutomaton:
    """State 0 is `start`. A label is a class of `alphabet`, or `quote` for the one that ends a JSON string."""

    def __init__(self, start: Lexeme, alphabet: Alphabet) -> None:
        self.lexemes: list[Lexeme] = []
        self.quote: i64 = len(alphabet.examples)
        self.alphabet = alphabet
        self._states: dict[int, int] = {}
        self._table = vec[i64]()
        self._unknown_row = vec[i64]([_UNKNOWN] * (self.quote + 1))
        self._state_of(start)

    def after(self, state: i64, label: i64) -> i64:
        cell = state * (self.quote + 1) + label
        target = self._table[cell]
        if target == _UNKNOWN:
            lexeme = self.lexemes[state]
            target = DEAD
            if label == self.quote:
                target = CLOSED if lexeme.may_close() else DEAD
            elif (following := lexeme.after_char(self.alphabet.examples[label])) is not None:
                target = self._state_of(following)
            self._table[cell] = target
        return target

    def _state_of(self, lexeme: Lexeme) -> i64:
        state = self._states.get(lexeme.hash)
        if state is None or not (self.lexemes[state] is lexeme or self.lexemes[state].equals(lexeme)):
            spend(1 + self.quote // 64)
            state = self._states[lexeme.hash] = len(self.lexemes)
            self.lexemes.append(lexeme)
            self._table = extend(self._table, self._unknown_row)
        return state
