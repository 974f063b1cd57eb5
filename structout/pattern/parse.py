"""The regex dialect: ECMA-262 over code points. What is an error there means what it does in Python or in Annex B."""

import re
import unicodedata
from typing import NamedTuple

from structout.errors import GrammarError, LimitError
from structout.memos import shared
from structout.meter import current_meter
from structout.pattern import classes
from structout.pattern.assertions import resolve
from structout.pattern.charset import ALL_CHARS, CharSet
from structout.pattern.terms import ANY_CHAR, ANYTHING, EMPTY, NOTHING, Term, chars, literal
from structout.pattern.tree import END, START, Alternation, Chain, Neighbour, Tree, chain, fork, look, times

# Plain ints: the members of `re.RegexFlag` take a microsecond for each `&`.
_IGNORE_CASE, _DOT_ALL, _MULTILINE, _VERBOSE, _ASCII, _UNICODE = map(int, (re.I, re.S, re.M, re.X, re.A, re.U))
FLAGS = {"i": _IGNORE_CASE, "s": _DOT_ALL, "m": _MULTILINE, "x": _VERBOSE, "a": _ASCII, "u": _UNICODE}


def parse_search(pattern: str) -> Term:
    """The strings in which `pattern` matches somewhere, as JSON Schema has it."""
    with current_meter():
        check_size(pattern)
        return resolve(RegexParser(pattern, 0).parse(), padding=ANYTHING)


def parse_whole(pattern: str, flags: int = 0) -> Term:
    """The strings that `pattern` matches from end to end. `flags` are among `FLAGS`."""
    with current_meter():
        check_size(pattern)
        return resolve(RegexParser(pattern, int(flags)).parse(), padding=EMPTY)


_TEXT = re.compile(r"[^\\^$.|?*+()\[{\s#\ud800-\udfff]+(?![?*+{\s#]|\(\?#)")
_COUNT = re.compile(r"\{(?=[0-9,])([0-9]*)(?:(,)([0-9]*))?\}")
_IGNORED = re.compile(r"(?:[ \t\n\r\f\v]|#[^\n]*)+")
_GROUP = re.compile(
    r"\?(?:(?P<look><?[=!])|P?<[^\W\d][\w$]*>|<\$[\w$]*>|(?P<on>[a-z]*)(?:-(?P<off>[a-z]+))?(?P<end>[:)]))"
)
_REFUSED_GROUPS = {"?>": "an atomic group", "?P=": "a backreference", "?(": "a conditional group"}
_NUMBERED = re.compile(
    r"u(?P<lead>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<trail>[dD][c-fC-F][0-9a-fA-F]{2})"
    r"|(?P<hex>u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U[0-9a-fA-F]{8}|[ux]\{[0-9a-fA-F]+\})"
    r"|c(?P<control>[a-zA-Z])|(?P<octal>[0-3][0-7]{0,2}|[4-7][0-7]?)|N\{(?P<name>[ -z]*)\}"
)
_BACKREFERENCE = re.compile(r"(?![1-3][0-7]{2})[1-9]|[kg][<{']")
_PROPERTY = re.compile(r"\{(\^?)([^}]*)\}|([A-Z])")
_POSIX = re.compile(r"\[:(\^?)([a-z]+):\]")
# `[]` and `[^]` are whole classes, unless that would leave a stray `]` or a useless `[]` behind.
_BRACKET_IS_MEMBER = re.compile(r"\](?:\[|(?:[^\\\[\]]|\\.)*)\]", re.DOTALL)
_SIMPLE_CLASS = re.compile(r"\[\^?+(?:[^\\\[\]]|\\.){1,100}\]")

_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_CONTROLS = {"a": "\a", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_MAX_COUNT_DIGITS = 40


class Meanings(NamedTuple):
    """What the signs mean that differ between dialects."""

    sets: dict[str, CharSet]
    anchors: dict[str, Tree]
    dot: Term
    line_start: Tree
    line_end: Tree
    dollar: Tree

    @staticmethod
    def of(digit: CharSet, word: CharSet, space: CharSet, line_end: CharSet, dollar: Tree = END) -> "Meanings":
        sets = {"d": digit, "w": word, "s": space, "D": ~digit, "W": ~word, "S": ~space}
        after_word, before_word = (Neighbour(behind, word, False) for behind in (True, False))
        after_gap, before_gap = (Neighbour(behind, sets["W"], True) for behind in (True, False))
        anchors: dict[str, Tree] = {
            "A": START,
            "Z": END,
            "z": END,
            "b": Alternation((Chain((after_word, before_gap)), Chain((after_gap, before_word)))),
            "B": Alternation((Chain((after_word, before_word)), Chain((after_gap, before_gap)))),
        }
        line_start, line_stop = (Neighbour(behind, line_end, True) for behind in (True, False))
        return Meanings(sets, anchors, chars(~line_end), line_start, line_stop, dollar)


_ECMA = Meanings.of(classes.DIGIT, classes.WORD, classes.SPACE, classes.LINE_END)
_ECMA_ASCII = Meanings.of(classes.DIGIT, classes.WORD, classes.ASCII_SPACE, classes.LINE_END)


def check_size(pattern: str) -> None:
    if (size := len(pattern)) > (limit := current_meter().limits.regex_size):
        raise LimitError(f"the regex has {size:,} characters, more than {limit:,}", "regex_size", size)


class RegexParser:
    """Other dialects override the methods from `meanings` to `char_class`, and `class_item`."""

    has_posix_classes = True
    joins_surrogates = True

    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self.flags, self.at = pattern, flags, 0
        self.meter = current_meter()

    def meanings(self, has_unicode_sets: bool = False) -> Meanings:
        """Without `has_unicode_sets`, the sets and word boundaries may be wrong: some take long to find."""
        return _ECMA_ASCII if self.flags & _ASCII else _ECMA

    def fork(self, options: list[Tree]) -> Tree:
        return fork(options)

    def chain(self, parts: list[Tree]) -> Tree:
        return chain(parts)

    def times(self, body: Tree, low: int, high: int | None, is_lazy: bool, offset: int) -> Tree:
        return times(body, low, high, offset)  # Laziness changes which match is found, not whether there is one.

    def look(self, behind: bool, negative: bool, body: Tree, offset: int) -> Tree:
        return look(behind, negative, body, offset)

    def folded(self, members: CharSet) -> CharSet:
        return classes.in_any_case(members, bool(self.flags & _ASCII)) if self.flags & _IGNORE_CASE else members

    def starts_with_bracket(self) -> bool:
        """Whether a `]` at the start of a class is one of its members."""
        return bool(_BRACKET_IS_MEMBER.match(self.pattern, self.at))

    def char_class(self) -> CharSet:
        start, negated = self.at - 1, self.take("^")
        members = self.class_members(start, ("]",))
        self.at += 1
        return ~members if negated else members

    def class_members(self, start: int, ends: tuple[str, ...]) -> CharSet:
        """Those up to one of `ends`."""
        first = self.at if self.starts_with_bracket() else None
        ranges: list[tuple[int, int]] = []
        named: set[CharSet] = set()
        while self.at == first or not self.pattern.startswith(ends, self.at):
            item_start, items = self.at, [self.class_item(start)]
            if not self.pattern.startswith(("-]", *ends), self.at) and self.take("-"):
                items += ("-", self.class_item(start))
            match items:
                case [str(low), _, str(high)]:
                    if high < low:
                        raise _malformed("a range whose ends are out of order", item_start)
                    ranges.append((ord(low), ord(high)))
                case _:  # Beside a set, as in `[\w-.]`, a dash is itself.
                    ranges += ((ord(item), ord(item)) for item in items if isinstance(item, str))
                    named.update(item for item in items if isinstance(item, CharSet))
        return CharSet.union((self.folded(CharSet.of_ranges(ranges)), *named))

    def parse(self) -> Tree:
        self.meter.spend(len(self.pattern))
        tree = self.alternation(0)
        if self.at < len(self.pattern):
            raise _malformed("a ) with no (", self.at)
        return tree

    def alternation(self, depth: int) -> Tree:
        if depth > self.meter.limits.depth:
            raise LimitError(f"the regex nests groups more than {self.meter.limits.depth} deep", "depth")
        options = [self.sequence(depth)]
        while self.take("|"):
            options.append(self.sequence(depth))
        return self.fork(options)

    def sequence(self, depth: int) -> Tree:
        parts: list[Tree] = []
        text: list[str] = []
        while self.next_char() not in "|)":
            start = self.at
            atom = self.atom(depth)
            if count := self.quantifier():
                atom = self.times(self.one_char(atom) if isinstance(atom, str) else atom, *count, start)
            if isinstance(atom, str):
                if not self.flags & _IGNORE_CASE:
                    text.append(atom)
                    continue
                atom = self.one_char(atom)
            if text:
                parts.append(literal("".join(text)))
                text.clear()
            parts.append(atom)
        if text:
            parts.append(literal("".join(text)))
        return parts[0] if len(parts) == 1 else self.chain(parts)

    def next_char(self) -> str:
        """Skip what is ignored, and peek. At the end of the pattern this is empty."""
        while True:
            if self.flags & _VERBOSE:
                self.match(_IGNORED)
            char = self.pattern[self.at : self.at + 1]
            if char != "(" or not self.take("(?#"):
                return char
            if (end := self.pattern.find(")", self.at)) < 0:
                raise _malformed("a comment with no )", self.at - 3)
            self.at = end + 1

    def quantifier(self) -> tuple[int, int | None, bool] | None:
        """The bounds of a count, and whether it is lazy."""
        char, start = self.next_char(), self.at
        if char in _QUANTIFIERS:
            self.at += 1
            low, high = _QUANTIFIERS[char]
        elif char == "{" and (found := self.match(_COUNT)):
            first, comma, last = found.groups("")
            if max(len(first), len(last)) > _MAX_COUNT_DIGITS:
                raise _malformed(f"a count of more than {_MAX_COUNT_DIGITS} digits", start)
            low = int(first or 0)
            high = int(last) if last else None if comma else low
            if high is not None and high < low:
                raise _malformed("a count whose bounds are out of order", start)
        else:
            return None
        if self.take("+"):
            raise _unsupported("a possessive quantifier", start)
        return low, high, self.take("?")

    def atom(self, depth: int) -> Tree | str:
        """A string is literal text, and is one character if a quantifier follows or case is ignored."""
        start = self.at
        if not self.flags & _IGNORE_CASE and (run := self.match(_TEXT)):
            return run[0]
        char = self.pattern[start]
        self.at += 1
        match char:
            case "[":
                if simple := _SIMPLE_CLASS.match(self.pattern, start):
                    known = _known_class(type(self), simple[0], self.flags)
                    if known is not None:
                        self.at = simple.end()
                        return known
                return chars(self.char_class())
            case "(":
                return self.group(depth + 1)
            case "^":
                return self.meanings().line_start if self.flags & _MULTILINE else START
            case "$":
                return self.meanings().line_end if self.flags & _MULTILINE else self.meanings().dollar
            case ".":
                return ANY_CHAR if self.flags & _DOT_ALL else self.meanings().dot
            case "\\":
                if (letter := self.pattern[self.at : self.at + 1]) in _ECMA.anchors:
                    self.at += 1
                    return self.meanings(letter in "bB").anchors[letter]
                if _BACKREFERENCE.match(self.pattern, self.at):
                    raise _unsupported("a backreference", start)
                escaped = self.escape()
                if isinstance(escaped, CharSet):
                    return chars(escaped)
                char = escaped
            case _ if char in _QUANTIFIERS or _COUNT.match(self.pattern, start):
                raise _malformed("a quantifier with nothing to repeat", start)
        return char if char in ALL_CHARS else NOTHING

    def one_char(self, char: str) -> Term:
        if self.flags & _IGNORE_CASE and len(cases := self.folded(CharSet.of(char))) > 1:
            return chars(cases)
        return literal(char)

    def group(self, depth: int) -> Tree:
        start, outer_flags, sign = self.at - 1, self.flags, None
        if opening := self.match(_GROUP):
            sign = opening["look"]
            if opening["end"]:
                on, off = self.inline_flags(opening["on"]), self.inline_flags(opening["off"])
                self.flags = (self.flags & ~_ASCII if on & _UNICODE else self.flags) & ~off | on
            if opening["end"] == ")":  # These flags hold to the end of the enclosing group.
                if self.quantifier():
                    raise _malformed("a quantifier with nothing to repeat", opening.end())
                return EMPTY
        elif self.pattern.startswith("?", self.at):
            known = (name for opener, name in _REFUSED_GROUPS.items() if self.pattern.startswith(opener, self.at))
            raise _unsupported(next(known, f"the group {self.pattern[start : start + 3]!r}"), start)
        body = self.alternation(depth)
        if not self.take(")"):
            raise _malformed("a ( with no )", start)
        self.flags = outer_flags
        return self.look(sign[0] == "<", sign[-1] == "!", body, start) if sign else body

    def inline_flags(self, letters: str | None) -> int:
        for letter in letters or "":
            if letter not in FLAGS:
                raise _unsupported(f"the flag {letter!r}", self.pattern.rindex("(", 0, self.at))
        return sum(FLAGS[letter] for letter in set(letters or ""))

    def class_item(self, class_start: int) -> CharSet | str:
        if self.at == len(self.pattern):
            raise _malformed("a [ with no ]", class_start)
        if self.has_posix_classes and (posix := _POSIX.match(self.pattern, self.at)) and posix[2] in classes.POSIX:
            self.at = posix.end()
            members = self.folded(classes.POSIX[posix[2]])
            return ~members if posix[1] else members
        if self.take("\\b"):
            return "\b"
        self.at += 1
        return self.escape() if (char := self.pattern[self.at - 1]) == "\\" else char

    def escape(self) -> CharSet | str:
        """What follows a backslash, where that is the same inside and outside of a class."""
        start = self.at - 1
        if self.at == len(self.pattern):
            raise _malformed("a backslash with nothing after it", start)
        if numbered := self.match(_NUMBERED):
            if numbered["lead"] and not self.joins_surrogates:
                self.at = numbered.end("lead")
                return chr(int(numbered["lead"], 16))
            return _numbered_char(numbered)
        char = self.pattern[self.at]
        self.at += 1
        if char in _ECMA.sets:
            return self.meanings(True).sets[char]
        if char in "pP" and (found := self.match(_PROPERTY)):
            if (members := classes.unicode_property(found[2] or found[3] or "")) is None:
                raise _malformed(f"an unknown Unicode property {found[0][:40]}", start)
            self.meter.spend(len(members.bounds) // 8)
            return self.folded(~members if (char == "P") != bool(found[1]) else members)
        # Annex B would read these as letters, but whoever wrote one meant what it is in another dialect.
        if char in "ceghkpuxEGHKNPQRUVX":
            raise _unsupported(f"the escape \\{char} in this form", start)
        return _CONTROLS.get(char, char)

    def take(self, text: str) -> bool:
        if found := self.pattern.startswith(text, self.at):
            self.at += len(text)
        return found

    def match(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self.pattern, self.at):
            self.at = found.end()
        return found


@shared
def _known_class(dialect: type[RegexParser], text: str, flags: int) -> Term | None:
    """Most classes have been seen before. A faulty one gives None, to be read again where its offset is known."""
    parser = dialect(text, flags)
    parser.at = 1
    try:
        return chars(parser.char_class())
    except GrammarError:
        return None


def _numbered_char(escape: re.Match[str]) -> str:
    if escape["lead"]:
        return chr(0x10000 + (int(escape["lead"], 16) - 0xD800 << 10) + int(escape["trail"], 16) - 0xDC00)
    if escape["control"]:
        return chr(ord(escape["control"]) % 32)
    if escape["octal"]:
        return chr(int(escape["octal"], 8))
    try:  # `ord` refuses the names that stand for several characters.
        return chr(int(escape["hex"].strip("uUx{}"), 16) if escape["hex"] else ord(unicodedata.lookup(escape["name"])))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise _malformed("an escape that names no character", escape.start() - 1) from None


def _malformed(fault: str, offset: int) -> GrammarError:
    return GrammarError(f"the regex has {fault} at offset {offset}")


def _unsupported(construct: str, offset: int) -> GrammarError:
    return GrammarError(f"the regex has {construct} at offset {offset}, which is not supported")
