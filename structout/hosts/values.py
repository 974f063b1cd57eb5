"""From an output type to its spec, and from an answer's text back to a Python value."""

import json
import re
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any

from structout.backends.protocol import BackendChoice
from structout.compiler import key_for
from structout.grammar import Grammar
from structout.intake.stand_ins import Spec
from structout.specs import JsonSchema, StructuralTag
from structout.specs.kinds import KeyOrder
from structout.tools.spec import Tools

NOTHING_YET = object()
"""In place of a partial value, which may itself be None."""

_ESCAPE = re.compile(r"\\.")
_NUMBER_CHARACTERS = "+-.0123456789eE"


def spec_and_backend(
    output_type: object, key_order: KeyOrder | None, backend: BackendChoice
) -> tuple[Spec, BackendChoice]:
    spec, backend = key_for(output_type, backend)
    if key_order is not None and isinstance(spec, Tools | StructuralTag):
        raise TypeError(f"key_order does not reach into a {type(spec).__name__} spec; set it where the spec is made")
    if key_order is not None and isinstance(spec, JsonSchema) and spec.key_order != key_order:
        spec = copy(spec)
        vars(spec).update(key_order=key_order)
    return spec, backend


def value_of(text: str, output_type: object, spec: Spec) -> Any:
    if isinstance(spec, Tools):
        return spec.parse(text)
    if not isinstance(spec, JsonSchema):
        return text
    if isinstance(output_type, Grammar | JsonSchema | Mapping | bool | str | bytes | bytearray | Path):
        return json.loads(text)
    from structout.python_types.schema import adapter_for

    return adapter_for(output_type).validate_json(text)


def partial_value(text: str, spec: Spec) -> Any:
    """What the start of an answer says so far."""
    if isinstance(spec, JsonSchema):
        return partial_json(text)
    return text or NOTHING_YET


def partial_json(text: str) -> Any:
    """A string shows as it grows. A number is held back until it has ended, since 125 is no part of 1250000."""
    from pydantic_core import from_json

    in_string = _ESCAPE.sub("", text).count('"') % 2
    if not in_string and not text.endswith(("true", "false")):
        text = text.rstrip(_NUMBER_CHARACTERS)
    try:
        return from_json(text, allow_partial="trailing-strings")
    except ValueError:
        return NOTHING_YET
