"""From an answer's text back to a Python value."""

import json
import re
from collections.abc import Sequence
from typing import Any

from structout.hosts.prompts import Message
from structout.inspection.document import Document
from structout.intake.stand_ins import Spec
from structout.specs import JsonSchema
from structout.specs.schemas import is_python_type
from structout.tools.spec import Tools

NOTHING_YET = object()
"""In place of a partial value, which may itself be None."""

_NUMBER = re.compile(r"[-\d]")


def value_of(text: str, output_type: object, spec: Spec, chat: Sequence[Message]) -> Any:
    if isinstance(spec, Tools):
        return spec.parse(text, chat)
    if not isinstance(spec, JsonSchema):
        return text
    if not is_python_type(output_type):
        return json.loads(text)
    from pydantic import ValidationError

    from structout.python_types.schema import adapter_for

    try:
        return adapter_for(output_type).validate_json(text)
    except ValidationError as error:
        error.text = text  # type: ignore[attr-defined]  # The class is final, and callers catch it by its type.
        error.add_note(f"The model wrote this, which is the error's `text`: {text}")
        raise


def partial_value(text: str, spec: Spec) -> Any:
    """What the start of an answer says so far."""
    if isinstance(spec, JsonSchema):
        return partial_json(text)
    return text or NOTHING_YET


def partial_json(text: str) -> Any:
    """A string shows as it grows. A number is held back until it has ended, since 125 is no part of 1250000."""
    from pydantic_core import from_json

    if _NUMBER.match(unfinished := Document(text).unfinished):
        text = text.removesuffix(unfinished)
    try:
        return from_json(text, allow_partial="trailing-strings")
    except ValueError:
        return NOTHING_YET
