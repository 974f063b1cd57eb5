"""Whether there are enough distinct values for an array under `uniqueItems` never to get stuck."""

from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import islice
from math import ceil, floor, inf, prod
from typing import TypeAlias

from structout.meter import spend
from structout.pattern.search import strings
from structout.pattern.terms import ANYTHING, Words
from structout.schema.array_plans import ArrayPlan, ItemPlan
from structout.schema.form import Keyword, String
from structout.schema.formulas import Formula, Logic, conjoin
from structout.schema.numbers import Number
from structout.schema.object_plans import ObjectPlan, count_keys
from structout.schema.scalars import has_values

Scalar: TypeAlias = Keyword | Number | String
Plan: TypeAlias = Scalar | ArrayPlan | ObjectPlan

_FEW = 256
_DEEPEST = 4
_CHARACTERS = 0x10000


def most_distinct(shapes: list[Scalar], wanted: int) -> int | None:
    """How many values the shapes have, if they are fewer than `wanted` or are a short list."""
    enough = max(wanted, _FEW) if all(map(_is_listed, shapes)) else wanted
    found = _count_scalars(shapes, enough) if enough > 1 else enough
    return found if found < enough else None


def _is_listed(shape: Scalar) -> bool:
    if isinstance(shape, Number):
        return shape.low is not None and shape.low == shape.high
    return isinstance(shape, Keyword) or isinstance(shape.term, Words)


def _count_scalars(shapes: list[Scalar], enough: int) -> int:
    found: set[Hashable] = set()
    for shape in shapes:
        if _is_plentiful(shape, enough):
            return enough
        found.update(islice(_values(shape), enough))
    return min(len(found), enough)


def _is_plentiful(shape: Scalar, enough: int) -> bool:
    if isinstance(shape, String):
        if shape.max_length is None:
            return shape.term.plain and shape.term.max_length == inf
        return shape.term is ANYTHING and shape.max_length > 0 and enough <= _CHARACTERS
    if isinstance(shape, Number):
        if shape.low is None or shape.high is None:
            return True
        if not (shape.integer or shape.step):
            return shape.low < shape.high
        return not shape.off_steps and (shape.high - shape.low) / _step(shape) > enough + 1
    return False


def _step(number: Number) -> Fraction:
    step = number.step or Fraction(1)
    return Fraction(step.numerator) if number.integer else step


def _values(shape: Scalar) -> Iterator[Hashable]:
    if isinstance(shape, Keyword):
        yield shape
    elif isinstance(shape, String):
        term = shape.term
        yield from term.texts if isinstance(term, Words) else strings(term, shape.min_length, shape.max_length)
    elif shape.low == shape.high:
        yield shape.low
    elif shape.low is not None and shape.high is not None:
        step = _step(shape)
        for value in (step * n for n in range(ceil(shape.low / step), floor(shape.high / step) + 1)):
            spend(10)
            if has_values(shape.intersect(Number(value, value))):
                yield value


class DistinctValues:
    """Counts the values of formulas. A count may be too low, but never too high."""

    def __init__(self, plans: Mapping[Formula, Sequence[Plan]], live: Container[Formula], logic: Logic) -> None:
        self._plans = plans
        self._live = live
        self._logic = logic

    def suffices(self, plan: ArrayPlan) -> bool:
        """Whether any distinct items can be followed by as many more as the array needs."""
        (*prefix, rest), high = plan.fillings(self._live)
        low, contains = plan.arrays.low, plan.contains
        if not prefix and all(bounds.high is None for bounds in contains) and (high is None or len(contains) < 2):
            # The fillings of a place are disjoint, so only an item that counts can use up a value that counts.
            return self._has(rest, low) and all(
                self._has([filling for filling in rest if filling.counts >> i & 1], bounds.low)
                for i, bounds in enumerate(contains)
            )
        # Otherwise each way to fill a place must have more values than the earlier places can have taken from it.
        needed = max(low, len(prefix) + sum(bounds.low for bounds in contains) if contains else 0)
        needed = needed if high is None else min(needed, high)
        for i, place in enumerate([*prefix, rest][:needed]):
            alike = needed - i if place is rest else 1
            for filling in place:
                spend(i)
                rivals = sum(any(self._overlap(filling, other) for other in earlier) for earlier in prefix[:i])
                caps = [bounds.high for j, bounds in enumerate(contains) if filling.counts >> j & 1 and bounds.high]
                if not self._has([filling], rivals + min([alike, *caps])):
                    return False
        return True

    def _overlap(self, first: ItemPlan, second: ItemPlan) -> bool:
        return not self._logic.is_empty(conjoin(first.value, second.value))

    def _has(self, disjoint: list[ItemPlan], enough: int) -> bool:
        return enough <= bool(disjoint) or sum(self._count(filling.value, enough) for filling in disjoint) >= enough

    def _count(self, formula: Formula, enough: int, depth: int = 0) -> int:
        if formula not in self._live or depth > _DEEPEST:
            return formula in self._live
        plans = self._plans[formula]
        spend(5 * len(plans))
        found = _count_scalars([plan for plan in plans if not isinstance(plan, ArrayPlan | ObjectPlan)], enough)
        if found < enough:
            arrays = [plan for plan in plans if isinstance(plan, ArrayPlan) and plan.has_value(self._live)]
            objects = [plan for plan in plans if isinstance(plan, ObjectPlan) and plan.has_value(self._live)]
            found += max((self._count_arrays(plan, enough, depth + 1) for plan in arrays), default=0)
            found += self._count_union(objects, enough, depth + 1)
        return min(found, enough)

    def _count_arrays(self, plan: ArrayPlan, enough: int, depth: int) -> int:
        if plan.contains or plan.arrays.unique:
            return 1 if plan.contains or plan.arrays.low > 1 else self._count_first_items(plan, enough, depth)
        places, high = plan.fillings(self._live)
        if high is None:
            return enough
        sizes = [self._count(place[0].value, enough, depth) for place in places if place]
        longest = sizes + sizes[-1:] * min(high - len(sizes), enough.bit_length())
        return prod(longest) + high - plan.arrays.low

    def _count_first_items(self, plan: ArrayPlan, enough: int, depth: int) -> int:
        first = plan.fillings(self._live)[0][0]
        return (plan.arrays.low == 0) + sum(self._count(filling.value, enough, depth) for filling in first)

    def _count_union(self, plans: list[ObjectPlan], enough: int, depth: int) -> int:
        """The sum over some of the plans that are disjoint."""
        apart: list[ObjectPlan] = []
        found = best = 0
        for plan in plans:
            size = self._count_objects(plan, enough, depth)
            if all(plan.objects.clashes(other.objects, self._logic) for other in apart):
                apart.append(plan)
                found += size
            if (best := max(best, size, found)) >= enough:
                break
        return best

    def _count_objects(self, plan: ObjectPlan, enough: int, depth: int) -> int:
        objects = plan.objects
        has_room = objects.high is None or objects.high > len(objects.required) + len(objects.required_extras)
        if has_room and any(e.keys.plain and e.keys.max_length == inf and e.value in self._live for e in plan.extras):
            return enough
        is_free = objects.high is None and objects.low <= len(objects.required)
        found = 1
        for name, value in plan.properties.items():
            if found < enough and (is_free or name in objects.required):
                found *= self._count(value, enough, depth) + (name not in objects.required)
        for extra in plan.extras:
            if found < enough and is_free and not objects.required_extras and extra.value in self._live:
                found *= self._count(extra.value, enough, depth) * count_keys(extra.keys, plan.reserved, enough) + 1
        return found
