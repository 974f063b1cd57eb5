"""What GBNF and Lark have in common: named rules of alternatives, sequences, groups and counts."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

from structout.errors import GrammarError, LimitError
from structout.meter import current_meter
from structout.syntax.expr import Expr, Rule, loop
from structout.syntax.rules import any_of, in_order

COUNT = r"[*+?]|\{\s*(?:[0-9]+\s*(?:,\s*(?:[0-9]+\s*|-1\s*)?)?|,\s*[0-9]+\s*)\}"
HEX_ESCAPE = r"x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}"

_OPERATORS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_MAX_COUNT_DIGITS = 40
_ENDS_OF_SEQUENCE = {"bar", "close", "head", "directive", "alias", "end"}


class Reader(ABC):
    """A recursive descent over tokens, whose kinds are the names of the groups of `TOKEN`."""

    # Repeated groups in these are possessive or bounded: `re` keeps over 100 bytes for each round that it could undo.
    IGNORED: ClassVar[re.Pattern[str]]
    TOKEN: ClassVar[re.Pattern[str]]
    UNSUPPORTED: ClassVar[dict[str, str]]
    """The kinds of token that are refused, and what to call them."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.meter = current_meter()
        self.rules: dict[str, Rule] = {}
        self.defined: set[str] = set()
        self.first_use: dict[str, int] = {}
        self.kind = self.token = self.skipped = ""
        self.start = self.end = 0

    @abstractmethod
    def statement(self) -> None: ...

    @abstractmethod
    def atom(self, depth: int) -> Expr: ...

    def root(self, name: str) -> Rule:
        """Read the whole text."""
        self.advance()
        while self.kind != "end":
            self.statement()
        for used, offset in self.first_use.items():
            if used not in self.defined:
                raise self.error(f"{used[:80]!r} is used but not defined", offset)
        if name not in self.defined:
            raise GrammarError(f"the grammar has no rule named {name!r} to start from")
        return self.rules[name]

    def advance(self) -> str:
        """Move to the next token, and return the one that is left behind."""
        self.meter.spend(7)
        passed, ignored = self.token, self.IGNORED.match(self.text, self.end)
        self.skipped = ignored[0] if ignored else ""
        self.start = self.end + len(self.skipped)
        if found := self.TOKEN.match(self.text, self.start):
            self.kind, self.token, self.end = found.lastgroup or "", found[0], found.end()
        elif self.start == len(self.text):
            self.kind, self.token, self.end = "end", "", self.start
        elif (char := self.text[self.start]) in '"[/':
            raise self.error(f"this {char} is never closed")
        else:
            raise self.error(f"unexpected {char!r}" + ("; text goes in double quotes" if char == "'" else ""))
        if self.kind in self.UNSUPPORTED:
            raise self.error(f"{self.UNSUPPORTED[self.kind]} are not supported, as in {self.token[:60]!r}")
        return passed

    def define(self, name: str) -> Rule:
        if name in self.defined:
            raise self.error(f"{name[:80]!r} is defined twice")
        self.defined.add(name)
        return self.rules.setdefault(name, Rule(name))

    def reference(self) -> Rule:
        self.first_use.setdefault(self.token, self.start)
        name = self.advance()
        return self.rules.setdefault(name, Rule(name))

    def alternatives(self, depth: int) -> Expr:
        options = [self.sequence(depth)]
        while self.kind == "bar":
            self.advance()
            options.append(self.sequence(depth))
        return any_of(options)

    def sequence(self, depth: int) -> Expr:
        parts = []
        while self.kind not in _ENDS_OF_SEQUENCE:
            part, stacked = self.atom(depth), 0
            while self.kind == "count":
                self.check_depth(depth + stacked)
                part, stacked = loop(part, *self.count()), stacked + 1
            parts.append(part)
        return parts[0] if len(parts) == 1 else in_order(parts)

    def count(self) -> tuple[int, int | None]:
        if self.token in _OPERATORS:
            return _OPERATORS[self.advance()]
        if len(self.token) > 2 * _MAX_COUNT_DIGITS:
            raise self.error("this count is too large")
        bounds = [bound.strip() for bound in re.split(r",|\.\.", self.token.strip("~{}"))]
        low, high = int(bounds[0] or 0), None if bounds[-1] in ("", "-1") else int(bounds[-1])
        if high is not None and high < low:
            raise self.error("the bounds of this count are out of order")
        self.advance()
        return low, high

    def group(self, depth: int, closer: str) -> Expr:
        self.check_depth(depth + 1)
        start, opener = self.start, self.advance()
        body = self.alternatives(depth + 1)
        if self.token != closer:
            raise self.error(f"this {opener} is never closed", start)
        self.advance()
        return body

    def check_depth(self, depth: int) -> None:
        if depth > (limit := self.meter.limits.depth):
            raise LimitError(f"{self.place(self.start)}: the grammar is nested more than {limit} deep", "depth")

    def code_point(self, escape: str) -> str:
        """The character of a `HEX_ESCAPE`."""
        if (number := int(escape[1:], 16)) > 0x10FFFF:
            raise self.error(f"\\{escape} is past the end of Unicode")
        return chr(number)

    def scalars(self, text: str) -> str:
        """`text`, with each pair of surrogates as one character."""
        try:
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self.error("this text has a lone surrogate, which no output can hold") from None

    def unexpected(self, expected: str) -> GrammarError:
        return self.error(f"expected {expected}, not {repr(self.token[:40]) if self.token else 'the end'}")

    def error(self, cause: str, offset: int | None = None, pointer: str | None = None) -> GrammarError:
        return GrammarError(f"{self.place(self.start if offset is None else offset)}: {cause}", pointer)

    def place(self, offset: int) -> str:
        line, line_break = self.text.count("\n", 0, offset), self.text.rfind("\n", 0, offset)
        return f"line {line + 1}, column {offset - line_break}"
