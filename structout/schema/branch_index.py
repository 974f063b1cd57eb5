"""Tells the branches of a `oneOf` apart by their constants, so that most pairs need never be compared."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import chain

from structout.meter import spend
from structout.pattern.terms import Words
from structout.schema.formulas import Formula
from structout.schema.numbers import Number
from structout.schema.objects import Objects
from structout.schema.scalars import Strings
from structout.schema.unions import Part, Union, bound_of


class BranchIndex:
    """A part's tags are its values, or those of the key that most branches require, if they can be listed.

    Two parts that have tags, but none in common, are disjoint.
    """

    def __init__(self, branches: list[Union], peek: Callable[[Formula], Union]) -> None:
        self._peek = peek
        self._parts = [(i, part) for i, branch in enumerate(branches) for part in branch]
        objects = [bound for _, part in self._parts if isinstance(bound := bound_of(part), Objects)]
        spend(sum(len(part.required) for part in objects) + 3 * len(self._parts))
        required = dict.fromkeys((name, part.values[name]) for part in objects for name in part.asked)
        votes = Counter(name for name, value in required if self._constants(value))
        self._key = max(votes, key=votes.__getitem__, default=None)
        self._tags_of_branch: list[list[Hashable] | None] = [[] for _ in branches]
        self._tagged: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._untagged: list[int] = []
        for position, (i, part) in enumerate(self._parts):
            tags, earlier = self._tags(part), self._tags_of_branch[i]
            self._tags_of_branch[i] = None if tags is None or earlier is None else earlier + tags
            if tags is None:
                self._untagged.append(position)
            for tag in tags or ():
                self._tagged[tag].append(position)

    def rivals_of(self, branch: int) -> Union:
        """The parts of the other branches that this one may overlap."""
        parts = self._parts
        if (tags := self._tags_of_branch[branch]) is not None:
            parts = [parts[i] for i in sorted({*self._untagged, *chain(*map(self._tagged.__getitem__, tags))})]
        spend(len(parts) // 4)
        return [part for i, part in parts if i != branch]

    def _tags(self, part: Part) -> list[Hashable] | None:
        bound = bound_of(part)
        if not isinstance(bound, Objects):
            return _values(bound)
        if self._key is None or self._key not in bound.required:
            return None
        return self._constants(bound.values[self._key])

    def _constants(self, formula: Formula) -> list[Hashable] | None:
        lists = [_values(bound_of(part)) for part in self._peek(formula)]
        return None if None in lists else [value for values in lists for value in values or ()]


def _values(part: Part) -> list[Hashable] | None:
    if isinstance(part, Strings) and isinstance(part.term, Words):
        spend(len(part.term.texts))
        return list(part.term.texts)
    return [part.low] if isinstance(part, Number) and part.low is not None and part.low == part.high else None
