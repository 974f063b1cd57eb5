"""Python's regexes, as an `re.Pattern` and Lark's terminals have them, and Rust's, as llguidance's terminals do."""

import re
from functools import cache

from structout.errors import GrammarError, LimitError
from structout.limits import Limits
from structout.memos import SHARED, shared
from structout.meter import Meter, current_meter, spend
from structout.pattern import classes
from structout.pattern.assertions import resolve
from structout.pattern.charset import ALL_CHARS, CharSet
from structout.pattern.lexing import is_prefix_free
from structout.pattern.parse import FLAGS, Meanings, RegexParser, check_size
from structout.pattern.search import flattened
from structout.pattern.terms import EMPTY, Term, chars, concat, either, literal, optional, repeat
from structout.pattern.tree import (
    END,
    Alternation,
    Chain,
    Look,
    Neighbour,
    Times,
    Tree,
    chain,
    fork,
    look,
    single_chars,
    times,
)

_LF = CharSet.of("\n")
_DOLLAR = Look(False, False, Chain((optional(literal("\n")), END)), 0)
_RUST_ASCII = Meanings.of(classes.DIGIT, classes.WORD, classes.ASCII_SPACE, _LF)
_NESTED_CLASS = re.compile(r"\[(?!:\^?[a-z]+:\])")
_OPERATORS = {"&&": CharSet.__and__, "--": CharSet.__sub__, "~~": CharSet.__xor__}


def _python(digit: CharSet, word: CharSet, space: CharSet) -> Meanings:
    meanings = Meanings.of(digit, word, space, _LF, _DOLLAR)
    if not re.match(r"\B", ""):  # Before Python 3.14, it needs a character on one side.
        has_neighbour = Alternation((Neighbour(True, ALL_CHARS, False), Neighbour(False, ALL_CHARS, False)))
        meanings.anchors["B"] = Chain((meanings.anchors["B"], has_neighbour))
    return meanings


_PYTHON_ASCII = _python(classes.DIGIT, classes.WORD, classes.ASCII_SPACE)


@cache
def _python_unicode() -> Meanings:
    with Meter(Limits()):  # Whether a spec is within its limits must not depend on who came first.
        digit, word, space = (classes.matched_by(re.compile(rf"\{letter}+")) for letter in "dws")
    return _python(digit, word, space)


@cache
def _rust_unicode() -> Meanings:
    with Meter(Limits(), memos=SHARED):
        digit, word, space = (classes.unicode_property(name) or CharSet() for name in ("Nd", "Word", "White_Space"))
    return Meanings.of(digit, word, space, _LF)


def parse_python(pattern: str, flags: int) -> Term:
    """The strings that `re.fullmatch` takes."""
    if unknown := flags & ~sum(FLAGS.values()):
        raise GrammarError(f"the regex flag {re.RegexFlag(unknown)!r} is not supported")
    with current_meter():
        check_size(pattern)
        return resolve(unordered(PythonParser(pattern, flags).parse()), padding=EMPTY)


class PythonParser(RegexParser):
    """Its tree keeps the order of options and the laziness of counts. A part is a term only if it leaves no choice."""

    has_posix_classes = joins_surrogates = False

    def meanings(self, has_unicode_sets: bool = False) -> Meanings:
        return _python_unicode() if has_unicode_sets and not self.flags & FLAGS["a"] else _PYTHON_ASCII

    def fork(self, options: list[Tree]) -> Tree:
        if len(options) == 1:
            return options[0]
        if None not in (sets := [single_chars(option) for option in options]):
            return chars(CharSet.union(filter(None, sets)))
        return _term_if_no_choice(Alternation(tuple(options)))

    def chain(self, parts: list[Tree]) -> Tree:
        return _term_if_no_choice(chain(parts))

    def times(self, body: Tree, low: int, high: int | None, is_lazy: bool, offset: int) -> Tree:
        if high == 0 or isinstance(body, Neighbour | Look) or (low == high and isinstance(body, Term)):
            return times(body, low, high, offset)
        return Times(body, low, high, offset, is_lazy)

    def look(self, behind: bool, negative: bool, body: Tree, offset: int) -> Tree:
        return look(behind, negative, unordered(body), offset)

    def folded(self, members: CharSet) -> CharSet:
        return _in_any_case(members, self.flags & FLAGS["a"]) if self.flags & FLAGS["i"] else members

    def starts_with_bracket(self) -> bool:
        return self.pattern.startswith("]", self.at)


@shared
def _in_any_case(members: CharSet, flags: int) -> CharSet:
    """`re` itself is asked, since its cases are not quite Unicode's: to it, `i` is also the Turkish ones."""
    letters = classes.cased_letters()
    spend(len(letters) // 8)
    ours = "".join([letter for letter in letters if letter in members])
    return members | CharSet.of("".join(re.findall(f"[{ours}]", letters, flags | re.I))) if ours else members


def _term_if_no_choice(tree: Tree) -> Tree:
    parts = tree.parts if isinstance(tree, Chain) else tree.options if isinstance(tree, Alternation) else ()
    if not parts or not all(isinstance(part.body if isinstance(part, Times) else part, Term) for part in parts):
        return tree
    term = unordered(tree)
    return term if isinstance(term, Term) and is_prefix_free(term) else tree


def unordered(tree: Tree) -> Tree:
    """A tree of `PythonParser` as `RegexParser` would have built it: it says only which texts can match."""
    match tree:
        case Chain(parts):
            return chain([unordered(part) for part in parts])
        case Alternation(options):
            return fork([unordered(option) for option in options])
        case Times(body, low, high, offset):
            return times(unordered(body), low, high, offset)
    return tree


def without_assertions(tree: Tree) -> Term:
    """All that the tree could match, were every assertion to hold."""
    match tree:
        case Term():
            return tree
        case Chain(parts):
            return concat(*[without_assertions(part) for part in parts])
        case Alternation(options):
            return either(*[flattened(without_assertions(option)) for option in options])
        case Times(body, low, high):
            return repeat(flattened(without_assertions(body)), low, high)
    return EMPTY


class RustParser(RegexParser):
    """Its classes nest, and have `&&`, `--` and `~~`. It notes what llguidance has not, and Lark has."""

    needs_python = False
    _depth = 0

    def meanings(self, has_unicode_sets: bool = False) -> Meanings:
        self.needs_python |= has_unicode_sets and self.pattern[self.at - 1] in "bB"
        return _rust_unicode() if has_unicode_sets and not self.flags & FLAGS["a"] else _RUST_ASCII

    def fork(self, options: list[Tree]) -> Tree:
        sets = [single_chars(option) for option in options]
        return fork(options) if len(sets) == 1 or None in sets else chars(CharSet.union(filter(None, sets)))

    def times(self, body: Tree, low: int, high: int | None, is_lazy: bool, offset: int) -> Tree:
        self.needs_python |= is_lazy
        return times(body, low, high, offset)

    def look(self, behind: bool, negative: bool, body: Tree, offset: int) -> Tree:
        self.needs_python = True
        return look(behind, negative, body, offset)

    def char_class(self) -> CharSet:
        self._depth += 1
        if self._depth > self.meter.limits.depth:
            raise LimitError(f"the regex nests classes more than {self.meter.limits.depth} deep", "depth")
        start, negated, ends = self.at - 1, self.take("^"), ("]", *_OPERATORS)
        members = self.class_members(start, ends)
        while not self.take("]"):
            self.at += 2
            members = _OPERATORS[self.pattern[self.at - 2 : self.at]](members, self.class_members(start, ends))
        self._depth -= 1
        return ~members if negated else members

    def starts_with_bracket(self) -> bool:
        return self.pattern[self.at - 1] in "[^" and self.pattern.startswith(("]", "--"), self.at)

    def class_item(self, class_start: int) -> CharSet | str:
        return self.char_class() if self.match(_NESTED_CLASS) else super().class_item(class_start)
