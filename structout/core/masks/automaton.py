"""A lexeme as a deterministic automaton over the classes of its alphabet, built as far as it is run."""

from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64, mypyc_attr

from structout.core.positions.alphabet import Alphabet
from structout.core.positions.lexemes import Lexeme, Text
from structout.meter import spend
from structout.pattern.automaton import first_sets

# Where a label may lead, other than to a state.
DEAD: Final = -1
CLOSED: Final = -2
_UNKNOWN: Final = -3
_FEW_LABELS: Final = 4
_RARE_LETTER: Final = ord("z")
"""Few keywords and markers have it, so it goes where most letters go."""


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
        target = self._table[state * (self.quote + 1) + label]
        return self._step(state, label) if target == _UNKNOWN else target

    def after_letter(self, state: i64) -> i64:
        """Where most letters lead."""
        label = self.alphabet.latin[_RARE_LETTER]
        if state < 0 or label < 0:
            return DEAD
        return self.after(state, label)

    def resting_state(self) -> i64:
        """The state to which most letters lead from the start, if they then stay there. Otherwise `DEAD`."""
        state = self.after_letter(0)
        if self.after_letter(state) != state:
            return DEAD
        return state

    def _step(self, state: i64, label: i64) -> i64:
        lexeme, row = self.lexemes[state], state * (self.quote + 1)
        target: i64 = DEAD
        if label == self.quote:
            target = CLOSED if lexeme.may_close() else DEAD
        elif (following := lexeme.after_char(self.alphabet.examples[label])) is not None:
            target = self._state_of(following)
        self._table[row + label] = target
        if isinstance(lexeme, Text) and label != self.quote and self.quote > _FEW_LABELS:
            # The alphabet is that of all states. One state tells few classes apart, and a derivative is costly.
            alike = self.alphabet.classes_like(label, first_sets(lexeme.term))
            for other in range(self.quote):
                if alike >> int(other) & 1:
                    self._table[row + other] = target
        return target

    def _state_of(self, lexeme: Lexeme) -> i64:
        state = self._states.get(lexeme.hash)
        if state is None or not (self.lexemes[state] is lexeme or self.lexemes[state].equals(lexeme)):
            spend(1 + self.quote // 64)
            state = self._states[lexeme.hash] = len(self.lexemes)
            self.lexemes.append(lexeme)
            self._table = extend(self._table, self._unknown_row)
        return state
