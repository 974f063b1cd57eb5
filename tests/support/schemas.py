"""Seeded random schemas that use every keyword, and values that nearly satisfy them.

Keys, words and numbers come from small pools, so that keywords collide and random values often decide them.
"""

from random import Random

import jsonschema_rs

KEYS = ["a", "b", "c", "ab", "x1"]
WORDS = ["", "a", "b", "ab", "abc", "x1", "é", 'q"\n', "2024-02-29", "10.0.0.1"]
NUMBERS = [-2, -1, 0, 1, 2, 3, 4, 6, 0.5, 1.5, -2.5]
PATTERNS = ["^a", "b", "^[a-c]$", "[0-9]$", "^(ab|c)+$", "^(?!a)", "^..$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def validator(schema):
    """An independent judge."""
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True)


def random_schema(rng: Random, depth=3):
    """A schema of draft 2020-12. It may be recursive, and it may have no value."""
    schema = _Writer(rng).keywords(depth, may_refer=False)
    if "#/$defs/shared" in str(schema):
        schema["$defs"] = {"shared": _Writer(rng).keywords(min(depth, 2), may_refer=False)}
    return schema


class _Writer:
    def __init__(self, rng):
        self.rng = rng

    def schema(self, depth, may_refer=True, kind=None):
        """`may_refer` holds only inside a property or an item, so that no reference leads back to the same value."""
        roll = self.rng.random()
        if roll < 0.06:
            return roll < 0.03
        if roll < 0.14 and may_refer:
            return {"$ref": self.rng.choice(["#", "#/$defs/shared"])}
        return self.keywords(depth, may_refer, kind)

    def keywords(self, depth, may_refer, kind=None):
        rng = self.rng
        if kind is None or rng.random() < 0.15:
            kind = rng.choice(TYPES[:5] if depth <= 0 else [*TYPES[2:], "array", "object", "object"])
        schema = {}
        if rng.random() < 0.6:
            schema["type"] = kind if rng.random() < 0.8 else sorted({kind, rng.choice(TYPES)})
        options = self._assertions(kind, depth - 1)
        schema |= {
            keyword: options[keyword]() for keyword in rng.sample(list(options), rng.randint(0, 3) if options else 0)
        }
        if rng.random() < (0.3 if depth <= 0 else 0.06):
            values = [random_value(rng, 1, kind) for _ in range(rng.randint(1, 3))]
            schema |= {"enum": values} if len(values) > 1 else {"const": values[0]}
        while depth > 0 and rng.random() < 0.4:
            schema |= self._applicator(lambda: self.schema(depth - 1, may_refer, kind), kind, depth)
        if "contains" in schema:
            schema |= {keyword: rng.randint(0, 2) for keyword in ("minContains", "maxContains") if rng.random() < 0.3}
        return schema

    def _assertions(self, kind, depth):
        rng = self.rng

        def member():
            return self.schema(depth)

        def sizes(noun):
            return {f"min{noun}": lambda: rng.randint(0, 3), f"max{noun}": lambda: rng.randint(0, 4)}

        if kind in ("integer", "number"):
            bounds = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
            return dict.fromkeys(bounds, lambda: rng.choice(NUMBERS)) | {"multipleOf": lambda: rng.choice([0.5, 2, 3])}
        if kind == "string":
            return sizes("Length") | {
                "pattern": lambda: rng.choice(PATTERNS),
                "format": lambda: rng.choice(["date", "ipv4", "colour"]),
            }
        if kind == "array":
            prefix = {"prefixItems": lambda: [member() for _ in range(rng.randint(1, 2))]}
            return sizes("Items") | prefix | {"items": member, "contains": member, "uniqueItems": lambda: True}
        if kind == "object":
            return sizes("Properties") | {
                "properties": lambda: {key: member() for key in self._keys(3)},
                "required": lambda: self._keys(2),
                "patternProperties": lambda: {pattern: member() for pattern in rng.sample(PATTERNS, rng.randint(1, 2))},
                "additionalProperties": lambda: rng.random() < 0.6 and member(),
                "propertyNames": lambda: self.schema(min(depth, 1), False, "string"),
                "dependentRequired": lambda: {key: self._keys(2) for key in self._keys(2)},
            }
        return {}

    def _applicator(self, alike, kind, depth):
        rng = self.rng
        keyword = rng.choice(
            ["allOf", "anyOf", "oneOf", "oneOf", "not", "if", "properties", "unevaluated", "dependent"]
        )
        if keyword.endswith("Of"):
            return {keyword: [alike() for _ in range(rng.randint(1, 3))]}
        if keyword == "if":
            return {"if": alike()} | {branch: alike() for branch in ("then", "else") if rng.random() < 0.7}
        if keyword == "unevaluated" and kind in ("array", "object"):
            noun = "Items" if kind == "array" else "Properties"
            return {f"unevaluated{noun}": rng.random() < 0.5 and self.schema(depth - 1)}
        if keyword == "dependent" and kind == "object":
            return {"dependentSchemas": {key: alike() for key in self._keys(2)}}
        if keyword == "properties" and kind == "object":
            return {"properties": self._assertions(kind, depth - 1)["properties"]()}
        return {"not": alike()}

    def _keys(self, most):
        return self.rng.sample(KEYS, self.rng.randint(1, most))


def random_value(rng: Random, depth=2, kind=None):
    match kind or rng.choice(TYPES if depth > 0 else [*TYPES[:5], "string", "integer"]):
        case "null":
            return None
        case "boolean":
            return rng.random() < 0.5
        case "integer" | "number":
            return rng.choice(NUMBERS)
        case "string":
            return rng.choice(WORDS)
        case "array":
            return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 4))]
    return {key: random_value(rng, depth - 1) for key in rng.sample([*KEYS, "z"], rng.randint(0, 4))}


def mutate(rng: Random, value):
    """A copy of the value with one part added, removed, repeated or changed."""
    roll = rng.random()
    if isinstance(value, dict) and roll < 0.9:
        key = rng.choice([*value, *value, *KEYS, "z"])
        if key in value and roll < 0.3:
            return {name: member for name, member in value.items() if name != key}
        return value | {key: mutate(rng, value[key]) if key in value else random_value(rng, 1)}
    if isinstance(value, list) and value and roll < 0.9:
        i = rng.randrange(len(value))
        middle = rng.choice([[], [mutate(rng, value[i])], [value[i]] * 2, [value[i], random_value(rng, 1)]])
        return value[:i] + middle + value[i + 1 :]
    return random_value(rng, 1)


def near_misses(rng: Random, schema, count=60):
    """Pairs of a value and whether it is valid. Once a valid value is found, most are a small change from one."""
    is_valid = validator(schema).is_valid
    valid = []
    for _ in range(count):
        value = mutate(rng, rng.choice(valid)) if valid and rng.random() < 0.65 else random_value(rng)
        if (verdict := is_valid(value)) and isinstance(value, dict | list):
            valid.append(value)
        yield value, verdict
