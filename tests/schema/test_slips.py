"""Schemas that are valid, but constrain less than their author meant."""

import pytest

from structout.schema.compile import normalize

STRING = {"type": "string"}
PERSON = {"type": "object", "properties": {"name": STRING, "age": STRING, "first_name": STRING, "line1": STRING}}


@pytest.mark.parametrize(
    ("schema", "advice", "keyword"),
    [
        ({"type": "integer", "min": 0}, "'minimum'", "min"),
        ({"max": 1.5}, "'maximum'", "max"),
        ({"type": "string", "max": 3}, "'maxLength'", "max"),
        ({"type": ["null", "array"], "min_length": 3}, "'minItems'", "min_length"),
        ({"type": "number", "maxValue": 3}, "'maximum'", "maxValue"),
        ({"type": "number", "gt": 0}, "'exclusiveMinimum'", "gt"),
        ({"type": "string", "regex": "a"}, "'pattern'", "regex"),
        ({"type": "string", "choices": ["a"]}, "'enum'", "choices"),
        ({"type": "array", "unique": True}, "'uniqueItems'", "unique"),
        (STRING | {"format": "datetime"}, "'date-time'", "format"),
        (STRING | {"format": "url"}, "'uri'", "format"),
        (STRING | {"format": "E-Mail"}, "'email'", "format"),
        (STRING | {"format": "emial"}, "'email'", "format"),
        ({"type": "array", "maxLength": 3}, "'maxItems', or to put it under 'items'", "maxLength"),
        ({"type": "string", "maximum": 3}, "'maxLength'", "maximum"),
        ({"type": "array", "pattern": "a"}, "under 'items'", "pattern"),
        ({"type": "integer", "format": "date"}, "for strings, and the type is integer", "format"),
        ({"type": "object", "items": STRING}, "for arrays", "items"),
        (PERSON | {"required": ["nmae"]}, "did you mean 'name'", "required"),
        (PERSON | {"required": ["aeg"]}, "did you mean 'age'", "required"),
        (PERSON | {"required": ["firstName"]}, "did you mean 'first_name'", "required"),
        (PERSON | {"anyOf": [{"required": ["Age"]}, {"required": ["name"]}]}, "'age'", "anyOf/0/required"),
        (PERSON | {"required": ["agee"]}, "did you mean 'age'", "required"),
        (PERSON | {"required": ["mame"]}, "did you mean 'name'", "required"),
        ({"allOf": [PERSON], "required": ["nmae"]}, "did you mean 'name'", "required"),
        ({"type": "integer", "max": "5"}, "'maximum'", "max"),
        ({"type": "string", "length": 3}, "'maxLength'", "length"),
        ({"type": "number", "range": [0, 1]}, "'minimum'", "range"),
        ({"type": "object", "title": STRING}, 'under "properties"', "title"),
        ({"type": "object", "mood": {"enum": ["glad"]}}, 'under "properties"', "mood"),
        ({"city": "string"}, 'under "properties"', "city"),
        ({"type": "object", "city": STRING, "zip": STRING}, 'under "properties"', "city"),
        ({"city": STRING}, 'under "properties"', "city"),
    ],
)
def test_a_slip_gets_one_warning_with_advice(schema, advice, keyword):
    (warning,) = normalize({"properties": {"a": schema}}).warnings
    assert advice in warning and warning.endswith(f"(at /properties/a/{keyword})")


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "min": 0, "minimum": 0, "format": "int32"},
        {"type": ["string", "array"], "maxLength": 3, "maxItems": 3},
        STRING | {"required": True, "additionalProperties": False, "minItems": 0, "unique": True, "x-min": 1},
        STRING | {"format": "password", "options": {"hidden": True}},
        STRING | {"format": "url", "pattern": "^https://"},
        PERSON | {"required": ["email", "line2"]},
        PERSON | {"required": ["name", "names"]},
        {"type": "object", "javaType": "object", "title": "string"},
    ],
)
def test_what_may_be_meant_gets_none(schema):
    assert normalize(schema).warnings == ()
