"""Expressions in xgrammar's EBNF.

The engine works out a mask once for each place in a rule, but must try again at every step each token that runs past
the rule's end. A repeated character makes that most of the vocabulary, and a step a thousand times slower. So every
term is printed as its automaton, in rules that call the next state last. That also gives the engine intersections,
complements and lengths, and lets us bound its work, which cannot be interrupted, by what we print.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, groupby
from os.path import commonprefix
from typing import NamedTuple

from structout.backends.printer import ANY_NUMBER, FREE_STRING, Marks, Printer, binding_lengths
from structout.backends.spelling import escapes, raw, spelled
from structout.core.positions.encoding import is_verbatim
from structout.errors import GrammarError
from structout.memos import shared
from structout.meter import TooLarge, at_most, spend
from structout.pattern.automaton import edges, per_term
from structout.pattern.charset import CharSet
from structout.pattern.terms import ANYTHING, NOTHING, Chars, Concat, Either, Term, Words, both, negate, words
from structout.schema.form import Node, Object, String
from structout.syntax.expr import Alternatives, Expr

_MAX_STATES = 4096
_MAX_TERM_TEXT = 400_000
_MAX_TEXT = 2_000_000
_MAX_WHITESPACE = 1024
_MAX_BRANCHES = 400
"""Each branch that is open at a step costs a pass over the vocabulary, the first time."""
_QUOTE = r'"\""'
_serials = count()

_State = tuple[Term, int]
"""A derivative, and the length of the text so far as long as that matters."""


class _Automaton(NamedTuple):
    start: str
    rules: dict[str, str]
    size: int


class EbnfPrinter(Printer):
    engine = "xgrammar"
    max_count = 10_000

    def __init__(self) -> None:
        super().__init__()
        self._states: dict[str, str] = {}
        self._room = _MAX_TEXT // 2

    def print(self, root: Expr) -> str:
        start, rules = self.rules(self.widened(root))
        text = "\n".join(map(" ::= ".join, [("root", start), *rules, *self._states.items()]))
        if len(text) > _MAX_TEXT:
            raise GrammarError("the grammar is too large for xgrammar")
        return text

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
        return f"{_QUOTE} {_word(name, quoted=True)} {_QUOTE}"

    def string(self, shape: String) -> str:
        return f"{_QUOTE} {self._use(shape, quoted=True, needless=shape.term is ANYTHING)}"

    def key(self, keys: String, reserved: tuple[str, ...]) -> str:
        allowed = String(both(keys.term, negate(words(reserved))), keys.min_length, keys.max_length)
        return f"{_QUOTE} {self._use(allowed, quoted=True)}"

    def compound(self, expr: Expr) -> str:
        _check_branches(len(expr.options) if isinstance(expr, Alternatives) else 1)
        return super().compound(expr)

    def value(self, node: Node, marks: Marks) -> str:
        _check_branches(len(node.shapes))
        return super().value(node, marks)

    def members(self, shape: Object, marks: Marks) -> str:
        _check_branches(sum(not (member.required and shape.key_order == "schema") for member in shape.properties))
        return super().members(shape, marks)

    def _use(self, shape: String, quoted: bool, needless: bool = False) -> str:
        # What stands in for a term that is too large always has room.
        if self._room < 0 and shape != FREE_STRING and shape.term is not ANY_NUMBER:
            raise TooLarge
        automaton = _automaton(shape.term, shape, quoted, needless)
        if automaton is None:
            self._room -= _MAX_TERM_TEXT // 4  # a failure takes time too
            raise TooLarge
        if automaton.start not in self._states:
            self._states.update(automaton.rules)
            self._room -= automaton.size
        return automaton.start


def _check_branches(branches: int) -> None:
    if branches > _MAX_BRANCHES:
        raise GrammarError(f"xgrammar would take too long over a choice of {branches:,} ways; use llguidance")


@per_term
def _automaton(term: Term, shape: String, quoted: bool, needless: bool) -> _Automaton | None:
    """A quoted one includes the closing quote. None if it is too large."""
    start = f"s{next(_serials)}"
    if isinstance(term, Words) and binding_lengths(shape) == (0, None):
        lines = _trie(start, term, quoted)
    else:
        lines = _states(start, shape, quoted, needless)
    rules: dict[str, str] = {}
    size = 0
    try:
        with at_most(100 * _MAX_STATES):
            for name, body in lines:
                size += 0 if name in rules else len(body)
                rules[name] = body
                if size > _MAX_TERM_TEXT:
                    raise TooLarge
    except TooLarge:
        return None
    return _Automaton(start, rules, size)


def _trie(start: str, term: Words, quoted: bool) -> Iterator[tuple[str, str]]:
    """The automaton of a list of words, with one rule for each fork and not for each character."""
    end = _QUOTE if quoted else '""'
    forks = [(start, list(term.texts))]
    for name, texts in forks:
        spend(len(texts))
        options = []
        for _, group in groupby(texts, lambda text: text[:1]):
            stem = commonprefix(alike := list(group))  # noqa: RUF071 - these are words, not paths
            if len(alike) > 1:
                forks.append((f"{start}-{len(forks)}", [text[len(stem) :] for text in alike]))
            options.append(f"{_word(stem, quoted)} {forks[-1][0] if len(alike) > 1 else end}")
        if len(options) > _MAX_BRANCHES:
            raise TooLarge
        yield name, "|".join(options)


def _states(start: str, shape: String, quoted: bool, needless: bool) -> Iterator[tuple[str, str]]:
    low, high = binding_lengths(shape)
    moves = _explore(shape.term, low, high)
    names = {state: f"{start}-{index}" if index else start for index, state in enumerate(moves)}
    for (rest, length), outgoing in moves.items():
        options = [_QUOTE if quoted else '""'] if rest.nullable and length >= low else []
        for members, target in outgoing:
            if plain := raw(members) if quoted else members:
                options.append(f"{_class(plain)} {names[target]}")
            if quoted and (escaped := escapes(members, needless)) is not NOTHING:
                yield f"e{escaped.serial}", _finite(escaped)
                options.append(f'"\\\\" e{escaped.serial} {names[target]}')
        yield names[rest, length], "|".join(options)


def _explore(term: Term, low: int, high: int | None) -> dict[_State, list[tuple[CharSet, _State]]]:
    """The moves between the states that can reach an end, the start first."""
    if max(low, high or 0) > _MAX_STATES:
        raise TooLarge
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
            raise TooLarge
    ends = [(rest, length) for rest, length in states if rest.nullable and length >= low]
    live = set(ends)
    for state in ends:
        ends += set(sources[state]) - live
        live.update(sources[state])
    return {state: [move for move in moves[state] if move[1] in live] for state in states if state in live}


def _word(text: str, quoted: bool) -> str:
    spend(1 + len(text) // 4)
    if not quoted or is_verbatim(text):
        return _literal(text)
    return " ".join(_literal(char) if is_verbatim(char) else _finite(spelled(CharSet.of(char))) for char in text)


@per_term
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
    return '"' + "".join([char if is_verbatim(char) else _escape(ord(char)) for char in text]) + '"'


@shared
def _class(members: CharSet) -> str:
    # Never a negated class: the engine lets surrogates through those.
    return "[" + "".join(f"{_escape(low)}-{_escape(high)}" for low, high in members.ranges()) + "]"


def _escape(code: int) -> str:
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
