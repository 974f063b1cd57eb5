"""Schemas as programs write them, and schemas that bar what they offer."""

import json

import jsonschema
import pytest

from structout.errors import GrammarError
from structout.schema.compile import normalize
from structout.schema.dialects import ALL_KEYWORDS
from tests.support.forms import allows

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
VALUES = [
    *(None, True, 0, -1, 1.5, "", "a", "abcd", "2024-02-29"),
    *([], [1], ["a"], [1, "a"], [None], [[1]], {}, {"a": 1}, {"a": "a"}, {"a": None}, {"a": [1]}, {"a": ["a"]}),
    *({"a": 1, "b": 1}, {"a": 1, "b": "a"}, {"a": [1], "b": "a"}, {"a": [1], "b": 1}, {"a": {"a": 1}}, {"b": ["a"]}),
]


def record(**properties):
    return {"type": "object", "properties": properties}


def listing(items, **more):
    return {"type": "array", "items": items, **more}


def assert_means(written, meant):
    """It compiles with a warning, and allows what a validator allows for the standard schema."""
    parsed = json.loads(json.dumps(written))
    root, unenforced, warnings = normalize(parsed)
    assert warnings and not unenforced and parsed == written
    judge = jsonschema.Draft202012Validator(meant, format_checker=jsonschema.FormatChecker())
    assert [json.dumps(value) for value in VALUES if allows(root, value) != judge.is_valid(value)] == []


@pytest.mark.parametrize(
    ("names", "meant"),
    [
        (["STRING", "String", "str", "TEXT", "varchar", "character varying", "timestamp", " string"], STRING),
        (["INTEGER", "int", "int64", "i32", "long", "BIGINT", "INT(11)"], INTEGER),
        (["NUMBER", "float", "float64", "double precision", "DECIMAL(10, 2)", "int | float"], {"type": "number"}),
        (["BOOLEAN", "bool"], {"type": "boolean"}),
        (["NULL", "None"], NULL),
        (["OBJECT", "dict", "HashMap", "Dict[str, Any]"], {"type": "object"}),
        (["ARRAY", "list", "tuple", "ArrayList", "List[Address]"], {"type": "array"}),
        (["any", "TYPE_UNSPECIFIED", "interface{}", ["any", "null"]], {}),
        (["uint", "u64"], INTEGER | {"minimum": 0}),
        (["uint8", "u8"], INTEGER | {"minimum": 0, "maximum": 255}),
        (["VARCHAR(3)"], STRING | {"maxLength": 3}),
        (["date"], STRING | {"format": "date"}),
        ([["date", "text"]], STRING),
        (["List[str]", "string[]", "[]string", "Array<String>", "tuple[str, ...]"], listing(STRING)),
        (["list[list[int]]", "int[][]"], listing(listing(INTEGER))),
        (["Tuple[int, str]"], listing(False, prefixItems=[INTEGER, STRING], minItems=2)),
        (["dict[str, int]", "Map<String, Integer>"], {"type": "object", "additionalProperties": INTEGER}),
        (["Optional[str]", "str | None", "string?", ["STRING", "NULL"], ["string", None]], {"anyOf": [STRING, NULL]}),
    ],
)
def test_a_type_by_another_name(names, meant):
    for name in names:
        assert_means({"type": name}, meant)
        assert_means(record(a={"type": name, "title": "A"}), record(a=meant))


@pytest.mark.parametrize("name", ["integr", "strng", "INTEGR", "Address", "List[", "int[str]", "", 3, ["int", "flaot"]])
def test_a_mistyped_type_is_refused(name):
    with pytest.raises(GrammarError, match="is not a type") as caught:
        normalize({"type": name})
    assert caught.value.pointer == ("/type/1" if isinstance(name, list) else "/type")


@pytest.mark.parametrize("keyword", sorted(ALL_KEYWORDS - {"type", "const"} | {"then", "else", "additionalItems"}))
def test_a_null_keyword_is_absent(keyword):
    base = {"if": STRING, "minimum": 0, "maxItems": 1, "maxLength": 1, "maxProperties": 1}
    assert_means(base | {keyword: None}, {word: value for word, value in base.items() if word != keyword})


ROOMS = listing({"$ref": "#/$defs/Room"}) | {"$defs": {"Room": INTEGER}}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"type": None, "anyOf": [STRING, INTEGER]}, {"anyOf": [STRING, INTEGER]}),
        ({"type": None, "enum": None}, {}),
        ({"anyOf": [STRING, {"type": None}]}, {"anyOf": [STRING, NULL]}),
        (STRING | {"const": None, "enum": None}, STRING),
        ({"type": "ARRAY", "minItems": "2", "nullable": True}, {"type": ["array", "null"], "minItems": 2}),
        ({"type": "List[str]", "items": INTEGER}, listing(INTEGER)),
        ({"properties": [], "patternProperties": [], "dependentRequired": [], "required": {}}, {}),
        (record(a=[]) | {"additionalProperties": False}, record(a={}) | {"additionalProperties": False}),
        ({"additionalProperties": [], "anyOf": [[], STRING]}, {}),
        (listing([], prefixItems=[INTEGER]), listing({}, prefixItems=[INTEGER])),
        (record(a=ROOMS), record(a=listing(INTEGER))),
        (record(a=ROOMS, b=ROOMS | {"$defs": {"Room": STRING}}), record(a=listing(INTEGER), b=listing(STRING))),
        (record(a=ROOMS, b={"$ref": "#/$defs/Room"}), record(a=listing(INTEGER), b=INTEGER)),
        (record(a={"$ref": "#/definitions/A", "definitions": {"A": INTEGER}}), record(a=INTEGER)),
        (record(a=INTEGER, b={"$ref": "1/a"}), record(a=INTEGER, b=INTEGER)),
        (record(a=STRING, b=listing({"$ref": "2/a"})), record(a=STRING, b=listing(STRING))),
        (record(a={"$ref": "2"}), record(a={"$ref": "#"})),
        (record(a={"$ref": "$defs/A"}) | {"$defs": {"A": INTEGER}}, record(a=INTEGER)),
        (record(a={"$ref": "#definitions/A"}) | {"definitions": {"A": INTEGER}}, record(a=INTEGER)),
    ],
)
def test_what_has_one_meaning_is_read_so(written, meant):
    assert_means(written, meant)


def test_a_reference_that_the_standard_resolves_is_left_alone():
    root, _, warnings = normalize(record(a=ROOMS) | {"$defs": {"Room": STRING}})
    assert allows(root, {"a": ["a"]}) and not allows(root, {"a": [1]}) and not warnings
    root, _, warnings = normalize(record(a=INTEGER, b={"$ref": "1/a"}), registry={"1/a": STRING})
    assert allows(root, {"b": "a"}) and not warnings


@pytest.mark.parametrize(
    "schema",
    [
        record(a=ROOMS, b=ROOMS | {"$defs": {"Room": STRING}}, c={"$ref": "#/$defs/Room"}),
        record(c={"$ref": "1/gone"}),
        record(c={"$ref": "3/properties"}),
    ],
)
def test_a_reference_with_no_target_or_two_is_refused(schema):
    with pytest.raises(GrammarError) as caught:
        normalize(schema)
    assert caught.value.pointer == "/properties/c/$ref"


def test_a_habit_gets_one_warning():
    schema = record(**{f"key{i}": {"type": "STRING"} for i in range(40)}, last={"maxLenght": 1})
    habit, slip = normalize(schema).warnings
    assert "/properties/key0/type" in habit and "maxLength" in slip


@pytest.mark.parametrize("word", ["propertys", "propertes", "property", "patternPropertys", "dependencys", "itens"])
def test_a_misspelt_keyword_gets_a_warning(word):
    (warning,) = normalize({"type": "object", word: {}}).warnings
    assert f"{word!r} has no effect" in warning and "did you mean" in warning


CLOSED = record(a=INTEGER) | {"additionalProperties": False}


@pytest.mark.parametrize(
    ("schema", "warning"),
    [
        ({"type": ["string", "null"], "enum": ["a"]}, "null is offered, but 'enum' bars it"),
        ({"type": ["string", "null"], "const": "a"}, "null is offered, but 'const' bars it"),
        ({"anyOf": [STRING, NULL], "enum": ["a"]}, "null is offered"),
        ({"type": ["string", "null"], "allOf": [{"enum": ["a"]}]}, "null is offered"),
        (STRING | {"enum": ["a", None]}, "the enum lists null, but 'type' bars it"),
        (record(a=listing(STRING, enum=["a"])), "'a' can never be written, as all values are ruled out by enum"),
        (record(a=INTEGER | {"minimum": 2, "maximum": 1}), "(at /properties/a)"),
        (record(a=record() | {"required": ["b"], "additionalProperties": False}), "'a' can never be written"),
        ({"allOf": [CLOSED, record(b=STRING)]}, "'b' can never be written"),
        ({"allOf": [record(a=STRING), record(a=INTEGER)]}, "'a' can never be written"),
        (record(a=INTEGER, b=STRING) | {"required": ["a"], "maxProperties": 1}, "'b' can never be written"),
        (record(a=INTEGER) | {"propertyNames": {"const": "b"}}, "'a' can never be written"),
        (listing(INTEGER | {"enum": ["1"]}), "no such item can ever be written"),
    ],
)
def test_what_is_offered_and_barred_stays_barred_with_a_warning(schema, warning):
    assert_means(schema, schema)
    (found,) = normalize(schema).warnings
    assert warning in found


def test_an_enum_bars_the_null_of_nullable_with_a_warning():
    assert_means(STRING | {"nullable": True, "enum": ["a"]}, {"const": "a"})


@pytest.mark.parametrize(
    "schema",
    [
        {"type": ["string", "null"], "enum": ["a", None], "default": None},
        {"const": None, "required": []},
        {"type": "number", "enum": [1, 1.5]},
        record(a=False, b={"not": {}}, c={"$ref": "#/$defs/never"}) | {"$defs": {"never": False}},
        {"allOf": [record(a=STRING), record(a=False)]},
        record(a=STRING) | {"not": {"required": ["a"]}},
        record(a=STRING, b=STRING) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        record(x=record(a=STRING)) | {"if": record(x={"required": ["a"]}), "then": {"required": ["b"]}},
        listing(False, prefixItems=[STRING]),
        {"items": [], "additionalItems": STRING},
    ],
)
def test_what_is_barred_on_purpose_gets_no_warning(schema):
    assert normalize(schema).warnings == ()
