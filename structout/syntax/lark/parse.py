"""From the text of a Lark grammar to its definitions."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from structout.errors import GrammarError
from structout.limits import Limits
from structout.memos import SHARED
from structout.meter import Meter
from structout.pattern.substrings import substrings
from structout.syntax.expr import Expr, Json
from structout.syntax.lark.tree import (
    Count,
    Definition,
    Extension,
    Group,
    Literal,
    Module,
    Name,
    Node,
    Range,
    is_terminal,
)
from structout.syntax.notation import COUNT, Reader
from structout.tokenizer import Tokenizer

_SHIPPED = ("common", "lark", "python", "unicode")
_NAME = r"_*[a-zA-Z]\w*+(?:-\w+){0,32}"
_IMPORT = re.compile(
    rf"[ \t]+(?P<module>\w+)(?:\.(?P<name>\w+)(?![\w.])(?:[ \t]*->[ \t]*(?P<alias>{_NAME}))?"
    r"|[ \t]*\((?P<names>[\w\s,]+)\))"
)
_BREAK = re.compile(r"(?<!\\)(?<!\\\r)(?<!\\ )\n")
_NO_SPACE = re.compile(r"\S")
_ENDS_OF_SEQUENCE = {"bar", "and", "close", "alias", "colon", "directive", "end"}
_OPTIONS = ("allow_initial_skip", "ignore_once", "no_forcing")
_CHUNKS = {"substring_words": re.compile(r"\s+|\w+|[^\s\w]+"), "substring_chars": re.compile(r"(?s:.)")}

# Both dialects load escapes such as `\/` and classes such as `[a-z&&[^b]]`, but whoever writes one means llguidance's.
_JSON_ESCAPE = re.compile(r"(?:[^\\]|\\[^/bu]|\\u(?![dD][89abAB]))*+\\")
_CLASS_OPERATOR = re.compile(r"\[(?:\^?\[[^\]]{1,200}\]|(?:[^\]\\]|\\.){1,200}?)(?:&&(?:[\[\\]|\w-)|--\[|~~\[)")
_NO_JSON_ESCAPE = re.compile(r'(?:[^\\]|\\["\\/bfnrtux])*+\\')


class LarkParser(Reader):
    TOKEN = re.compile(
        rf"""(?:[\s\ufeff]+|(?:\#|//)[^\n]*|\\[ \t\r]*\n)*+
        (?: (?P<string> "[^"\\\n]*(?:\\.[^"\\\n]*)*+"i? ) | (?P<name> {_NAME} ) | (?P<bar> \| )
        | (?P<gbnf> ::= ) | (?P<parameter> :: ) | (?P<colon> : ) | (?P<open> [(\[] )
        | (?P<count> {COUNT} | ~[ \t]*[0-9]+(?:[ \t]*\.\.[ \t]*[0-9]+)? ) | (?P<close> [)\]}},] )
        | (?P<regex> /[^/\\]*(?:\\.[^/\\]*)*+/[imslux]* ) | (?P<alias> ->[ \t]*{_NAME} )
        | (?P<json> %(?:json|regex)\b ) | (?P<directive> %\w+ ) | (?P<token> <[^\s>]+> ) | (?P<and> & )
        | (?P<sign> \.\. | [{{~!=] ) | (?P<priority> \.[ \t]*[+-]?[0-9]+ ) | (?P<number> [0-9][0-9.eE+-]{{0,30}} )
        | (?P<end> \Z ) | (?P<stray> . ) )""",
        re.VERBOSE | re.DOTALL | re.ASCII,
    )
    UNSUPPORTED: ClassVar = {"gbnf": "GBNF rules in a Lark grammar", "parameter": "rules with parameters"}

    def __init__(
        self, text: str, read_json: Callable[[Any], Expr] | None, tokenizer: Tokenizer | None, name: str = ""
    ) -> None:
        super().__init__(text, tokenizer)
        self.read_json = read_json
        self.name = name
        self.module = Module()
        self.uses: list[Name] = []
        """The names that are used, other than the parameters of templates. Each must be defined."""
        self._parameters: tuple[str, ...] = ()
        self._hints_at_llguidance = self._needs_lark = False

    def parse(self) -> Module:
        self.advance()
        while self.kind != "end":
            self.statement()
        self.module.is_llguidance |= self._hints_at_llguidance and not self._needs_lark
        return self.module

    def statement(self) -> None:
        definitions, self._parameters = self.module.definitions, ()
        if self.kind != "directive":
            self.define(self.definition())
        elif self.token == "%import":
            self.import_names()
        elif self.token == "%ignore":
            self.advance()
            self.module.ignored.append(self.alternatives(0))
        elif self.token in ("%override", "%extend"):
            extends, self._needs_lark = self.advance() == "%extend", True
            new = self.definition()
            if (old := definitions.get(new.name.text)) is None:
                raise self.error("expected a rule that is defined above", new.name.offset)
            if extends:
                options = old.body.parts if isinstance(old.body, Group) and old.body.operator == "|" else [old.body]
                new.body = Group("|", [new.body, *options], new.name.offset)
            definitions[new.name.text] = new
        elif self.token == "%llguidance":
            self.set_options()
        elif self.token == "%declare":
            raise self.error("%declare is not supported: its terminals come from a custom lexer, not from the text")
        else:
            raise self.error(f"{self.token[:40]} is not supported")

    def define(self, definition: Definition, name: str | None = None) -> None:
        name = name or definition.name.text
        if self.module.definitions.setdefault(name, definition) is not definition:
            raise self.error(
                f"{name[:80]!r} is defined twice", None if definition.name.module else definition.name.offset
            )

    def definition(self) -> Definition:
        while self.token in ("?", "!"):  # These shape only Lark's parse tree.
            self.advance()
        if self.kind != "name":
            raise self.unexpected("a new rule or '|' at the start of the line")
        name = Name(self.token, self.name, self.start)
        definition = Definition(name, name)
        self.module.is_llguidance |= "-" in self.advance()
        if self.token == "{":
            self._parameters = definition.parameters = tuple(self.listed("}", self.word))
            self._needs_lark = True
        while self.kind != "colon":
            if self.token == "[":
                self.listed("]", lambda: self.attribute(definition))
            elif self.kind == "priority":  # It only chooses among parse trees.
                self.advance()
            else:
                raise self.error("expected a new rule or '|' at the start of the line", name.offset)
        self.advance()
        definition.body = self.alternatives(0)
        return definition

    def listed(self, closer: str, item: Callable[[], Any]) -> list[Any]:
        start, opener = self.start, self.advance()
        items = [item()]
        while self.token == ",":
            self.advance()
            items.append(item())
        self.close(opener, closer, start)
        return items

    def word(self) -> str:
        if self.kind != "name":
            raise self.unexpected("a name")
        return self.advance()

    def attribute(self, definition: Definition) -> None:
        self.module.is_llguidance = True
        start, key = self.start, self.word()
        has_value = self.token == "=" and bool(self.advance())
        if key == "lazy" and not has_value:
            definition.is_lazy = True
        elif key in ("suffix", "stop") and has_value:
            suffix = self.atom(1)
            if not (isinstance(suffix, Literal) and not suffix.text):  # An empty one waits for the end of the text.
                definition.is_lazy, definition.suffix = True, suffix
        elif key == "max_tokens" and has_value:
            if not self.token.isdecimal() or not int(self.token):
                raise self.unexpected("a number of tokens, 1 or more")
            definition.max_tokens = int(self.advance())
        elif key in ("capture", "stop_capture", "temperature"):  # None of these changes which texts are allowed.
            if has_value:
                self.advance()
        else:
            raise self.error(f"{key[:40]!r} is no attribute, or lacks its value", start)

    def import_names(self) -> None:
        found = _IMPORT.match(self.text, self.end)
        if not found or found["module"] not in _SHIPPED:
            known = ", ".join(_SHIPPED)
            raise self.error(f"only Lark's own grammars ({known}) can be imported from, as in '%import common.WS'")
        module = shipped(found["module"])
        self._needs_lark |= found["module"] != "common"
        for name in (found["name"] or found["names"]).replace(",", " ").split():
            self.meter.spend(1)
            if name not in module.definitions:
                raise self.error(f"{found['module']!r} has no terminal or rule {name[:40]!r}")
            if is_terminal(alias := found["alias"] or name) != is_terminal(name):
                raise self.error("the name of a terminal is in upper case, and that of a rule in lower case")
            self.define(module.definitions[name], alias)
            self.module.aliases[found["module"], name] = alias
        self.end = found.end()
        self.advance()

    def set_options(self) -> None:
        self.module.is_llguidance = True
        options = self.json("the options of %llguidance are")
        if not isinstance(options, dict):
            raise self.error("the options of %llguidance must be an object")
        for key, value in options.items():
            if not isinstance(value, bool) or (value and key not in _OPTIONS):
                raise self.error(f"the option {key[:40]!r} of %llguidance is not supported with this value")
        self.module.options.update(options)
        self.advance()

    def json(self, what: str) -> Any:
        """The value that follows the current token."""
        start = found.start() if (found := _NO_SPACE.search(self.text, self.end)) else self.end
        try:
            value, self.end = json.JSONDecoder().raw_decode(self.text, start)
        except json.JSONDecodeError as error:
            raise self.error(f"{what} not JSON: {error.msg}", error.pos) from None
        except ValueError:
            raise self.error("this JSON has a number with too many digits") from None
        return value

    def starts_a_line(self) -> bool:
        return _BREAK.search(self.text, self.last_end, self.start) is not None

    def alternatives(self, depth: int) -> Node:
        start, options = self.start, [self.intersection(depth)]
        while self.kind == "bar":
            self.advance()
            options.append(self.intersection(depth))
        return Group("|", options, start) if options[1:] else options[0]

    def intersection(self, depth: int) -> Node:
        start, parts = self.start, [self.sequence(depth)]
        while self.kind == "and":
            self.module.is_llguidance = True
            self.advance()
            parts.append(self.sequence(depth))
        if self.kind == "alias":  # It only names a node of Lark's parse tree.
            self.advance()
        return Group("&", parts, start) if parts[1:] else parts[0]

    def sequence(self, depth: int) -> Node:
        start, parts = self.start, []
        while self.kind not in _ENDS_OF_SEQUENCE and (depth or not self.starts_a_line()):
            part, stacked = self.atom(depth), 0
            while self.kind == "count" and (depth or not self.starts_a_line()):
                self.check_depth(depth + stacked)
                self.module.is_llguidance |= self.token[0] == "{"
                part, stacked = Count(part, *self.count()), stacked + 1
            parts.append(part)
        return parts[0] if len(parts) == 1 else Group(" ", parts, start)

    def atom(self, depth: int) -> Node:
        start = self.start
        match self.kind:
            case "string":
                string = self.literal()
                return Range(string, self.literal()) if self.token == ".." and self.advance() else string
            case "name":
                return self.use(depth)
            case "regex":
                return self.literal()
            case "open":
                self.check_depth(depth + 1)
                opener = self.advance()
                body = self.alternatives(depth + 1)
                self.close(opener, ")" if opener == "(" else "]", start)
                return body if opener == "(" else Count(body, 0, 1)
            case "token" | "json":
                self.module.is_llguidance = True
                expr = self.token_reference() if self.kind == "token" else self.extension()
                self.advance()
                return Extension(expr, start)
            case "sign" if self.token == "~":
                self.check_depth(depth + 1)
                self.module.is_llguidance = True
                self.advance()
                return Group("~", [self.atom(depth + 1)], start)
        raise self.unexpected("text, a regex, a name or a group")

    def use(self, depth: int) -> Name:
        name = Name(self.token, self.name, self.start)
        self.advance()
        if self.token == "{":
            self.check_depth(depth + 1)
            name.arguments = tuple(self.listed("}", lambda: self.atom(depth + 1)))
        if name.text not in self._parameters:
            self.uses.append(name)
        return name

    def literal(self) -> Literal:
        if self.kind not in ("string", "regex"):
            raise self.unexpected("text")
        text, _, flags = self.token[1:].rpartition(self.token[0])
        if self.kind == "regex":
            self._hints_at_llguidance |= _CLASS_OPERATOR.search(text) is not None
        elif "\\" in text:
            self._hints_at_llguidance |= _JSON_ESCAPE.match(text) is not None
            self._needs_lark |= _NO_JSON_ESCAPE.match(text) is not None
        literal = Literal(self.kind == "regex", text, flags, self.start)
        self.advance()
        return literal

    def extension(self) -> Expr:
        if self.token == "%regex":
            return substrings(self.chunks(self.json("the value of %regex is")))
        if self.read_json is None:
            raise self.error("%json is not supported here")
        schema = self.json("the schema of %json is")
        try:
            expr = self.read_json(schema)
        except GrammarError as error:
            raise self.error(f"in %json, {error.reason}", pointer=error.pointer) from None
        match expr, schema:
            case Json(), {"x-guidance": {"whitespace_flexible": False}}:
                return replace(expr, max_whitespace=0)
        return expr

    def chunks(self, value: Any) -> list[str]:
        match list(value.items()) if isinstance(value, dict) else None:
            case [(key, str(text))] if key in _CHUNKS:
                return _CHUNKS[key].findall(self.scalars(text))
            case [("substring_chunks", list(chunks))] if all(isinstance(chunk, str) for chunk in chunks):
                return list(map(self.scalars, chunks))
        raise self.error("%regex takes one of substring_words or substring_chars with a string, or substring_chunks")


class _Shipped(LarkParser):
    def statement(self) -> None:
        if self.token != "%declare":
            return super().statement()
        self.advance()
        self.sequence(0)  # A grammar that needs one of these names is refused where it does.
        return None


@cache
def shipped(name: str) -> Module:
    """One of the grammars that come with Lark. They are read as data: the package is not imported."""
    if (package := find_spec("lark")) is None or package.origin is None:
        raise GrammarError("%import needs the package lark; install it")
    with Meter(Limits(), memos=SHARED):
        text = (Path(package.origin).parent / "grammars" / f"{name}.lark").read_text("utf-8")
        return _Shipped(text, None, None, name).parse()
