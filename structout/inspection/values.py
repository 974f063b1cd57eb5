"""Readable JSON values. The position's frames say which keys and items may come, so no choice is a dead end."""

import json
import weakref
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice
from math import ceil, floor
from random import Random
from typing import get_args

from structout.core.positions.array_info import ArrayInfo
from structout.core.positions.array_state import ArrayState
from structout.core.positions.arrays import opened_array
from structout.core.positions.layout import AFTER_VALUE
from structout.core.positions.object_info import ObjectInfo, places_in
from structout.core.positions.object_state import ObjectState
from structout.core.positions.objects import opened_object
from structout.core.positions.seen import identity
from structout.core.positions.values import JsonLayout
from structout.inspection import phrasebook
from structout.inspection.document import TOKEN
from structout.inspection.strings import StringSampler, too_long
from structout.pattern.terms import Words
from structout.schema.form import Array, Keyword, Node, Object, Shape, String
from structout.schema.numbers import Number

_ROOMY_DEPTH, _DEEPEST = 5, 40
_ROOMY_VALUES, _MOST_VALUES = 40, 2000
_OPTIONAL_KEYS = 5
_ATTEMPTS = 20


class ValueSampler:
    """It adds what is optional while the value is small, then only what is required, and at last takes any closing."""

    def __init__(self, rng: Random, strings: StringSampler, max_whitespace: int) -> None:
        self._rng = rng
        self._strings = strings
        self._layout = JsonLayout(max_whitespace)
        weakref.finalize(self, self._layout.cut)
        self._space = " " if max_whitespace else ""
        self._written = 0

    def value(self, node: Node, key: str = "", depth: int = 0) -> str:
        self._written += 1
        if (example := self._layout.example(node)) is None or depth > _DEEPEST or self._written > _MOST_VALUES:
            return self._spaced(example)
        match shape := self._shape(node, depth):
            case Keyword(text):
                return text
            case String():
                return json.dumps(self._strings.string(shape, key), ensure_ascii=False)
            case Number():
                return next(filter(shape.allows, _numerals(shape, key, self._rng)), None) or shape.closing() or ""
            case Array():
                return self._array(opened_array(ArrayInfo(shape, self._layout)), key, depth)
            case Object():
                return self._object(opened_object(ObjectInfo(shape, self._layout)), key, depth)

    def _has_room(self, depth: int) -> bool:
        return depth < _ROOMY_DEPTH and self._written < _ROOMY_VALUES

    def _shape(self, node: Node, depth: int) -> Shape:
        shapes = list(node.shapes)
        if shapes[1:] and any(isinstance(shape, Array | Object) for shape in shapes):
            if not self._has_room(depth):
                # A scalar, or else the way of the shortest value: either ends a recursion.
                scalars: list[Shape] = [shape for shape in shapes if not isinstance(shape, Array | Object)]
                shapes = scalars or [min(shapes, key=self._shortest_length)]
            else:
                shapes = [shape for shape in shapes if self._shortest_length(shape) < _MOST_VALUES] or shapes
        if is_untyped(node):
            shapes = list(filter(says_something, shapes)) or [s for s in shapes if isinstance(s, String | Number)]
        return self._rng.choices(shapes, list(map(_weight, shapes)))[0] if shapes else node.shapes[0]

    def _shortest_length(self, shape: Shape) -> float:
        closing = self._layout.example(Node((shape,)))
        return float("inf") if closing is None else len(closing)

    def _array(self, items: ArrayState, key: str, depth: int) -> str:
        wanted = max(self._rng.randint(1, 3 if depth < 2 else 2), len(items.info.shape.prefix))
        written: list[str] = []
        while (len(written) < wanted and self._has_room(depth)) or not items.may_close():
            if self._written > _MOST_VALUES or not (step := self._item(items, key, depth)):
                break
            text, items = step
            written.append(text)
        return "[" + f",{self._space}".join(written) + self._spaced(items.closing())

    def _item(self, items: ArrayState, key: str, depth: int) -> tuple[str, ArrayState] | None:
        # The way that leaves the least to do, or a `contains` might be put off for ever.
        ways = sorted(items.next_items(), key=lambda way: -sum(way[1].counts))
        for node, after in ways:
            if not items.info.shape.unique:
                return self.value(node, key, depth + 1), after
            for text in (self.value(node, key, depth + 1) for _ in range(_ATTEMPTS)):
                if not after.seen.has(value := identity(text.encode())):
                    return text, after.changed(AFTER_VALUE, after.seen.plus(value))
        return None

    def _object(self, members: ObjectState, key: str, depth: int) -> str:
        info, rng, written = members.info, self._rng, []

        def write(name: str, node: Node, after: ObjectState) -> None:
            nonlocal members
            value = self.value(node, f"{key} name" if name == "name" else name, depth + 1)
            written.append(f"{json.dumps(name, ensure_ascii=False)}:{self._space}{value}")
            members = after

        optional = [prop.name for prop in info.shape.properties if not prop.required]
        fewest = 1 if len(optional) == len(info.index) else 0  # An empty object would show nothing.
        chosen = set(rng.sample(optional, min(rng.randint(fewest, len(optional) + 1), len(optional), _OPTIONAL_KEYS)))
        for place, prop in enumerate(info.shape.properties):
            if prop.required or (prop.name in chosen and self._has_room(depth) and self._has_short_value(prop.node)):
                # `minProperties` may call for keys that were passed over.
                while not members.candidates() >> place & 1 and prop.required:
                    write(*next(self._declared(members)))
                if members.candidates() >> place & 1 and (after := members.after_property(place)):
                    write(prop.name, prop.node, after)
        entries = rng.randint(1, 2) if not info.index and self._has_room(depth) else 0
        while (len(written) < entries or not members.may_close()) and self._written <= _MOST_VALUES:
            if not (step := next(chain(self._declared(members), self._undeclared(members)), None)):
                break
            write(*step)
        return "{" + f",{self._space}".join(written) + self._spaced(members.closing())

    def _has_short_value(self, node: Node) -> bool:
        example = self._layout.example(node)
        return example is not None and len(example) < _MOST_VALUES

    def _declared(self, members: ObjectState) -> Iterator[tuple[str, Node, ObjectState]]:
        for place in places_in(members.candidates()):
            if after := members.after_property(place):
                prop = members.info.shape.properties[place]
                yield prop.name, prop.node, after

    def _undeclared(self, members: ObjectState) -> Iterator[tuple[str, Node, ObjectState]]:
        # The required ones come first, then those that the schema has a pattern for.
        extras = sorted(members.extras(), key=lambda e: (not e.meets & members.required_extras, is_untyped(e.node)))
        for extra in extras:
            proposals = (self._strings.string(extra.extra.keys) for _ in range(_ATTEMPTS))
            for name in chain(proposals, islice(members.info.fresh_keys(extra.keys, "", members.seen), 1)):
                is_new = not (members.info.names.has(name) or members.seen.has(name))
                if is_new and (after := members.after_extra(extra, members.seen.plus(name))):
                    yield name, extra.node, after

    def _spaced(self, closing: bytes | None) -> str:
        if closing is None:
            raise too_long()
        return TOKEN.sub(lambda token: token[0] + self._space * (token[0] in (",", ":")), closing.decode())


def is_untyped(node: Node) -> bool:
    """Whether it has every kind of shape, as a schema with no `type` does."""
    return len({type(shape) for shape in node.shapes}) == len(get_args(Shape))


def says_something(shape: Shape) -> bool:
    """Whether a schema that has no `type` was written with this one in mind."""
    match shape:
        case Object():
            return bool(shape.properties) or any(not is_untyped(extra.node) for extra in shape.extras)
        case Array():
            inner = (item.node for item in shape.rest)
            return bool(shape.prefix or shape.min_items) or any(
                not is_untyped(node) or any(isinstance(s, Object) and s.properties for s in node.shapes)
                for node in inner
            )
    return not isinstance(shape, Keyword) and shape not in (String(), Number())


def _weight(shape: Shape) -> float:
    if isinstance(shape, String) and isinstance(shape.term, Words):
        return len(shape.term.texts)
    return 0.2 if shape == Keyword("null") else 1


def _numerals(shape: Number, key: str, rng: Random) -> Iterator[str]:
    """Round numbers, as near to the usual range of `key` as the bounds allow."""
    low, high = map(Fraction, phrasebook.range_for(key))
    reach = max(high - low, 10 * (shape.step or Fraction(0)))
    if shape.low is not None and shape.low > high - 1:
        low, high = shape.low, shape.low + reach
    elif shape.high is not None and shape.high < low + 1:
        low, high = shape.high - reach, shape.high
    low, high = low if shape.low is None else max(low, shape.low), high if shape.high is None else min(high, shape.high)
    if shape.step:
        steps = [Fraction(shape.step.numerator) if shape.integer else shape.step]
        high = max(high, low + 5 * steps[0])
    else:
        steps = [Fraction(1)] if shape.integer else [Fraction(1, 10**places) for places in (1 + (high <= 1), 3, 6)]
    for step in steps:
        if (first := ceil(low / step)) <= (last := floor(high / step)):
            yield from (_decimal(rng.randint(first, last) * step) for _ in range(_ATTEMPTS))
    yield from map(_decimal, (low, high))


def _decimal(value: Fraction) -> str:
    return str(value) if value.denominator == 1 else format(Decimal(value.numerator) / value.denominator, "f")
