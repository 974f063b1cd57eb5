"""An independent judge of finished texts."""

import json
import math

import jsonschema_rs


def why_invalid(schema, text):
    """None if `text` is valid, with formats on, no repeated key and no number that overflows a double.

    Raises LookupError if the validator cannot take the schema.
    """
    try:
        text = text.decode() if isinstance(text, bytes) else text
        value = json.loads(text, object_pairs_hook=_distinct, parse_float=_finite)
    except ValueError as error:
        return f"not JSON: {error}"
    try:
        validator = jsonschema_rs.validator_for(schema, validate_formats=True, retriever=_nothing)
    except ValueError as error:
        raise LookupError from error
    if validator.is_valid(value):
        return None
    error = next(iter(validator.iter_errors(value)))
    return f"breaks {error.schema_path[-1] if error.schema_path else 'false'}"


def _distinct(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return dict(pairs)


def _finite(text):
    if math.isinf(number := float(text)):
        raise ValueError("a number overflows")
    return number


def _nothing(uri):
    raise LookupError(uri)
