"""The validators that pydantic has written in Python: what each one accepts, where a schema can say it."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from zoneinfo import available_timezones

from pydantic import ByteSize, Secret, SecretBytes, SecretStr
from pydantic.types import Base64Encoder, Base64UrlEncoder

from structout.pattern.spellings import HEX
from structout.python_types.checks import PythonCheck
from structout.python_types.cores import Core, function_of, name_of
from structout.python_types.encodings import STANDARD, URL_SAFE, base64_schema
from structout.python_types.keywords import Schema, noted, whole
from structout.python_types.networks import email_schema, ip_schema, name_email_schema
from structout.python_types.numbers import fraction_schema, number_schema
from structout.python_types.ranges import integers

BOUNDS = frozenset({"gt", "ge", "lt", "le"})
NUMERIC = BOUNDS | {"multiple_of"}
LENGTHS = frozenset({"min_length", "max_length"})
TEXTUAL = LENGTHS | {"pattern", "ascii_only", "strip_whitespace"}


class KnownValidator(NamedTuple):
    """`schema` gives the values that it accepts, and `takes` names the constraints that can be added to them."""

    schema: Callable[[Core], Schema]
    takes: frozenset[str] = frozenset()


def known_validator(core: Core) -> KnownValidator | None:
    if (function := function_of(core)) is None:
        return None
    encoder = getattr(getattr(function, "__self__", None), "encoder", None)
    if encoder is Base64Encoder or encoder is Base64UrlEncoder:
        alphabet = STANDARD if encoder is Base64Encoder else URL_SAFE
        return KnownValidator(partial(_base64, alphabet, function.__name__ == "decode_str"), LENGTHS)
    return _KNOWN.get(name_of(function))


def check_made_by(core: Core) -> PythonCheck | None:
    """What a function that is not known may refuse. None if it only converts what its inner schema has checked."""
    function = function_of(core)
    name = name_of(function)
    if name.startswith(_CONVERTERS) or (isinstance(function, type) and issubclass(function, _SECRETS)):
        return None
    if what := next((what for start, what in _BEYOND_A_GRAMMAR.items() if name.startswith(start)), None):
        return PythonCheck("type", f"only pydantic can check that {what}", warns=True)
    label = "a predicate" if name.endswith(".val_func") else f"the validator {name.rpartition('.')[2]}"
    return PythonCheck("validator", f"{label} runs only in Python")


def _base64(alphabet: str, is_text: bool, core: Core) -> Schema:
    low, high = core.get("min_length") or 0, core.get("max_length")
    schema = base64_schema(alphabet, is_text=is_text, low=low, high=high)
    if is_text and low > 1:
        return noted(schema, "min_length", "the grammar counts the decoded bytes, which may be fewer characters")
    return schema


def _byte_size(core: Core) -> Schema:
    number = number_schema(core, "integer")
    if len(number) > 1:
        return number | {"minimum": max(number.get("minimum", 0), 0)}
    units = "|".join(ByteSize.byte_sizes)
    return {"anyOf": [whole(rf"\d{{1,20}}(\.\d{{1,20}})? ?(?ai:{units})?"), number | {"minimum": 0}]}


def _color(_: object) -> Schema:
    from pydantic.color import COLORS_BY_NAME

    channel, percent, alpha = integers(0, 255), f"{integers(0, 100)}%", r"(1(\.0)?|0(\.\d{1,3})?)"
    rgb, hsl = ", ?".join([channel] * 3), ", ?".join([integers(0, 360), percent, percent])
    functions = rf"rgb\({rgb}\)|rgba\({rgb}, ?{alpha}\)|hsl\({hsl}\)|hsla\({hsl}, ?{alpha}\)"
    return whole(f"(?ai:{'|'.join(COLORS_BY_NAME)})|#({HEX}{{3,4}}|{HEX}{{6}}|{HEX}{{8}})|{functions}", "color")


def _card_number(_: object) -> Schema:
    """The first digits tell the brand, and the brand the length."""
    brands = r"4\d{12}(\d{3}){0,2}|5[1-5]\d{14}|3[47]\d{13}|([0-26-9]\d|3[0-35689]|5[06-9])\d{10,17}"
    return noted(whole(brands), "type", "only pydantic can check the check digit of a card number", warns=True)


def _time_zone(_: object) -> Schema:
    return whole("|".join(map(re.escape, sorted(available_timezones()))), "zoneinfo")


def _regex(_: object) -> Schema:
    return {"type": "string", "format": "regex"}


def _ip(kind: str, versions: str) -> KnownValidator:
    return KnownValidator(lambda _: ip_schema(kind, versions))


_INTERNAL = "pydantic._internal._validators"
_KNOWN = {
    "pydantic.networks.EmailStr._validate": KnownValidator(lambda _: email_schema(), TEXTUAL),
    "pydantic.networks.NameEmail._validate": KnownValidator(lambda _: name_email_schema()),
    "pydantic.types.ByteSize._validate": KnownValidator(_byte_size, NUMERIC),
    "pydantic.types.PaymentCardNumber.validate": KnownValidator(_card_number, TEXTUAL),
    "pydantic.color.Color._validate": KnownValidator(_color),
    f"{_INTERNAL}.fraction_validator": KnownValidator(fraction_schema, NUMERIC),
    f"{_INTERNAL}.validate_str_is_valid_iana_tz": KnownValidator(_time_zone),
    f"{_INTERNAL}.pattern_either_validator": KnownValidator(_regex),
    f"{_INTERNAL}.pattern_str_validator": KnownValidator(_regex),
}
for _kind in ("address", "interface", "network"):
    _KNOWN[f"pydantic.networks.IPvAny{_kind.title()}._validate"] = _ip(_kind, "46")
    for _version in "46":
        _KNOWN[f"{_INTERNAL}.ip_v{_version}_{_kind}_validator"] = _ip(_kind, _version)
        _KNOWN[f"ipaddress.IPv{_version}{_kind.title()}"] = _ip(_kind, _version)

_SECRETS = (Secret, SecretStr, SecretBytes)
_CONVERTERS = (
    "collections.",
    "pydantic._internal._generate_schema.GenerateSchema._path_schema.",
    f"{_INTERNAL}.defaultdict_validator",
    f"{_INTERNAL}.deque_validator",
    f"{_INTERNAL}.forbid_inf_nan_check",
    "pydantic.networks._Base",
    "pydantic.types.Secret.",
)
_BEYOND_A_GRAMMAR = {
    "pydantic.types.PathType.": "the file system agrees with a path",
    "pydantic.types.Encoded": "a text decodes",
    f"{_INTERNAL}.import_string": "a name can be imported",
    f"{_INTERNAL}.pattern_bytes_validator": "a pattern is bytes, which JSON cannot give",
}
