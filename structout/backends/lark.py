"""Expressions in llguidance's Lark.

JSON is safe from the greedy lexer by construction: each lexeme is one JSON token, and whitespace belongs to the marks,
so no lexeme can go on with a character that might begin the next.
"""

import re
from dataclasses import replace

from structout.backends.greed import lexemes_to_split
from structout.backends.printer import Printer
from structout.backends.regexes import MAX_COUNT, check_parts, quantifier, regex
from structout.backends.spelling import in_quotes
from structout.errors import GrammarError
from structout.meter import TooLarge, spend
from structout.pattern.terms import ANYTHING, EMPTY, Both, Concat, Either, Not, Repeat, Term, parts_of
from structout.schema.form import String
from structout.syntax.expr import Expr, children

# The engine recurses, at about 3 kB a level, and the overflow of a native stack would end the process.
_MAX_DEPTH = 600
# The engine numbers its symbols in 16 bits, and cannot be interrupted while it compiles.
_MAX_RULES = 12_000
_MAX_TEXT = 4_000_000
# To know that an intersection is not empty, the engine looks for one of its strings.
_MAX_SEARCHED_LENGTH = 1000
# The engine reads a regex much faster than the same thing in Lark, but only Lark can name a part that is used again.
_LONGEST_REGEX = 4000
_OPERATORS = {Concat: " ", Either: "|", Both: "&"}


class LarkPrinter(Printer):
    engine = "llguidance"
    max_count = 10_000
    max_whitespace = MAX_COUNT

    def __init__(self) -> None:
        super().__init__()
        self._terminals: dict[Term, tuple[str, str]] = {}
        self._splits: dict[Expr, Expr] = {}
        self._is_one_term = True

    def print(self, root: Expr) -> str:
        root = self.widened(root)
        self._splits = lexemes_to_split(root)
        self._is_one_term = not children(root)
        start, rules = self.rules(root)
        if _depth(start, dict(rules)) > _MAX_DEPTH:
            raise GrammarError("the grammar has too long a chain of references for llguidance")
        # Forcing would narrow a mask to the tokenizer's own spelling of what must come next.
        head = f'%llguidance {{"no_forcing":true}}\nstart:{start}'
        text = "\n".join([head, *map(":".join, [*rules, *self._terminals.values()])])
        if len(text) > _MAX_TEXT or len(rules) > _MAX_RULES:
            raise GrammarError("the grammar is too large for llguidance")
        return text

    def expression(self, expr: Expr) -> str:
        return super().expression(self._splits.get(expr, expr))

    def text(self, term: Term) -> str:
        if self._is_one_term:
            return super().text(term)
        try:
            return self.term(term)
        except TooLarge:  # A wider lexeme would swallow what follows it.
            raise GrammarError("a terminal of the grammar is too large for llguidance") from None

    def term(self, term: Term) -> str:
        if term is EMPTY:
            return '""'
        if term not in self._terminals:
            body = self._terminal(term)
            self._terminals[term] = f"T{len(self._terminals)}", body
        return self._terminals[term][0]

    def _terminal(self, term: Term) -> str:
        if term.plain and (len(regex(term)) <= _LONGEST_REGEX or not parts_of(term)):
            return f"/{regex(term)}/"
        match term:
            case Concat(parts) | Either(parts) | Both(parts):
                check_parts(term)
                return _OPERATORS[type(term)].join(map(self.term, parts))
            case Repeat(body, low, high):
                return self.term(body) + quantifier(low, high)
            case Not(body):  # The engine's complement is over bytes, so it has broken UTF-8.
                return f"{self.term(ANYTHING)}&~{self.term(body)}"
        raise TooLarge  # An automaton could be written only as a regex of any size.

    def string(self, shape: String, is_lax: bool) -> str:
        if shape.term is not ANYTHING and shape.min_length > max(_MAX_SEARCHED_LENGTH, shape.term.min_length):
            shape, self.exact = replace(shape, min_length=0), False
        return self.term(in_quotes(shape, is_lax))

    def special(self, token: int) -> str:
        return f"<[{token}]>"


def _depth(start: str, bodies: dict[str, str]) -> int:
    """How many rules and groups the engine is inside at once, when it compiles each rule where it first meets it."""
    rules_and_brackets = re.compile(r"r\d+|[()]").findall
    stack, groups, deepest = [iter(rules_and_brackets(start))], 0, 0
    while stack:
        spend(1)
        token = next(stack[-1], None)
        if token is None:
            stack.pop()
        elif token in bodies:
            stack.append(iter(rules_and_brackets(bodies.pop(token))))
        else:
            groups += (token == "(") - (token == ")")
        deepest = max(deepest, groups + len(stack))
    return deepest
