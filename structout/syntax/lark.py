"""Lark's notation, read as a plain context-free grammar: there is no lexer, so priorities change nothing."""

import json
import re
from collections.abc import Callable
from typing import Any, ClassVar

from structout.errors import GrammarError
from structout.meter import current_meter
from structout.pattern.automaton import is_live
from structout.pattern.charset import CharSet
from structout.pattern.classes import in_any_case
from structout.pattern.parse import FLAGS, parse_whole
from structout.pattern.terms import NOTHING, Term, chars, concat, literal
from structout.syntax.expr import Alternatives, Expr, Rule, Sequence, loop
from structout.syntax.notation import COUNT, HEX_ESCAPE, Reader
from structout.syntax.rules import any_of, simplify

_NAME = r"_*[a-zA-Z]\w*(?:-\w+){0,32}"
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*+"'
_PRIORITY = r"(?:[ \t]*\.[ \t]*[+-]?[0-9]+)?"
_ESCAPE = re.compile(rf"\\({HEX_ESCAPE}|.)", re.DOTALL)
_ESCAPED = {"f": "\f", "n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_IMPORT = re.compile(
    rf"[ \t]+common(?:\.(?P<name>\w+)(?:[ \t]*->[ \t]*(?P<alias>{_NAME}))?|[ \t]*\((?P<names>[\w\s,]+)\))"
)
_NO_OPTIONS = re.compile(r"\s*\{\s*\}")

_DECIMAL, _EXPONENT = r"(\d+\.\d*|\.\d+)", r"([eE][+-]?\d+)"
_FLOAT, _NUMBER = rf"({_DECIMAL}{_EXPONENT}?|\d+{_EXPONENT})", rf"({_DECIMAL}|\d+){_EXPONENT}?"
_COMMON = {
    "DIGIT": r"\d",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": r"\d+",
    "SIGNED_INT": r"[+-]?\d+",
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": _NUMBER,
    "SIGNED_NUMBER": f"[+-]?{_NUMBER}",
    "ESCAPED_STRING": r'"([^"\\\n]|\\[^\n])*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": r"[a-zA-Z_]\w*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(\r?\n)+",
    "SH_COMMENT": r"#[^\n]*",
    "CPP_COMMENT": r"//[^\n]*",
    "C_COMMENT": r"/\*([^*]|\*+[^*/])*\*+/",
    "SQL_COMMENT": r"--[^\n]*",
}


def read_lark(text: str, read_json: Callable[[Any], Expr] | None = None) -> Expr:
    """The language of the rule `start`. `read_json` compiles the schema of a `%json {...}`."""
    with current_meter():
        reader = _Lark(text, read_json)
        start = reader.root("start")
        return simplify(Rule("start", Sequence((reader.gap, start))) if reader.ignored else start)


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[0].isupper()


class _Lark(Reader):
    IGNORED = re.compile(r"(?:[\s\ufeff]+|(?:#|//)[^\n]*|\\[ \t\r]*\n)++")
    TOKEN = re.compile(
        rf"""(?P<range> {_STRING}[ \t]*\.\.[ \t]*{_STRING} ) | (?P<string> {_STRING}i? )
        | (?P<regex> /[^/\\]*(?:\\.[^/\\]*)*+/[imslux]* )
        | (?P<bar> \| ) | (?P<open> \( ) | (?P<optional> \[ ) | (?P<close> [)\]] ) | (?P<alias> ->[ \t]*{_NAME} )
        | (?P<head> [?!]{{0,2}}{_NAME}{_PRIORITY}[ \t]*:(?!:) )
        | (?P<attribute> [?!]{{0,2}}{_NAME}\[[^\n]{{0,200}}?\]{_PRIORITY}[ \t]*: )
        | (?P<template> [?!]{{0,2}}{_NAME}[ \t]*\{{[ \t]*[a-zA-Z_"/] )
        | (?P<gbnf> {_NAME}\s*::= ) | (?P<parameter> {_NAME}:: )
        | (?P<name> {_NAME} )
        | (?P<count> {COUNT} | ~[ \t]*[0-9]+(?:[ \t]*\.\.[ \t]*[0-9]+)? )
        | (?P<json> %json\b\s* ) | (?P<directive> %\w+ )
        | (?P<special> <[^\s>]+> ) | (?P<logic> [&~] )""",
        re.VERBOSE | re.DOTALL | re.ASCII,
    )
    UNSUPPORTED: ClassVar = {
        "attribute": "rule attributes",
        "template": "templates",
        "gbnf": "GBNF rules in a Lark grammar",
        "parameter": "rules with parameters",
        "special": "token references",
        "logic": "intersections and complements",
    }

    def __init__(self, text: str, read_json: Callable[[Any], Expr] | None) -> None:
        super().__init__(text)
        self.read_json = read_json
        self.in_terminal = False
        self.imported: dict[str, str] = {}
        self.ignored: list[Expr] = []
        self.gap = Rule("ignored")
        """What may follow each terminal of a rule. An `%ignore` at the end of the text still counts."""

    def root(self, name: str) -> Rule:
        start = super().root(name)
        self.gap.body = loop(any_of(self.ignored))
        return start

    def statement(self) -> None:
        if self.kind == "head":
            rule = self.define(self.head_name())
            rule.body = self.body(rule)
        elif self.kind != "directive":
            raise self.unexpected("a rule such as 'name: ...'")
        elif self.token == "%import":
            self.import_common()
        elif self.token == "%ignore":
            self.in_terminal = True
            self.advance()
            self.ignored.append(self.alternatives(0))
        elif self.token in ("%override", "%extend"):
            extend = self.advance() == "%extend"
            if self.kind != "head" or self.head_name() not in self.defined:
                raise self.unexpected("a rule that is defined above")
            rule = self.rules[self.head_name()]
            rule.body = any_of((rule.body, self.body(rule))) if extend else self.body(rule)
        elif self.token == "%llguidance" and (options := _NO_OPTIONS.match(self.text, self.end)):
            self.end = options.end()
            self.advance()
        else:
            raise self.error(f"{self.token[:40]} is not supported")

    def head_name(self) -> str:
        return re.split(r"[\s.:]", self.token.lstrip("?!"))[0]

    def body(self, rule: Rule) -> Expr:
        self.in_terminal = _is_terminal(rule.name)
        self.advance()
        return self.alternatives(0)

    def import_common(self) -> None:
        if not (found := _IMPORT.match(self.text, self.end)):
            raise self.error("only the terminals of 'common' can be imported, as in '%import common.WS'")
        for name in (found["name"] or found["names"]).replace(",", " ").split():
            self.meter.spend(1)
            if name not in _COMMON:
                raise self.error(f"'common' has no terminal {name[:40]!r}")
            if self.imported.get(alias := found["alias"] or name) != name:
                self.imported[alias] = name
                self.define(alias).body = parse_whole(_COMMON[name])
        self.end = found.end()
        self.advance()

    def alternatives(self, depth: int) -> Expr:
        """Terminals that are options of each other share one gap, so that a list of words stays one."""
        terminals, others = [], []
        body = super().alternatives(depth)
        for option in body.options if isinstance(body, Alternatives) else (body,):
            match option:
                case Sequence((terminal, gap)) if gap is self.gap:
                    terminals.append(terminal)
                case _:
                    others.append(option)
        return any_of((Sequence((any_of(terminals), self.gap)), *others)) if terminals[1:] else body

    def sequence(self, depth: int) -> Expr:
        parts = super().sequence(depth)
        if self.kind == "alias":  # It only names a node of Lark's parse tree.
            self.advance()
        return parts

    def atom(self, depth: int) -> Expr:
        if depth == 0 and "\n" in self.skipped and not self.skipped.lstrip().startswith("\\"):
            raise self.unexpected("a new rule or '|' at the start of the line")
        match self.kind:
            case "open":
                return self.group(depth, ")")
            case "optional":
                return loop(self.group(depth, "]"), 0, 1)
            case "name" if not _is_terminal(self.token):
                if self.in_terminal:
                    raise self.error(f"a terminal cannot use the rule {self.token[:80]!r}")
                return self.reference()
            case "name":
                terminal: Expr = self.reference()
            case _:
                terminal = self.value()
                self.advance()
        return terminal if self.in_terminal else Sequence((terminal, self.gap))

    def value(self) -> Expr:
        match self.kind:
            case "string" if self.token.endswith("i"):
                text = self.unquoted(self.token[:-1])
                self.meter.spend(5 * len(text))
                return concat(*(chars(in_any_case(CharSet.of(char), False)) for char in text))
            case "string":
                return literal(self.unquoted(self.token))
            case "range":
                low, high = map(self.unquoted, re.findall(_STRING, self.token, re.DOTALL))
                if len(low) != 1 or len(high) != 1 or high < low:
                    raise self.error("a range goes from one character to a later one")
                return chars(CharSet.of_ranges([(ord(low), ord(high))]))
            case "regex":
                return self.regex()
            case "json":
                return self.json()
        raise self.unexpected("text, a regex, a name or a group")

    def unquoted(self, string: str) -> str:
        return self.scalars(_ESCAPE.sub(self.escaped_text, string[1:-1]))

    def escaped_text(self, found: re.Match[str]) -> str:
        self.meter.spend(1)
        if found[1] in "xuU":
            raise self.error(f"the escape {found[0]} lacks some of its hex digits")
        return self.code_point(found[1]) if len(found[1]) > 1 else _ESCAPED.get(found[1], found[0])

    def regex(self) -> Term:
        pattern, _, letters = self.token[1:].rpartition("/")
        if "l" in letters:
            raise self.error("the regex flag 'l' is not supported")
        try:
            term = parse_whole(pattern, sum(FLAGS[letter] for letter in set(letters)))
        except GrammarError as error:
            raise self.error(error.reason) from None
        return term if is_live(term) else NOTHING

    def json(self) -> Expr:
        if self.read_json is None:
            raise self.error("%json is not supported here")
        try:
            schema, self.end = json.JSONDecoder().raw_decode(self.text, self.end)
            return self.read_json(schema)
        except json.JSONDecodeError as error:
            raise self.error(f"the schema of %json is not JSON: {error.msg}", error.pos) from None
        except ValueError:
            raise self.error("the schema of %json has a number with too many digits") from None
        except GrammarError as error:
            raise self.error(f"in %json, {error.reason}", pointer=error.pointer) from None
