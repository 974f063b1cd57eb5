"""Arguments that are a `Decimal`. A float would lose their digits, and some formats cannot put them in quotes."""

import json
from decimal import Decimal
from typing import Any

from structout.python_types.checks import DECIMAL
from structout.specs.kinds import JsonSchema
from structout.tools.formats.declared_types import DeclaredTypes

# Pydantic's own schema for a `Decimal` is also that of `float | str`.
_NUMBER_OR_STRING = [{"type": "number"}, {"type": "string"}]
_SIGNS = (f'"{DECIMAL}"', json.dumps(_NUMBER_OR_STRING, separators=(",", ":")))


class _Numeral(str):
    pass


def may_have_decimals(schema: JsonSchema) -> bool:
    return any(sign in schema.text for sign in _SIGNS)


def with_digits_kept(text: str, types: DeclaredTypes) -> Any:
    """The value of a JSON text, with a string for each decimal that a float would change."""
    return _kept(json.loads(text, parse_float=_Numeral), types)


def _kept(value: Any, types: DeclaredTypes) -> Any:
    if isinstance(value, dict):
        return {key: _kept(member, types.member(key)) for key, member in value.items()}
    if isinstance(value, list):
        return [_kept(item, types.item(index)) for index, item in enumerate(value)]
    if not isinstance(value, _Numeral):
        return value
    number = float(value)
    if types.says(DECIMAL, True):  # Its zeros count too: 19.90 is not to become 19.9.
        return number if repr(number) == value else str(value)
    is_changed = types.says("anyOf", _NUMBER_OR_STRING) and Decimal(repr(number)) != Decimal(value)
    return str(value) if is_changed else number
