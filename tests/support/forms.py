"""The normal form read as a set of Python values, with no thought for how they are written."""

import json
from itertools import islice

from structout.pattern.automaton import matches
from structout.pattern.search import is_live, strings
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
    totals = {(0,) * len(shape.contains)}
    for i, item in enumerate(items):
        place = shape.prefix[i] if i < len(shape.prefix) else shape.rest
        masks = {way.counts for way in place if allows(way.node, item)}
        totals = {tuple(n + (mask >> bit & 1) for bit, n in enumerate(total)) for total in totals for mask in masks}
    return any(
        all(_within(n, tally.low, tally.high) for n, tally in zip(total, shape.contains, strict=True))
        for total in totals
    )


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
    if shape.key_order == "auto":
        order = [rank for rank in order if rank == len(ranks) or shape.properties[rank].required]
    if shape.key_order != "any" and order != sorted(order):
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
    return (1 << shape.required_extras) - 1 in met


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


def check_form(root):
    """Assert what the normal form promises of itself."""
    nodes = nodes_of(root)
    for node in nodes:
        assert node.shapes
        for shape in node.shapes:
            _check_shape(shape)
    finite = set()
    while ready := [node for node in nodes if node not in finite and any(_ends(s, finite) for s in node.shapes)]:
        finite.update(ready)
    assert len(finite) == len(nodes)


def _check_shape(shape):
    match shape:
        case Number():
            assert shape.closing() is not None
        case String(term, low, high):
            assert is_live(term, low, high)
        case Array():
            assert all(shape.prefix) and _within(shape.min_items, 0, shape.max_items)
            assert shape.rest or shape.max_items == len(shape.prefix)
            assert shape.contains or all(len(place) <= 1 for place in (*shape.prefix, shape.rest))
            assert not (shape.unique and shape.max_items in (0, 1))
        case Object():
            assert list(shape.reserved) == sorted({*shape.reserved, *(member.name for member in shape.properties)})
            fewest = sum(member.required for member in shape.properties) + bool(shape.required_extras)
            assert _within(max(fewest, shape.min_properties), 0, shape.max_properties)
            plain = [extra for extra in shape.extras if not extra.meets]
            keys = [key for extra in plain for key in _free_keys(shape, extra, 5)]
            assert all(sum(_fits(extra.keys, key) for extra in plain) == 1 for key in keys)
            assert len(keys) + len(shape.properties) >= min(shape.min_properties, 5)
            assert all(len(_free_keys(shape, extra, 5)) >= (5 if extra.meets else 1) for extra in shape.extras)
            assert all(any(extra.meets >> bit & 1 for extra in shape.extras) for bit in range(shape.required_extras))


def _free_keys(shape, extra, most):
    keys = strings(extra.keys.term, extra.keys.min_length, extra.keys.max_length)
    return list(islice((key for key in keys if key not in shape.reserved), most))


def _ends(shape, finite):
    """Whether the shape has a value that is made of values of the `finite` nodes."""
    if isinstance(shape, Object):
        return all(member.node in finite for member in shape.properties if member.required)
    if isinstance(shape, Array):
        places = (*shape.prefix, shape.rest)[: shape.min_items]
        return all(any(item.node in finite for item in place) for place in places)
    return True


def random_member(rng, node, depth=4):
    """A value put together from the node's parts. It may break a count or repeat an item: ask `allows`."""
    match shape := rng.choice(node.shapes):
        case Keyword(text):
            return json.loads(text)
        case Number():
            start = rng.choice(["", "-", "1", "2.", "0.", "3"])
            ending = shape.closing(start)
            return json.loads(shape.closing() if ending is None else start + ending)
        case String(term, low, high):
            return rng.choice(list(islice(strings(term, low, high), 4)))
    if depth == 0:
        return None
    if isinstance(shape, Array):
        length = min(shape.min_items + rng.randint(0, 3), 9 if shape.max_items is None else shape.max_items)
        places = [*shape.prefix, *[shape.rest] * length][:length]
        return [random_member(rng, rng.choice(place).node, depth - 1) for place in places]
    members = [(member.name, member.node) for member in shape.properties if member.required or rng.random() < 0.5]
    for extra in rng.choices(shape.extras, k=rng.randint(0, 3)) if shape.extras else ():
        members.append((rng.choice(_free_keys(shape, extra, 4)), extra.node))
    return {key: random_member(rng, member, depth - 1) for key, member in members}
