"""What a terminal matches: to Lark, which makes it one regex of Python's, and to llguidance, which makes it a set."""

import re
from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple, TypeVar

from structout.errors import GrammarError
from structout.memos import memoized
from structout.meter import spend
from structout.pattern.assertions import resolve
from structout.pattern.backtracking import first_matches
from structout.pattern.charset import CharSet
from structout.pattern.classes import in_any_case
from structout.pattern.dialects import PythonParser, RustParser, without_assertions
from structout.pattern.lexing import Reading
from structout.pattern.parse import FLAGS, check_size
from structout.pattern.search import flattened
from structout.pattern.terms import ANYTHING, EMPTY, Term, both, chars, concat, either, literal, negate, repeat
from structout.pattern.tree import Tree
from structout.syntax.lark.tree import Count, Definition, Extension, Group, Literal, Name, Node, Range, is_terminal
from structout.syntax.notation import HEX_ESCAPE, Source

_T = TypeVar("_T")
_ESCAPE = re.compile(rf'\\({HEX_ESCAPE}|\\"|.)', re.DOTALL)
_STRING_ESCAPE = re.compile(rf"\\({HEX_ESCAPE}|.)", re.DOTALL)
# Lark undoes these before `re` sees a regex. It also drops one of two backslashes before a quote.
_IN_REGEX = {"f": "\f", "n": "\n", "r": "\r", "t": "\t", '"': '"', '\\"': '\\"'}
_IN_STRING = _IN_REGEX | {"\\": "\\"}
_IN_JSON = _IN_STRING | {"/": "/", "b": "\b"}
_QUANTIFIERS = {(0, 1): "?", (0, None): "*", (1, None): "+"}


class NotOfLark(Exception):
    """A terminal uses one of llguidance's extensions, or can be empty."""


class NotOfLlguidance(Exception):
    """A terminal has a lookaround or a lazy count."""


class _Regex(NamedTuple):
    """A regex with the very text that Lark makes, since its length helps to order the options of a terminal."""

    value: str
    flags: str = ""
    is_string: bool = False

    def text(self) -> str:
        escaped = re.escape(self.value) if self.is_string else self.value
        return reduce(lambda text, flag: f"(?{flag}:{text})", dict.fromkeys(self.flags), escaped)


class Matches(NamedTuple):
    widest: Term
    """All that a terminal could match, wherever it stands."""
    readings: tuple[Reading, ...]


class Terminals:
    """Reads the terminals of one grammar. `find` gives the definition of a name."""

    def __init__(self, source: Source, find: Callable[[Name], Definition], is_llguidance: bool) -> None:
        self._source = source
        self._find = find
        self._escapes = _IN_JSON if is_llguidance else _IN_STRING
        self._open: set[Definition] = set()
        self._regexes: dict[Definition, _Regex] = {}
        self._sets: dict[Definition, Term] = {}
        # As memos of the grammar, trees would outlive its compile and slow down each garbage collection.
        self._tree, self._matches = cache(_parse), cache(_matches)

    def in_lark(self, node: Node) -> Matches:
        regex = self._regex(node)
        if regex.is_string and regex.value and not regex.flags:
            return Matches(term := literal(regex.value), (Reading(term),))
        offset = _offset_of(node)
        return self._placed(offset, self._matches, self._placed(offset, self._tree, regex.text(), 0))

    def _regex(self, node: Node) -> _Regex:
        regex = self._compose(node)
        spend(2 + len(regex.value) // 8)
        return regex

    def _compose(self, node: Node) -> _Regex:
        match node:
            case Name():
                return self._named(node, self._regexes, self._regex)
            case Literal(False, _, flags):
                return _Regex(self._string(node), flags, True)
            case Literal(_, text, flags, offset):
                self._check(node)
                regex = _Regex(self._unescaped(text, _ESCAPE, _IN_REGEX, offset), flags)
                self._placed(offset, self._tree, regex.value, sum(FLAGS[flag] for flag in set(flags)))
                return regex
            case Range():
                return _Regex("[{}-{}]".format(*map(re.escape, self._ends(node))))
            case Count(body, low, high):
                inner, bounds = self._regex(body), str(low) if low == high else f"{low},{'' if high is None else high}"
                return _Regex(f"(?:{inner.text()}){_QUANTIFIERS.get((low, high), f'{{{bounds}}}')}", inner.flags)
            case Group(" ", parts):
                return _Regex("".join([self._regex(part).text() for part in parts]))
            case Group("|", parts):
                options = sorted([self._regex(part) for part in parts], key=self._longest_first)
                return _Regex(f"(?:{'|'.join(map(_Regex.text, options))})")
        raise NotOfLark

    def _longest_first(self, regex: _Regex) -> tuple[float, int, int]:
        if regex.is_string:
            return (-len(regex.value),) * 3
        widest = without_assertions(self._tree(regex.text(), 0))
        return -widest.max_length, -widest.min_length, -len(regex.value)

    def in_llguidance(self, node: Node, is_whole: bool = True) -> Term:
        """The strings of a terminal, or of a part of one.

        For a lookaround or a lazy count, a whole terminal raises `NotOfLlguidance`, and a part gives Lark's matches.
        """
        try:
            return self._set(node)
        except NotOfLlguidance:
            if is_whole and self._is_regex(node):
                raise
        if not self._is_regex(node):
            return self._set(node, lenient=True)
        try:
            readings = self.in_lark(node).readings
        except NotOfLark:  # A lazy count that may be empty, which llguidance reads as any other.
            return without_assertions(self._tree(self._regex(node).text(), 0))
        if any(reading.behind or reading.ahead is not ANYTHING for reading in readings):
            raise self._source.error("a lookaround cannot be combined with &, ~ or an attribute", _offset_of(node))
        return either(*(reading.term for reading in readings))

    def _is_regex(self, node: Node) -> bool:
        try:
            return bool(self._regex(node))
        except NotOfLark:
            return False

    def _set(self, node: Node, lenient: bool = False) -> Term:
        spend(2)

        def part_of(part: Node) -> Term:
            return flattened(self.in_llguidance(part, False) if lenient else self._set(part))

        match node:
            case Name():
                return self._named(node, {} if lenient else self._sets, part_of)
            case Literal(False, _, ""):
                return literal(self._string(node))
            case Literal(False):
                return concat(*(chars(in_any_case(CharSet.of(char), False)) for char in self._string(node)))
            case Literal(_, text, flags, offset):
                self._check(node)
                if (term := self._placed(offset, _rust_set, text, sum(FLAGS[flag] for flag in set(flags)))) is None:
                    raise NotOfLlguidance
                return term
            case Range():
                low, high = self._ends(node)
                return chars(CharSet.of_ranges([(ord(low), ord(high))]))
            case Extension(Term() as term):
                return term
            case Extension(_, offset):
                raise self._source.error("a terminal cannot hold a token reference or %json; use a rule", offset)
            case Count(body, low, high):
                return repeat(part_of(body), low, high)
            case Group("~", (part,)):
                return negate(part_of(part))
            case Group(operator, parts):
                return {" ": concat, "|": either, "&": both}[operator](*[part_of(part) for part in parts])
        raise TypeError(node)

    def _named(self, name: Name, known: dict[Definition, _T], build: Callable[[Node], _T]) -> _T:
        if not is_terminal(name.text):
            raise self._source.error(f"a terminal cannot use the rule {name.text[:80]!r}", name.offset)
        if (definition := self._find(name)) not in known:
            if definition in self._open:
                raise self._source.error(f"the terminal {name.text[:80]!r} uses itself; only a rule can", name.offset)
            self._open.add(definition)
            try:
                known[definition] = build(definition.body)
            finally:
                self._open.discard(definition)
        return known[definition]

    def _check(self, regex: Literal) -> None:
        check_size(regex.text)
        if "l" in regex.flags:
            raise self._source.error("the regex flag 'l' is not supported", regex.offset)

    def _string(self, string: Literal) -> str:
        return self._source.scalars(
            self._unescaped(string.text, _STRING_ESCAPE, self._escapes, string.offset), string.offset
        )

    def _unescaped(self, text: str, escape: re.Pattern[str], meanings: dict[str, str], offset: int) -> str:
        def meaning(found: re.Match[str]) -> str:
            spend()
            if found[1] in "xuU" and escape is _STRING_ESCAPE:
                raise self._source.error(f"the escape {found[0]} lacks some of its hex digits", offset)
            return self._source.code_point(found[1], offset) if found[1][2:] else meanings.get(found[1], found[0])

        return escape.sub(meaning, text) if "\\" in text else text

    def _ends(self, node: Range) -> tuple[str, str]:
        low, high = self._string(node.low), self._string(node.high)
        if len(low) != 1 or len(high) != 1 or high < low:
            raise self._source.error("a range goes from one character to a later one", node.low.offset)
        return low, high

    def _placed(self, offset: int, read: Callable[..., _T], *arguments: object) -> _T:
        """Call `read`, and add the line and column of `offset` to its error."""
        try:
            return read(*arguments)
        except GrammarError as error:
            raise self._source.error(error.reason, offset) from None


def _offset_of(node: Node) -> int:
    while isinstance(node, Count | Range):
        node = node.body if isinstance(node, Count) else node.low
    return node.offset


def _parse(pattern: str, flags: int) -> Tree:
    return PythonParser(pattern, flags).parse()


def _matches(tree: Tree) -> Matches:
    if (widest := without_assertions(tree)).nullable:
        raise NotOfLark
    return Matches(widest, first_matches(tree))


@memoized
def _rust_set(pattern: str, flags: int) -> Term | None:
    tree = (parser := RustParser(pattern, flags)).parse()
    return None if parser.needs_python else resolve(tree, EMPTY)
