"""The normal form read as a set of Python values, with no thought for how they are written."""

import json

from structout.pattern.automaton import matches
from structout.schema.form import Array, Keyword, Object, String
from structout.schema.numbers import Number


def allows(node, value):
    return any(_fits(shape, value) for shape in node.shapes)


def _fits(shape, value):
    match shape, value:
        case Keyword(text), None | True | False:
            return text == json.dumps(value)
        case Number(), int() | float() if not isinstance(value, bool):
            return shape.allows(json.dumps(value))
        case String(term, low, high), str():
            return _within(len(value), low, high) and matches(term, value)
        case Array(), list():
            return _fits_array(shape, value)
        case Object(), dict():
            return _fits_object(shape, value)
    return False


def _within(size, low, high):
    return low <= size and (high is None or size <= high)


def _fits_array(shape, items):
    if not _within(len(items), shape.min_items, shape.max_items):
        return False
    if shape.unique and len({_identity(item) for item in items}) < len(items):
        return False
    totals = {(0,) * len(shape.tallies)}
    for i, item in enumerate(items):
        place = shape.prefix[i] if i < len(shape.prefix) else shape.rest
        masks = {way.counts for way in place if allows(way.node, item)}
        totals = {tuple(n + (mask >> bit & 1) for bit, n in enumerate(total)) for total in totals for mask in masks}
    return any(all(_within(n, *tally) for n, tally in zip(total, shape.tallies, strict=True)) for total in totals)


def _identity(value):
    if isinstance(value, dict):
        return frozenset((key, _identity(member)) for key, member in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return Keyword(json.dumps(value)) if isinstance(value, bool) else value


def _fits_object(shape, members):
    if not _within(len(members), shape.min_properties, shape.max_properties):
        return False
    if any(member.required and member.name not in members for member in shape.properties):
        return False
    ranks = {member.name: i for i, member in enumerate(shape.properties)}
    order = [ranks.get(key, len(ranks)) for key in members]
    if shape.ordered and order != sorted(order):
        return False
    met = {0}
    for key, value in members.items():
        if key in ranks:
            masks = {0} if allows(shape.properties[ranks[key]].node, value) else set()
        else:
            extras = () if key in shape.reserved else shape.extras
            masks = {extra.meets for extra in extras if _fits(extra.keys, key) and allows(extra.node, value)}
        if not (met := {earlier | mask for earlier in met for mask in masks}):
            return False
    return (1 << shape.demands) - 1 in met


def nodes_of(root):
    nodes, seen = [root], {root}
    for node in nodes:
        for shape in node.shapes:
            fresh = [member.node for member in _members(shape) if member.node not in seen]
            nodes += dict.fromkeys(fresh)
            seen.update(fresh)
    return nodes


def _members(shape):
    if isinstance(shape, Array):
        return [item for place in (*shape.prefix, shape.rest) for item in place]
    return [*shape.properties, *shape.extras] if isinstance(shape, Object) else []
