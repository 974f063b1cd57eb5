"""Specs that are costly to compile or to follow. Each is a function, because some take a while to write out."""

import json
from functools import reduce

from structout import Choice, Ebnf, JsonSchema, Lark, Regex, StructuralTag, Tools


def nested(depth, wrap, core):
    return reduce(lambda inner, level: wrap(inner, level), range(depth), core)


def defs(count, write, last):
    """A chain of definitions, in which `write` makes each from a reference to the next."""
    chain = {f"d{at}": write({"$ref": f"#/$defs/d{at + 1}"}) for at in range(count)}
    return {"$ref": "#/$defs/d0", "$defs": chain | {f"d{count}": last}}


def rules(count, write, last):
    return (
        "root ::= r0\n" + "".join(f"r{at} ::= {write(f'r{at + 1}')}\n" for at in range(count)) + f"r{count} ::= {last}"
    )


def tag(layout):
    return StructuralTag({"type": "structural_tag", "format": layout})


def text(value):
    return {"type": "const_string", "value": value}


def tools(count):
    parameters = [{"type": "object", "properties": {f"p{at}": {"type": "string"}}} for at in range(count)]
    return Tools([{"name": f"tool_{at}", "parameters": schema} for at, schema in enumerate(parameters)])


def triggered(count, triggers):
    tags = [{"begin": f"<f{at}>", "content": text("x"), "end": f"</f{at}>"} for at in range(count)]
    return tag({"type": "triggered_tags", "triggers": triggers, "tags": tags})


def record(names, member, **more):
    return {"type": "object", "properties": dict.fromkeys(names, member), **more}


def keys(count):
    return [f"k{at}" for at in range(count)]


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PRIMES = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47]

SPECS = {
    "arrays nested 20,000 deep": lambda: nested(20_000, lambda inner, _: {"type": "array", "items": inner}, True),
    "arrays nested 20,000 deep, as text": lambda: '{"items":' * 20_000 + "true" + "}" * 20_000,
    "arrays nested 120 deep": lambda: nested(120, lambda inner, _: {"type": "array", "items": inner}, INTEGER),
    "a constant nested 500 deep": lambda: {"const": nested(500, lambda inner, _: [inner], 0)},
    "oneOf nested 24 deep": lambda: nested(24, lambda inner, at: {"oneOf": [inner, {"required": [f"k{at}"]}]}, STRING),
    "oneOf nested 24 deep, twice over": lambda: defs(24, lambda ref: {"oneOf": [ref, {"items": ref}]}, INTEGER),
    "40 allOf of oneOf keys": lambda: {
        "allOf": [{"oneOf": [{"required": [f"a{at}"]}, {"required": [f"b{at}"]}]} for at in range(40)]
    },
    "40 allOf of oneOf patterns": lambda: {
        "type": "string",
        "allOf": [{"oneOf": [{"pattern": f"a{at}"}, {"pattern": f"b{at}"}]} for at in range(40)],
    },
    "a chain of 40 allOf with a oneOf in each": lambda: nested(
        40,
        lambda inner, at: {"allOf": [inner, {"oneOf": [record([f"a{at}"], STRING), {"required": [f"b{at}"]}]}]},
        True,
    ),
    "a reference to itself": lambda: {"$ref": "#"},
    "its own negation": lambda: {"not": {"$ref": "#"}},
    "a chain of 20,000 references": lambda: defs(20_000, lambda ref: ref, INTEGER),
    "references that double 60 times": lambda: defs(60, lambda ref: record("ab", ref, required=["a", "b"]), INTEGER),
    "an enum of a million strings": lambda: {"enum": [f"v{at}" for at in range(1_000_000)]},
    "an enum of 300,000 strings": lambda: {"enum": [f"v{at}" for at in range(300_000)]},
    "an enum of 100,000 numbers": lambda: {"enum": [at * 7.5 for at in range(100_000)]},
    "an enum of 50,000 objects": lambda: {"enum": [{"k": at} for at in range(50_000)]},
    "oneOf 5,000 constants": lambda: {"oneOf": [{"const": at} for at in range(5000)]},
    "anyOf 5,000 records": lambda: {"anyOf": [record([key], INTEGER, required=[key]) for key in keys(5000)]},
    "a constant of three megabytes": lambda: {"const": "ab" * 1_500_000},
    "minItems of a billion": lambda: {"type": "array", "minItems": 10**9},
    "minLength of a billion": lambda: {"type": "string", "minLength": 10**9, "pattern": "^(ab)*$"},
    "minProperties of a billion": lambda: {"type": "object", "minProperties": 10**9},
    "minContains of a billion": lambda: {"type": "array", "contains": INTEGER, "minContains": 10**9},
    "a billion unique items": lambda: {"type": "array", "items": INTEGER, "uniqueItems": True, "minItems": 10**9},
    "a billion spaces": lambda: JsonSchema({"type": "array"}, max_whitespace=10**9),
    "a bound of 4,000 digits": lambda: {"type": "integer", "minimum": 10**4000 // 7},
    "a tiny step between huge bounds": lambda: {"type": "number", "multipleOf": 7e-300, "maximum": 1e308},
    "multiples of 15 primes": lambda: {"type": "integer", "oneOf": [{"multipleOf": prime} for prime in PRIMES]},
    "14 independent dependentRequired": lambda: {
        "type": "object",
        "dependentRequired": {f"a{at}": [f"b{at}"] for at in range(14)},
    },
    "30 overlapping patternProperties": lambda: {
        "type": "object",
        "patternProperties": {f"x{at}y": {"minLength": at} for at in range(30)},
    },
    "20 contains": lambda: {"type": "array", "allOf": [{"contains": {"const": at}} for at in range(20)]},
    "30,000 optional keys": lambda: record(keys(30_000), INTEGER),
    "200 required keys in any order": lambda: JsonSchema(
        record(keys(200), INTEGER, required=keys(200)), key_order="any"
    ),
    "50,000 misspelt keywords": lambda: {f"requried{at}": [] for at in range(50_000)},
    "a regex with 2**41 states": lambda: Regex("(a|b)*a(a|b){40}"),
    "a pattern with 2**41 states": lambda: {"type": "string", "pattern": "^(a|b)*a(a|b){40}$"},
    "a regex that is empty after 2**31 states": lambda: Regex("(?=(?:a|b)*a(?:a|b){30}$)(?:a|b)*b(?:a|b){30}"),
    "nested counted repeats": lambda: Regex("(((a{1,1000}b){1,1000}c){1,1000}d){1,1000}"),
    "nested exact repeats": lambda: Regex("(((ab){1000}c){1000}d){1000}"),
    "ambiguous counted repeats": lambda: Regex(r"((\w{1,50}\s?){1,50}\.?){1,50}"),
    "a window of 2,000 characters": lambda: Regex(r"(?s).*[a-m].{2000}"),
    "5,000 optional letters": lambda: Regex("[a-z]?[a-y]?" * 2500),
    "2,000 lookaheads": lambda: Regex("".join(f"(?=.*x{at})" for at in range(2000)) + ".*"),
    "10,000 Unicode classes": lambda: Regex(r"\p{L}\P{N}" * 5000),
    "50,000 nested groups": lambda: Regex("(" * 49_000 + "a" + ")" * 49_000),
    "a regex of a megabyte": lambda: Regex("a" * 1_000_000),
    "400,000 choices": lambda: Choice([f"c{at}" for at in range(400_000)]),
    "2,000 choices that extend one another": lambda: Choice(["a" * length for length in range(1, 2000)]),
    "50,000 nested parentheses in GBNF": lambda: Ebnf("root ::= " + "(" * 50_000 + '"a"' + ")" * 50_000),
    "50,000 nested parentheses in Lark": lambda: Lark("start: " + "(" * 50_000 + '"a"' + ")" * 50_000),
    "a chain of 50,000 rules": lambda: Ebnf(rules(50_000, lambda rule: f'"a" {rule}', '"b"')),
    "a ring of 5,000 rules": lambda: Ebnf(rules(5000, lambda rule: f'{rule} "a" | "b"', '"(" root ")"')),
    "rules that double 60 times": lambda: Ebnf(rules(60, lambda rule: f"{rule} {rule}", "[ab]")),
    "optional rules that double 60 times": lambda: Ebnf(rules(60, lambda rule: f'{rule}? "c"? {rule}?', "[ab]")),
    "a rule repeated a billion times": lambda: Ebnf('root ::= ("(" root? ")"){1,1000000000}'),
    "a rule that never ends": lambda: Ebnf("root ::= root"),
    "an ambiguous grammar": lambda: Ebnf("root ::= root root root | root root | [a-z ]"),
    "20,000 tools": lambda: tools(20_000),
    "1,000 tools": lambda: tools(1000),
    "5,000 tags": lambda: triggered(5000, ["<f"]),
    "2,000 triggers": lambda: triggered(2000, [f"<f{at}>" for at in range(2000)]),
    "tags nested 200 deep": lambda: tag(nested(200, lambda inner, _: {"type": "plus", "content": inner}, text("a"))),
    "tags repeated a billion times": lambda: tag(
        nested(
            3,
            lambda inner, _: {
                "type": "repeat",
                "min": 0,
                "max": 1000,
                "content": {"type": "sequence", "elements": [inner, text("a")]},
            },
            {"type": "json_schema", "json_schema": INTEGER},
        )
    ),
    "free text without 20,000 words": lambda: tag(
        {"type": "any_text", "excludes": [f"w{at}w" for at in range(20_000)]}
    ),
}

TREE = {"anyOf": [{"type": "array", "items": {"$ref": "#"}, "maxItems": bound} for bound in (2, 3)] + [INTEGER]}

# A spec, and a text that it allows.
TEXTS = {
    "arrays nested 5,000 deep": lambda: (True, "[" * 5000 + "]" * 5000),
    "objects nested 3,000 deep": lambda: (True, '{"a":' * 3000 + "1" + "}" * 3000),
    "an undecided union nested 2,000 deep": lambda: (TREE, "[" * 2000 + "]" * 2000),
    "unique items nested 1,000 deep": lambda: (
        {"type": "array", "items": {"$ref": "#"}, "uniqueItems": True},
        "[" * 1000 + "]" * 1000,
    ),
    "3,000 distinct keys": lambda: ({"type": "object"}, json.dumps(dict.fromkeys(keys(3000), 0))),
    "parentheses nested 5,000 deep": lambda: (Ebnf('root ::= "(" root? ")"'), "(" * 5000 + ")" * 5000),
    "a window of 200 characters": lambda: (Regex(r"(?s).*[a-m].{200}"), "hazy days " * 40 + "h" * 201),
    "a regex with 2**41 states": lambda: (Regex("(a|b)*a(a|b){40}"), "abbabaaab" * 200 + "a" * 41),
    "ambiguous counted repeats": lambda: (Regex(r"(([a-z]{1,20} ?){1,20}\.?){1,20}"), "all work and no play " * 10),
}
