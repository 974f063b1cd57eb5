"""A Python value as the JSON that a model would write for it."""

import json
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from pydantic import RootModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from structout.python_types.aliases import paths_of
from structout.specs.snapshot import as_builtin


def json_text(value: object) -> str:
    return json.dumps(_as_input(value, _dump(value)), ensure_ascii=False, separators=(",", ":"))


def _dump(value: object) -> Any:
    try:
        return to_jsonable_python(value, by_alias=False, round_trip=True, fallback=as_builtin)
    except PydanticSerializationError as error:
        raise TypeError(str(error)) from None


def _as_input(value: Any, dumped: Any) -> Any:
    """Pydantic's dump is not always what it reads: it hides secrets, quotes a `Decimal`, and has aliases of its own."""
    if isinstance(value, RootModel):
        value = value.root
    if isinstance(dumped, str):
        if hasattr(value, "get_secret_value"):
            return _dump(value.get_secret_value())
        if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
            dumped = float(value)
    if isinstance(dumped, float) and dumped.is_integer() and abs(dumped) < 2**53:
        return int(dumped)  # To the standard, 2.0 is an integer.
    if isinstance(dumped, dict) and not isinstance(value, Mapping):
        return {_key(value, name): _as_input(getattr(value, name, None), part) for name, part in dumped.items()}
    if isinstance(dumped, dict) and len(value) == len(dumped):
        return dict(zip(dumped, map(_as_input, value.values(), dumped.values()), strict=True))
    if isinstance(dumped, list) and isinstance(value, Collection) and len(value) == len(dumped):
        return list(map(_as_input, value, dumped))
    return dumped


def _key(instance: object, name: str) -> str | int:
    """The key under which pydantic looks for a field."""
    alias = getattr(getattr(type(instance), "__pydantic_fields__", {}).get(name), "validation_alias", None)
    config = getattr(instance, "model_config", {})
    listed = alias.convert_to_aliases() if alias and not isinstance(alias, str) else alias
    key, *deeper = paths_of(name, listed, config)[0]
    return name if deeper else key
