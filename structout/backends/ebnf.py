"""Expressions in xgrammar's EBNF.

The engine works out a mask once for each place in a rule, but must try again at every step each token that runs past
the rule's end. A repeated character makes that most of the vocabulary, and a step a thousand times slower. So every
term is printed as its automaton, in rules that call the next state last. That also gives the engine intersections,
complements and lengths, and lets us bound its work, which cannot be interrupted, by what we print.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import islice

from structout.backends.printer import ANY_NUMBER, Printer
from structout.backends.regexes import quantifier
from structout.backends.spelling import QUOTE, binding_lengths, escapes, unescaped
from structout.core.positions.encoding import is_verbatim
from structout.errors import GrammarError
from structout.meter import TooLarge, at_most, spend
from structout.pattern.automaton import edges, per_term, reachable
from structout.pattern.charset import CharSet
from structout.pattern.terms import (
    ANY_CHAR,
    ANYTHING,
    EMPTY,
    NOTHING,
    Chars,
    Concat,
    Either,
    Repeat,
    Term,
    Words,
    both,
    chars,
    literal,
    repeat,
)
from structout.schema.form import String
from structout.syntax.expr import Expr

_MAX_STATES = 4096
_MAX_TERM_TEXT = 400_000
_MAX_TEXT = 2_000_000


class EbnfPrinter(Printer):
    engine = "xgrammar"
    max_count = 10_000
    max_whitespace = 1024
    max_branches = 400  # Each branch that is open at a step costs a pass over the vocabulary, the first time.

    def __init__(self) -> None:
        super().__init__()
        self._starts: dict[object, str] = {}
        self._states: list[tuple[str, str]] = []
        self._room = _MAX_TEXT // 2

    def print(self, root: Expr) -> str:
        start, rules = self.rules(self.widened(root))
        text = "\n".join(map(" ::= ".join, [("root", start), *rules, *self._states]))
        if len(text) > _MAX_TEXT:
            raise GrammarError("the grammar is too large for xgrammar")
        return text

    def word(self, term: Term) -> str:
        return self.define(_inline(term))

    def term(self, term: Term) -> str:
        if term not in self._starts:
            self._starts[term] = self._automaton(term, lambda members: [_inline(chars(members))], EMPTY)
        return self._starts[term]

    def string(self, shape: String, is_lax: bool) -> str:
        def spellings(members: CharSet) -> list[str]:
            plain, escaped = unescaped(members), escapes(members, is_lax)
            ways = [] if plain is NOTHING else [_inline(plain)]
            return ways if escaped is NOTHING else [*ways, f'"\\\\" {self.word(escaped)}']

        if (shape, is_lax) not in self._starts:
            term = both(shape.term, repeat(ANY_CHAR, *binding_lengths(shape)))
            self._starts[shape, is_lax] = self._automaton(term, spellings, QUOTE)
        return f"{_inline(QUOTE)} {self._starts[shape, is_lax]}"

    def special(self, token: int) -> str:
        return f"Token({token})"

    def _automaton(self, term: Term, spellings: Callable[[CharSet], list[str]], end: Term) -> str:
        """Add a rule for each state, and name the first. `end` follows each string of the term."""
        if self._room < 0 and term not in (ANYTHING, ANY_NUMBER):  # These stand in for the terms that have no room.
            raise TooLarge
        self._room -= _MAX_TERM_TEXT // 4  # A failure takes time too, so this is given back only after a success.
        names = {state: f"s{number}" for number, state in enumerate(_live_states(term), len(self._states))}
        rules, size = [], 0
        for state, name in names.items():
            moves = [(members, names[target]) for members, target in edges(state) if target in names]
            options = [f"{way} {target}" for members, target in moves for way in spellings(members)]
            rules.append((name, "|".join([_inline(end)] * state.nullable + options)))
            size += len(rules[-1][1])
            if size > _MAX_TERM_TEXT or len(moves) > self.max_branches:
                raise TooLarge
        self._states += rules
        self._room += _MAX_TERM_TEXT // 4 - size
        return names[term]


def _live_states(term: Term) -> list[Term]:
    """The derivatives of the term that have a string."""
    with at_most(100 * _MAX_STATES):
        states = list(islice(reachable(term), _MAX_STATES + 1))
    if len(states) > _MAX_STATES:
        raise TooLarge
    sources = defaultdict(set)
    for state in states:
        for _, target in edges(state):
            sources[target].add(state)
    pending = [state for state in states if state.nullable]
    live = set(pending)
    for state in pending:
        pending += sources[state] - live
        live |= sources[state]
    return [state for state in states if state in live]


@per_term
def _inline(term: Term) -> str:
    match term:
        case Chars(members):  # Never a negated class: the engine lets surrogates through those.
            return f"[{''.join(f'{_escape(low)}-{_escape(high)}' for low, high in members.ranges())}]"
        case Words((text,)):
            spend(len(text) // 4)
            return '"' + "".join([char if is_verbatim(char) else _escape(ord(char)) for char in text]) + '"'
        case Words(texts):
            return f"({'|'.join(_inline(literal(text)) for text in texts)})"
        case Concat(parts):
            return " ".join(map(_inline, parts))
        case Either(options):
            return f"({'|'.join(map(_inline, options))})"
        case Repeat(Chars() as body, low, high):
            return _inline(body) + quantifier(low, high)
    raise TypeError(term)


def _escape(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
