"""The regexes of Lark's terminals, which are Python's, and those of llguidance's, which are Rust's."""

import re
from functools import cache

from structout.errors import LimitError
from structout.pattern import classes
from structout.pattern.charset import CharSet
from structout.pattern.lexing import is_prefix_free
from structout.pattern.parse import FLAGS, Meanings, RegexParser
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
_PYTHON_ASCII = Meanings.of(classes.DIGIT, classes.WORD, classes.ASCII_SPACE, _LF, _DOLLAR)
_RUST_ASCII = _PYTHON_ASCII._replace(dollar=END)
_EVERY_I = CharSet.of("iIİı")
_NESTED_CLASS = re.compile(r"\[(?!:\^?[a-z]+:\])")
_OPERATORS = {"&&": CharSet.__and__, "--": CharSet.__sub__, "~~": CharSet.__xor__}


@cache
def _python_unicode() -> Meanings:
    digit, word, space = (classes.matched_by(re.compile(rf"\{letter}+")) for letter in "dws")
    return Meanings.of(digit, word, space, _LF, _DOLLAR)


@cache
def _rust_unicode() -> Meanings:
    digit, word, space = (classes.unicode_property(name) or CharSet() for name in ("Nd", "Word", "White_Space"))
    return Meanings.of(digit, word, space, _LF)


class PythonParser(RegexParser):
    """Its tree keeps the order of options and the laziness of counts. A part is a term only if it leaves no choice."""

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
        members = super().folded(members)
        has_turkish_i = self.flags & (FLAGS["i"] | FLAGS["a"]) == FLAGS["i"] and not members.isdisjoint(_EVERY_I)
        return members | _EVERY_I if has_turkish_i else members

    def starts_with_bracket(self) -> bool:
        return self.pattern.startswith("]", self.at)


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
            return chain(list(map(unordered, parts)))
        case Alternation(options):
            return fork(list(map(unordered, options)))
        case Times(body, low, high, offset):
            return times(unordered(body), low, high, offset)
    return tree


def without_assertions(tree: Tree) -> Term:
    """All that the tree could match, were every assertion to hold."""
    match tree:
        case Term():
            return tree
        case Chain(parts):
            return concat(*map(without_assertions, parts))
        case Alternation(options):
            return either(*map(without_assertions, options))
        case Times(body, low, high):
            return repeat(without_assertions(body), low, high)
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
