"""Expressions in xgrammar's EBNF.

The engine works out a mask once for each place in a rule, but must try again at every step each token that runs past
the rule's end. A repeated character makes that most of the vocabulary, and a step a thousand times slower. So every
term is printed as its automaton, in rules that call the next state last. That also bounds the engine's work by the
number of states, and gives it intersections, complements and lengths.
"""

from collections import defaultdict
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from structout.backends.printer import ANY_NUMBER, Marks, Printer, binding_lengths
from structout.backends.regexes import TooLarge
from structout.backends.spelling import escapes, is_verbatim, raw, spelled
from structout.limits import spend
from structout.pattern.automaton import edges
from structout.pattern.charset import CharSet
from structout.pattern.terms import ANYTHING, NOTHING, Chars, Concat, Either, Term, Words, both, literal, negate, words
from structout.schema.form import String
from structout.syntax.expr import Expr

_MAX_STATES = 4096
_MAX_STATES_IN_ALL = 30_000
_MAX_WORDS_SIZE = 200_000
_MAX_WHITESPACE = 1024
_QUOTE = r'"\""'
_serials = count()

_State = tuple[Term, int]


class _Automaton(NamedTuple):
    start: str
    rules: dict[str, str]


class EbnfPrinter(Printer):
    engine = "xgrammar"
    max_count = 10_000

    def __init__(self) -> None:
        super().__init__()
        self._states: dict[str, str] = {}
        self._tried = 0

    def print(self, root: Expr) -> str:
        start, rules = self.rules(root)
        return "\n".join(map(" ::= ".join, [("root", start), *rules, *self._states.items()]))

    def literal(self, text: str) -> str:
        return _literal(text)

    def term(self, term: Term) -> str:
        return self._use(String(term), quoted=False)

    def special(self, token: int) -> str:
        return f"Token({token})"

    def marks(self, max_whitespace: int) -> Marks:
        self.exact &= max_whitespace <= _MAX_WHITESPACE
        bound = f"{{0,{max_whitespace}}}" if max_whitespace <= _MAX_WHITESPACE else "*"
        gap = self.define(f"[ \\t\\r\\n]{bound}") if max_whitespace else ""
        layouts = ('_ ":" _', '_ "," _', '"{" _', '_ "}"', '"[" _', '_ "]"')
        return Marks(*(layout.replace("_", gap) for layout in layouts))

    def name(self, name: str) -> str:
        return _literal(f'"{name}"') if is_verbatim(name) else self.string(String(literal(name)))

    def string(self, shape: String) -> str:
        return f"{_QUOTE} {self._use(shape, quoted=True, needless=shape.term is ANYTHING)}"

    def key(self, keys: String, reserved: tuple[str, ...]) -> str:
        if sum(map(len, reserved)) > 2 * _MAX_STATES:
            raise TooLarge
        allowed = String(both(keys.term, negate(words(reserved))), keys.min_length, keys.max_length)
        return f"{_QUOTE} {self._use(allowed, quoted=True)}"

    def _use(self, shape: String, quoted: bool, needless: bool = False) -> str:
        # What stands in for a term that is too large must never be too large itself.
        is_small = shape == String() or shape.term is ANY_NUMBER
        if not is_small and len(self._states) + self._tried > _MAX_STATES_IN_ALL:
            raise TooLarge
        automaton = _automaton(shape, quoted, needless)
        if automaton is None:
            self._tried += _MAX_STATES
            raise TooLarge
        if automaton.start not in self._states:
            self._states.update(automaton.rules)
        return automaton.start


@lru_cache(256)
def _automaton(shape: String, quoted: bool, needless: bool) -> _Automaton | None:
    """A quoted one includes the closing quote. None if it is too large."""
    term, (low, high) = shape.term, binding_lengths(shape)
    end = _QUOTE if quoted else '""'
    prefix = f"s{next(_serials)}-"
    if isinstance(term, Words) and not low and high is None:
        if sum(map(len, term.texts)) > _MAX_WORDS_SIZE:
            return None
        return _Automaton(prefix + "0", {prefix + "0": "|".join(f"{_word(text, quoted)} {end}" for text in term.texts)})
    moves = _explore(term, low, high)
    if moves is None:
        return None
    names = {state: f"{prefix}{index}" for index, state in enumerate(moves)}
    rules = {}
    for (rest, length), outgoing in moves.items():
        options = [end] if rest.nullable and length >= low else []
        for members, target in outgoing:
            if plain := raw(members) if quoted else members:
                options.append(f"{_class(plain)} {names[target]}")
            if quoted and (escaped := escapes(members, needless)) is not NOTHING:
                name, rules[name] = f"e{escaped.serial}", _finite(escaped)
                options.append(f'"\\\\" {name} {names[target]}')
        rules[names[rest, length]] = "|".join(options)
    return _Automaton(prefix + "0", rules)


def _explore(term: Term, low: int, high: int | None) -> dict[_State, list[tuple[CharSet, _State]]] | None:
    """The moves between the states that can reach an end, the start first. A state is a derivative and a length."""
    if max(low, high or 0) > _MAX_STATES:
        return None
    moves: dict[_State, list[tuple[CharSet, _State]]] = {}
    sources: dict[_State, list[_State]] = defaultdict(list, {(term, 0): []})
    states = [(term, 0)]
    for state in states:
        rest, length = state
        longer = min(length + 1, low) if high is None else length + 1
        moves[state] = [(members, (target, longer)) for members, target in edges(rest) if length != high]
        spend(4 * len(moves[state]))
        for _, successor in moves[state]:
            if successor not in sources:
                states.append(successor)
            sources[successor].append(state)
        if len(states) > _MAX_STATES:
            return None
    ends = [(rest, length) for rest, length in states if rest.nullable and length >= low]
    live = set(ends)
    for state in ends:
        ends += set(sources[state]) - live
        live.update(sources[state])
    return {state: [move for move in moves[state] if move[1] in live] for state in states if state in live}


def _word(text: str, quoted: bool) -> str:
    spend(1 + len(text) // 16)
    if not quoted or is_verbatim(text):
        return _literal(text)
    return " ".join(_literal(char) if is_verbatim(char) else _finite(spelled(CharSet.of(char))) for char in text)


@lru_cache(1024)
def _finite(term: Term) -> str:
    """The spellings of a character."""
    match term:
        case Chars(members):
            return _class(members)
        case Words(texts):
            return f"({'|'.join(map(_literal, texts))})"
        case Concat(parts):
            return " ".join(map(_finite, parts))
        case Either(options):
            return f"({'|'.join(map(_finite, options))})"
    raise TypeError(term)


def _literal(text: str) -> str:
    return f'"{"".join([char if is_verbatim(char) else _escape(ord(char)) for char in text])}"'


@lru_cache(1024)
def _class(members: CharSet) -> str:
    # Never a negated class: the engine lets surrogates through those.
    return f"[{''.join(f'{_escape(low)}-{_escape(high)}' for low, high in members.ranges())}]"


def _escape(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
