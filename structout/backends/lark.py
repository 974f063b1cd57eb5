"""Expressions in llguidance's Lark.

JSON is safe from the greedy lexer by construction: each lexeme is one JSON token, and whitespace belongs to the marks,
so no lexeme can go on with a character that might begin the next.

The engine reads a regex much faster than the same thing in Lark, so terms are regexes wherever they can be.
"""

import json
import re
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from structout.backends.greed import lexemes_to_split
from structout.backends.printer import Marks, Printer, binding_lengths
from structout.backends.regexes import MAX_COUNT, check_parts, quantifier, regex, spelled_regex, spelled_text
from structout.backends.spelling import spelled
from structout.core.positions.encoding import is_verbatim
from structout.errors import GrammarError
from structout.memos import memoized, shared
from structout.meter import TooLarge, spend
from structout.pattern.automaton import per_term
from structout.pattern.charset import ALL_CHARS
from structout.pattern.terms import (
    ANY_CHAR,
    ANYTHING,
    EMPTY,
    Both,
    Chars,
    Concat,
    Either,
    Not,
    Repeat,
    Term,
    Words,
    words,
)
from structout.schema.form import String
from structout.syntax.expr import Expr, children

_QUOTE = r'"\""'
_LARK_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|/[^/]*/|r\d+|[()]')
# The engine recurses, at about 3 kB a level, and the overflow of a native stack would end the process.
_MAX_DEPTH = 600
# The engine numbers its symbols in 16 bits, and cannot be interrupted while it compiles.
_MAX_RULES = 12_000
_MAX_TEXT = 4_000_000
# To know that an intersection is not empty, the engine looks for one of its strings.
_MAX_SEARCHED_LENGTH = 1000
_serials = count()


class _Terminal(NamedTuple):
    name: str
    line: str
    uses: tuple["_Terminal", ...]


def _define(body: str, *uses: _Terminal) -> _Terminal:
    name = f"T{next(_serials)}"
    return _Terminal(name, f"{name}:{body}", uses)


def _compose(term: Term, part: Callable[[Term], _Terminal]) -> _Terminal:
    match term:
        case Concat(parts) | Either(parts) | Both(parts):
            check_parts(term)
            uses = [part(each) for each in parts]
            operator = " " if isinstance(term, Concat) else "|" if isinstance(term, Either) else "&"
            return _define(operator.join([use.name for use in uses]), *uses)
        case Repeat(body, low, high):
            return _define(part(body).name + quantifier(low, high), part(body))
        case Not(body):
            # The engine's complement is over bytes, so it has broken UTF-8 and broken escapes.
            uses = [part(ANYTHING), part(body)]
            return _define(f"{uses[0].name}&~{uses[1].name}", *uses)
    raise TooLarge  # An automaton could be written only as a regex of any size.


@per_term
def _bare(term: Term) -> _Terminal:
    if term is EMPTY:
        return _define('""')
    return _define(f"/{regex(term)}/") if term.plain else _compose(term, _bare)


@per_term
def _spelled(term: Term) -> _Terminal:
    if term is EMPTY:
        return _bare(term)
    # A class with escapes has a long regex, which is read once if it has a name.
    if isinstance(term, (Chars, Words)) or (term.plain and not _has_escapes(term)):
        return _define(f"/{spelled_regex(term)}/")
    return _compose(term, _spelled)


@per_term
def _has_escapes(term: Term) -> bool:
    match term:
        case Chars(members):
            return not isinstance(spelled(members), Chars)
        case Concat(parts) | Either(parts):
            return any(map(_has_escapes, parts))
        case Repeat(body):
            return _has_escapes(body)
    return False


@per_term
def _quoted(term: Term) -> _Terminal:
    if isinstance(term, Words):
        return _define(f'/"{spelled_regex(term)}"/')
    return _define(f"{_QUOTE} {_spelled(term).name} {_QUOTE}", _spelled(term))


_FREE_CHAR = _define(f"/{regex(spelled(ALL_CHARS, True))}/")


@memoized
def _counted(char: _Terminal, low: int, high: int | None) -> _Terminal:
    # The engine takes all plain tokens at once only if it sees a repeat of one character before the quote.
    return _define(f"{_QUOTE} {char.name}{quantifier(low, high)} {_QUOTE}" if high != 0 else '/""/', char)


@shared
def _marks(max_whitespace: int) -> tuple[_Terminal, ...]:
    gap = f"[ \\t\\r\\n]{{0,{min(max_whitespace, MAX_COUNT)}}}"
    layouts = ("_:_", "_,_", r"\{_", r"_\}", r"\[_", r"_\]")
    return tuple(_define(f"/{layout.replace('_', gap)}/") for layout in layouts)


def _depth(start: str, bodies: dict[str, str]) -> int:
    """How many rules and groups the engine is inside at once, when it compiles each rule where it first meets it."""
    stack, depth, deepest = [iter(_LARK_TOKEN.findall(start))], 0, 0
    while stack:
        spend(1)
        token = next(stack[-1], None)
        if token is None:
            stack.pop()
        elif token in bodies:
            stack.append(iter(_LARK_TOKEN.findall(bodies.pop(token))))
        else:
            depth += (token == "(") - (token == ")")
        deepest = max(deepest, depth + len(stack))
    return deepest


class LarkPrinter(Printer):
    engine = "llguidance"
    max_count = 10_000

    def __init__(self) -> None:
        super().__init__()
        self._terminals: dict[str, str] = {}
        self._splits: dict[Expr, Expr] = {}
        self._is_leaf = True

    def print(self, root: Expr) -> str:
        root = self.widened(root)
        self._splits = lexemes_to_split(root)
        self._is_leaf = not children(root)
        start, rules = self.rules(root)
        if len(rules) > _MAX_DEPTH // 8 and _depth(start, dict(rules)) > _MAX_DEPTH:
            raise GrammarError("the grammar has too long a chain of references for llguidance")
        # Forcing would narrow a mask to the tokenizer's own spelling of what must come next.
        head = f'%llguidance {{"no_forcing":true}}\nstart:{start}'
        text = "\n".join([head, *map(":".join, rules), *self._terminals.values()])
        if len(text) > _MAX_TEXT or len(rules) > _MAX_RULES:
            raise GrammarError("the grammar is too large for llguidance")
        return text

    def expression(self, expr: Expr) -> str:
        return super().expression(self._splits.get(expr, expr))

    def text(self, term: Term) -> str:
        if self._is_leaf:
            return super().text(term)
        try:
            return self.term(term)
        except TooLarge:  # a wider lexeme would swallow what follows it
            raise GrammarError("a terminal of the grammar is too large for llguidance") from None

    def literal(self, text: str) -> str:
        return json.dumps(text)

    def term(self, term: Term) -> str:
        return '""' if term is EMPTY else self._use(_bare(term))

    def special(self, token: int) -> str:
        return f"<[{token}]>"

    def marks(self, max_whitespace: int) -> Marks:
        return Marks(*map(self._use, _marks(max_whitespace)))

    def name(self, name: str) -> str:
        return f'"\\"{name}\\""' if is_verbatim(name) else f'/"{spelled_text(name)}"/'

    def string(self, shape: String) -> str:
        return self._use(self._string(shape, _FREE_CHAR))

    def key(self, keys: String, reserved: tuple[str, ...]) -> str:
        allowed = self._string(keys, _spelled(ANY_CHAR))
        if not reserved:
            return self._use(allowed)
        names = _quoted(words(reserved))
        return self._use(_define(f"{allowed.name}&~{names.name}", allowed, names))

    def _string(self, shape: String, free_char: _Terminal) -> _Terminal:
        term, (low, high) = shape.term, binding_lengths(shape)
        if term is ANYTHING:
            return _counted(free_char, low, high)
        if not low and high is None:
            return _quoted(term)
        if low > _MAX_SEARCHED_LENGTH:
            low, self.exact = 0, False
        uses = _quoted(term), _counted(_spelled(ANY_CHAR), low, high)
        return _define(f"{uses[0].name}&{uses[1].name}", *uses)

    def _use(self, terminal: _Terminal) -> str:
        if terminal.name not in self._terminals:
            self._terminals[terminal.name] = terminal.line
            for part in terminal.uses:
                self._use(part)
        return terminal.name
