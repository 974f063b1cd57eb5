"""GBNF, as llama.cpp and xgrammar write it."""

import re
from typing import ClassVar

from structout.meter import current_meter
from structout.pattern.charset import CharSet
from structout.pattern.terms import ANY_CHAR, EMPTY, Term, chars, literal
from structout.syntax.expr import Expr
from structout.syntax.notation import COUNT, HEX_ESCAPE, Reader
from structout.syntax.rules import simplify

_NAME = r"[\w-]+(?:\.[\w-]+){0,32}"
_CHAR = rf"\\(?:{HEX_ESCAPE}|.)|."
_ESCAPE = re.compile(rf"\\({HEX_ESCAPE}|.)", re.DOTALL)
_CLASS_ITEM = re.compile(rf"({_CHAR})(?:-({_CHAR}))?", re.DOTALL)
_CONTROLS = dict(zip("0abefnrtv", "\0\a\b\x1b\f\n\r\t\v", strict=True))


def read_gbnf(text: str) -> Expr:
    """The language of the rule `root`."""
    with current_meter():
        return simplify(_Gbnf(text).root("root"))


class _Gbnf(Reader):
    # A rule runs until the next one starts, so a line break is a space like any other.
    IGNORED = re.compile(r"(?:[\s\ufeff]+|#[^\r\n]*)++")
    TOKEN = re.compile(
        rf"""(?P<string> "[^"\\]*(?:\\.[^"\\]*)*+" )
        | (?P<class> \[[^\]\\]*(?:\\.[^\]\\]*)*+\] )
        | (?P<bar> \| ) | (?P<hint> \(= ) | (?P<open> \( ) | (?P<close> \) ) | (?P<dot> \. ) | (?P<count> {COUNT} )
        | (?P<head> {_NAME}\s*::= )
        | (?P<attribute> {_NAME}\[[^\]\n]{{0,200}}\]\s*::= )
        | (?P<macro> (?:TagDispatch|TokenTagDispatch|Token|ExcludeToken|Regex|Substring)\( )
        | (?P<name> {_NAME} )
        | (?P<special> !?<[^\s>]+> )""",
        re.VERBOSE | re.DOTALL,
    )
    UNSUPPORTED: ClassVar = {
        "attribute": "rule attributes",
        "macro": "xgrammar's macros",
        "special": "token references",
    }

    def statement(self) -> None:
        if self.kind != "head":
            raise self.unexpected("a rule such as 'name ::= ...'")
        rule = self.define(self.token.removesuffix("::=").rstrip())
        self.advance()
        rule.body = self.alternatives(0)

    def atom(self, depth: int) -> Expr:
        match self.kind:
            case "name":
                return self.reference()
            case "open":
                return self.group(depth, ")")
            case "hint":
                # xgrammar's `(= ...)` says what follows the rule anyway. It speeds up that engine and adds no meaning.
                self.group(depth, ")")
                return EMPTY
            case "string":
                term = literal(self.scalars(self.unescaped(self.token[1:-1])))
            case "class":
                term = self.char_class(self.token[1:-1])
            case "dot":
                term = ANY_CHAR
            case _:
                raise self.unexpected("text, a class, a name or a group")
        self.advance()
        return term

    def char_class(self, inside: str) -> Term:
        ranges = []
        for item in _CLASS_ITEM.finditer(inside.removeprefix("^")):
            self.meter.spend(2)
            low, high = self.unescaped(item[1]), self.unescaped(item[2] or item[1])
            if high < low:
                raise self.error(f"the ends of the range {item[0]!r} are out of order")
            ranges.append((ord(low), ord(high)))
        members = CharSet.of_ranges(ranges)
        return chars(~members if inside.startswith("^") else members)

    def unescaped(self, text: str) -> str:
        return _ESCAPE.sub(self.escaped_char, text)

    def escaped_char(self, found: re.Match[str]) -> str:
        self.meter.spend(1)
        escape = found[1]
        if len(escape) > 1:
            return self.code_point(escape)
        if escape.isalnum() and escape not in _CONTROLS:
            raise self.error(f"\\{escape} is not an escape of GBNF")
        return _CONTROLS.get(escape, escape)
