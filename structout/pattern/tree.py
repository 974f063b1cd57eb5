"""A regex with assertions in it. Each part that has none is already a term.

A tree is as deep as its groups. Functions recurse through one by plain calls and list comprehensions, which take no C
stack, and never through `map` or a generator, which do.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from structout.meter import spend
from structout.pattern.automaton import edges
from structout.pattern.charset import CharSet
from structout.pattern.search import flattened
from structout.pattern.terms import ANYTHING, EMPTY, Chars, Term, Words, both, concat, either, negate, repeat


@dataclass(frozen=True, eq=False, slots=True)
class Neighbour:
    """The character on one side is one of `members`, or, if `or_edge`, the text ends on that side."""

    behind: bool
    members: CharSet
    or_edge: bool

    def holds(self, char: str) -> bool:
        """`char` is empty at the edge of the text."""
        return char in self.members if char else self.or_edge


@dataclass(frozen=True, eq=False, slots=True)
class Look:
    behind: bool
    negative: bool
    body: "Tree"
    offset: int


@dataclass(frozen=True, eq=False, slots=True)
class Chain:
    parts: tuple["Tree", ...]


@dataclass(frozen=True, eq=False, slots=True)
class Alternation:
    options: tuple["Tree", ...]


@dataclass(frozen=True, eq=False, slots=True)
class Times:
    body: "Tree"
    low: int
    high: int | None
    offset: int
    is_lazy: bool = False


Tree: TypeAlias = Term | Neighbour | Look | Chain | Alternation | Times

START = Neighbour(True, CharSet(), True)
END = Neighbour(False, CharSet(), True)


def chain(parts: Iterable[Tree]) -> Tree:
    flat: list[Tree] = []
    run: list[Term] = []
    for part in parts:
        for piece in part.parts if isinstance(part, Chain) else (part,):
            if isinstance(piece, Term):
                run.append(piece)
                continue
            if run:
                flat.append(concat(*run))
                run.clear()
            if not (isinstance(piece, Look) and _absorb(flat, piece)):
                flat.append(piece)
    if run:
        flat.append(concat(*run))
    return Chain(tuple(flat)) if len(flat) > 1 else flat[0] if flat else EMPTY


def _absorb(parts: list[Tree], look: Look) -> bool:
    """Put a lookbehind into the last term of `parts`, if it cannot see further back than that term."""
    if not (look.behind and isinstance(look.body, Term)):
        return False
    last = _skip_assertions(parts, len(parts))
    if last < 0 or not isinstance(term := parts[last], Term):
        return False
    if term.min_length < look.body.max_length and START not in parts[_skip_assertions(parts, last) + 1 : last]:
        return False
    ending = concat(ANYTHING, look.body)
    parts[last] = both(term, negate(ending) if look.negative else ending)
    return True


def _skip_assertions(parts: list[Tree], end: int) -> int:
    """The index of the last part before `end` that takes up text, or -1."""
    index = next((i for i in reversed(range(end)) if not isinstance(parts[i], Neighbour | Look)), -1)
    spend(end - index)
    return index


def fork(options: list[Tree]) -> Tree:
    if len(options) == 1:
        return options[0]
    regular = [flattened(option) for option in options if isinstance(option, Term)]
    others = [option for option in options if not isinstance(option, Term)]
    if not others:
        return either(*regular)
    return Alternation((either(*regular), *others) if regular else tuple(others))


def times(body: Tree, low: int, high: int | None, offset: int) -> Tree:
    if isinstance(body, Term):
        return repeat(flattened(body), low, high)
    if high == 0 or isinstance(body, Neighbour | Look):
        return body if low else EMPTY
    return Times(body, low, high, offset)


def look(behind: bool, negative: bool, body: Tree, offset: int) -> Tree:
    members, or_edge = CharSet(), False
    for option in body.options if isinstance(body, Alternation) else (body,):
        if isinstance(option, Neighbour) and option.behind == behind:
            members, or_edge = members | option.members, or_edge or option.or_edge
        elif (single := single_chars(option)) is not None:
            members |= single
        else:
            return Look(behind, negative, body, offset)
    return Neighbour(behind, ~members if negative else members, or_edge != negative)


def single_chars(tree: Tree) -> CharSet | None:
    """The set that `tree` stands for, if all that it matches is one character."""
    if isinstance(tree, Chars):
        return tree.members
    if not isinstance(tree, Term) or not tree.min_length == tree.max_length == 1:
        return None
    if isinstance(tree, Words):
        return CharSet.of("".join(tree.texts))
    return CharSet.union(members for members, rest in edges(tree) if rest.nullable)
