import json
import math
import pickle
import random
import struct
import sys
from decimal import Decimal
from fractions import Fraction
from itertools import product

import jsonschema_rs
import pytest

from structout.pattern.automaton import edges, follow, matches, reachable
from structout.pattern.search import shortest
from structout.pattern.terms import NOTHING, concat, literal
from structout.schema.numbers import Number, exact

ALPHABET = "0123456789.-+eE"
BOUNDS = [0, 1, 5, 9, 10, 12, 99, 100, 255, 1000, 0.1, 0.5, 0.25, 1.5, 2.75, 19.99, 0.001, 1e-5, 2.5e-7, 1e-30, 5e-324]
BOUNDS += [2**31 - 1, 10**15, 2**53 - 1, 2**53 + 1, 2**63 - 1, 2**64, 2**128, 1e21, 1e23, 3.4e38, sys.float_info.max]
STEPS = [1, 2, 3, 5, 7, 10, 15, 20, 500, 1000, 1024, 0.1, 0.01, 0.5, 0.2, 0.05, 0.25, 0.3, 1.5, 1e-8, 3e-6, 1e-20, 1e22]


def number(schema):
    low = schema.get("exclusiveMinimum", schema.get("minimum"))
    high = schema.get("exclusiveMaximum", schema.get("maximum"))
    low, high, step = (None if value is None else exact(value) for value in (low, high, schema.get("multipleOf")))
    off_steps = frozenset(exact(part["multipleOf"]) for part in schema.get("not", {}).get("anyOf", []))
    is_open = "exclusiveMinimum" in schema, "exclusiveMaximum" in schema
    return Number(low, high, *is_open, schema.get("type") == "integer", step, off_steps)


def random_schema(rng):
    schema = {"type": rng.choice(["number", "number", "integer"])}
    pool = BOUNDS if rng.random() < 0.5 else [*BOUNDS[:18], round(rng.uniform(0, 300), rng.randrange(5))]
    low, high = sorted(rng.choice(pool) * rng.choice([1, 1, -1]) for _ in range(2))
    if rng.random() < 0.7:
        schema[rng.choice(["minimum", "exclusiveMinimum"])] = low
    if rng.random() < 0.7:
        schema[rng.choice(["maximum", "exclusiveMaximum"])] = high
    if rng.random() < 0.5:
        schema["multipleOf"] = rng.choice(STEPS)
    if rng.random() < 0.2:
        schema["not"] = {"anyOf": [{"multipleOf": step} for step in rng.sample(STEPS[:20], rng.randint(1, 2))]}
    return schema


def holds(schema, value, read=exact):
    """Whether the value is valid, if the schema's bounds are read by `read`."""
    tests = {
        "type": lambda name: name == "number" or value == int(value),
        "minimum": lambda bound: value >= read(bound),
        "maximum": lambda bound: value <= read(bound),
        "exclusiveMinimum": lambda bound: value > read(bound),
        "exclusiveMaximum": lambda bound: value < read(bound),
        "multipleOf": lambda step: exact(value) % exact(step) == 0,
        "not": lambda rule: not any(holds(part, value) for part in rule["anyOf"]),
    }
    return all(tests[keyword](argument) for keyword, argument in schema.items())


def javascript(value):
    """What JSON.stringify writes for a double."""
    if value == 0 or 1e-6 <= abs(value) < 1e21:
        return format(Decimal(repr(value + 0.0)).normalize(), "f")
    return repr(value).replace("e-0", "e-")


def walk(shape, rng):
    """A random allowed text. On the way, `closing` must agree with itself one character later."""
    text, patience = "", rng.choice([0.5, 0.9, 1])
    while True:
        endings = {char: ending for char in ALPHABET if (ending := shape.closing(text + char)) is not None}
        ending = shape.closing(text)
        assert shape.allows(text + ending)
        assert not ending or len(ending) == 1 + min(map(len, endings.values())), text
        if not ending and (not endings or rng.random() > patience):
            return text
        digits = [char for char in endings if char.isdigit()]
        # The least and the greatest digit follow the bounds.
        text += rng.choice([digits[0], digits[-1]] if digits and rng.random() < 0.6 else list(endings))


@pytest.mark.parametrize("seed", range(4))
def test_every_allowed_text_is_valid_for_every_reader(seed):
    rng = random.Random(seed)
    for schema in (random_schema(rng) for _ in range(100)):
        shape = number(schema)
        assert shape.term.plain
        assert shape.is_empty == (shape.closing() is None), schema
        for text in () if shape.is_empty else (walk(shape, rng) for _ in range(5)):
            assert matches(shape.term, text)
            assert math.isfinite(float(text))
            assert holds(schema, Fraction(text)), (schema, text)
            if schema.get("minimum", 0) != schema.get("maximum"):
                assert holds(schema, float(text), read=float), (schema, text)
                assert holds(schema, json.loads(text), read=lambda bound: bound), (schema, text)


def test_an_independent_validator_agrees():
    rng = random.Random(5)
    for schema in (random_schema(rng) for _ in range(150)):
        shape = number(schema)
        # Where only multiples past 2**53 are left, a reader of doubles cannot judge them.
        beyond_doubles = (shape.step or shape.off_steps) and max(
            shape.step or 0, shape.low or 0, -(shape.high or 0)
        ) > 2**52
        if not shape.is_empty and not beyond_doubles:
            validator = jsonschema_rs.Draft202012Validator(schema)
            for text in (walk(shape, rng) for _ in range(3)):
                assert validator.is_valid(json.loads(text)), (schema, text)


SHORT_TEXTS = [
    f"{sign}{whole}{fraction}"
    for sign, whole, fraction in product(
        ["", "-"],
        [*range(22), 98, 99, 100, 101, 254, 255, 256, 1000],
        ["", ".0", ".1", ".5", ".25", ".50", ".99", ".001"],
    )
]


def test_short_texts_are_allowed_exactly_if_they_are_valid():
    rng = random.Random(6)
    values = [Fraction(text) for text in SHORT_TEXTS]
    for schema in (random_schema(rng) for _ in range(150)):
        shape = number(schema)
        for text, value in zip(SHORT_TEXTS, values, strict=True):
            spelled = not shape.integer or ("." not in text and text != "-0")
            assert shape.allows(text) == (spelled and holds(schema, value)), (schema, text)


def test_what_python_and_javascript_write_is_allowed():
    rng = random.Random(7)
    for schema in (random_schema(rng) for _ in range(200)):
        schema = {key: value for key, value in schema.items() if key not in ("type", "multipleOf", "not")}
        shape = number(schema)
        values = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(10)]
        values += [rng.uniform(-10, 10) * 10.0 ** rng.randint(-9, 22) for _ in range(20)]
        values += [math.nextafter(bound, way) for bound in schema.values() for way in (-math.inf, bound, math.inf)]
        for value in filter(math.isfinite, [0.0, -0.0, *values]):
            if holds(schema, exact(value)) and holds(schema, value, float) and holds(schema, value, lambda b: b):
                assert shape.allows(json.dumps(value)), (schema, value)
                assert shape.allows(javascript(value)), (schema, value)


def test_written_multiples_are_allowed():
    rng = random.Random(8)
    for step, _ in product(STEPS[:-1], range(40)):
        value = exact(step) * rng.randint(-(10 ** rng.randrange(10)), 10 ** rng.randrange(10))
        shape = Number(step=exact(step))
        assert shape.allows(json.dumps(float(value))), (step, value)
        assert shape.allows(javascript(float(value))), (step, value)


def test_the_term_and_the_arithmetic_agree_where_both_apply():
    rng = random.Random(9)
    for schema in (random_schema(rng) for _ in range(300)):
        schema.pop("not", None)
        shape = number(schema | {"multipleOf": rng.choice([2, 5, 10, 20, 500, 1, 0.1, 0.01, 0.05, 0.2, 1e-8])})
        assert shape.regular
        if shape.is_empty or shape.low == shape.high is not None:
            continue
        text = walk(shape, rng)
        for start in {text[:end] + digit for end in range(1, len(text) + 1) for digit in ("", rng.choice("0159"))}:
            if matches(Number().term, start + "0") or matches(shape.term, start):
                found, expected = shape._texts._search(start), shortest(follow(shape.term, start))
                assert (found and len(found)) == (expected and len(expected)), (schema, start)


@pytest.mark.parametrize("text", ["1e-07", "1.5e+300", "1e-7", "1E5", "-0.0", "3.0", "3.50", "5e-324", "1e308"])
def test_usual_spellings(text):
    assert Number().allows(text)
    assert Number(low=Fraction(0)).allows(text)
    assert not Number(integer=True).allows(text)


@pytest.mark.parametrize(
    "text",
    ["", "-", "01", "1.", ".5", "+1", "1e", "1e971", "1.8e308", "1e-400", "1" * 22, "0." + "1" * 23, "１", "1_0"],
)
def test_what_is_no_number(text):
    assert not Number().allows(text)
    assert not Number(off_steps=frozenset([Fraction(7)])).allows(text)


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        (1e308, ["1e308", "1e+308"]),
        (2**64, ["18446744073709551616"]),
        (2**53 + 1, ["9007199254740993"]),
        (3**200, [str(3**200)]),
        (0.1, ["0.1", "0.10"]),
        (-2.0, ["-2", "-2.0"]),
        (0, ["0", "0.0", "-0.0"]),
        (5e-324, ["5e-324"]),
        (0.1 + 0.2, ["0.30000000000000004"]),
        (Fraction("0." + "123" * 12), ["0." + "123" * 12]),
    ],
)
def test_a_constant_can_be_written(value, texts):
    value = exact(value)
    for shape in (Number(value, value), Number(value, value, step=abs(value) or None)):
        assert shape.regular
        assert all(map(shape.allows, texts))
    assert Number(value, value, integer=True).closing() == (str(value) if value.denominator == 1 else None)
    assert Number(value, value, low_open=True).is_empty


@pytest.mark.parametrize(
    ("schema", "allowed", "forbidden"),
    [
        ({"exclusiveMaximum": 1}, "0.9999999999999999", "0.99999999999999999"),
        ({"exclusiveMinimum": 0}, "5e-324", "1e-324"),
        ({"maximum": 2**63 - 1}, "9223372036854775807", "9223372036854775807.0"),
        ({"type": "integer", "maximum": 2**128}, str(2**128), str(2**128 + 1)),
        ({"type": "integer", "maximum": sys.float_info.max}, "9" * 21, "1" * 22),
        ({"type": "integer", "minimum": 1e30}, "2" + "0" * 30, "9" * 30),
        ({"type": "integer", "multipleOf": 3}, "9007199254740990", "9007199254740993"),
        ({"type": "integer", "multipleOf": 1e-8}, "9007199254740993", "1.5"),
        ({"not": {"anyOf": [{"multipleOf": 1}]}}, "1.00000000000001", "1.00000000000000001"),
        ({"multipleOf": 0.01}, "19.990", "19.991"),
    ],
)
def test_edges(schema, allowed, forbidden):
    assert number(schema).allows(allowed)
    assert not number(schema).allows(forbidden)


def test_a_price_cannot_be_led_into_an_exponent():
    assert Number(step=exact(0.01)).closing("3.141") is None
    assert Number(step=exact(0.25)).closing("1.3") is None
    assert Number(step=exact(0.25)).closing("1.7") == "5"


@pytest.mark.parametrize(
    "schema",
    [
        {"minimum": 2, "maximum": 1},
        {"minimum": 10**400},
        {"exclusiveMinimum": sys.float_info.max},
        {"exclusiveMinimum": 1, "exclusiveMaximum": math.nextafter(1, 2)},
        {"type": "integer", "minimum": 0.1, "maximum": 0.9},
        {"minimum": 8, "maximum": 13, "multipleOf": 7},
        {"type": "integer", "not": {"anyOf": [{"multipleOf": 0.5}]}},
        {"multipleOf": 6, "not": {"anyOf": [{"multipleOf": 3}]}},
    ],
)
def test_empty(schema):
    assert number(schema).is_empty
    assert number(schema).closing() is None


def test_bounds_past_every_double_are_no_bounds():
    assert Number(Fraction(-(10**5000)), Fraction(10**5000)).allows("1e308")
    assert Number(step=Fraction(10**5000)).closing() == "0"
    assert Number(Fraction(1, 10**5000)).allows("5e-324")


def test_an_intersection_allows_what_both_do():
    rng = random.Random(10)
    for _ in range(100):
        a, b = number(random_schema(rng)), number(random_schema(rng))
        common = a.intersect(b)
        assert common == b.intersect(a)
        for text in rng.sample(SHORT_TEXTS, 100):
            assert common.allows(text) == (a.allows(text) and b.allows(text)), (a, b, text)


def test_terms_have_few_states_and_no_dead_ones():
    for shape, most in [(Number(integer=True), 25), (Number(), 170), (number({"minimum": 0, "maximum": 100}), 170)]:
        states = list(reachable(shape.term))
        assert len(states) <= most
        assert all(state.nullable or edges(state) for state in states)
    assert Number(Fraction(2), Fraction(1)).term is NOTHING


def test_a_number_is_a_value():
    shape = number({"minimum": 0.1, "multipleOf": 0.3})
    assert shape.allows("0.3")
    twin = pickle.loads(pickle.dumps(shape))
    assert twin == shape
    assert hash(twin) == hash(shape)
    assert twin.term is shape.term


def test_exact_reads_a_float_as_it_was_written():
    assert exact(0.1) == Fraction(1, 10)
    assert exact(1e23) == 10**23
    assert exact(2**64 + 1) == 2**64 + 1


@pytest.mark.parametrize("integer", [False, True])
def test_a_constant_has_the_texts_of_its_term(integer):
    rng, constants = random.Random(0), 0
    values = [*BOUNDS, 1e-4, 10**15 - 1, 0.1 + 0.2, 123456789.012345, 99999999999999.9, 0.000123456789012345]
    values += [round(rng.uniform(0, 10 ** rng.randrange(15)), rng.randrange(8)) for _ in range(60)]
    for value in (exact(value) * sign for value in values for sign in (1, -1)):
        shape = Number(value, value, integer=integer)
        if (constant := shape.as_constant()) is None:
            continue
        # Two terms have the same texts if no text leads to a pair of which only one may end.
        pending, seen = [("", concat(literal(constant[0]), constant[1]), shape.term)], set()
        for text, ours, theirs in pending:
            assert ours.nullable == theirs.nullable == shape.allows(text), (value, text)
            for char in ALPHABET:
                if (pair := (follow(ours, char), follow(theirs, char))) not in seen:
                    seen.add(pair)
                    pending.append((text + char, *pair))
        constants += 1
    assert constants > 30
