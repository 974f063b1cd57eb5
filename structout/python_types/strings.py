"""Strings and bytes, within their constraints and the model's config."""

import re
from collections.abc import Mapping
from typing import Any

from structout.pattern.spellings import HEX
from structout.python_types.checks import AS_WRITTEN
from structout.python_types.cores import Core
from structout.python_types.encodings import STANDARD, URL_SAFE, base64_schema
from structout.python_types.keywords import Schema, also, matching, whole
from structout.python_types.regexes import translated

_UNSTRIPPED = r"[^\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
_STRIPPED = {"pattern": rf"^({_UNSTRIPPED}([\s\S]*{_UNSTRIPPED})?)?$", AS_WRITTEN: r"^(\S([\s\S]*\S)?)?$"}
_ASCII = r"^[\x00-\x7f]*$"


def string_schema(core: Core, config: Mapping[str, Any]) -> Schema:
    inherited = ("min_length", "max_length", "strip_whitespace")
    settings = {name: config.get(f"str_{name}") for name in inherited} | dict(core)
    return constrained({"type": "string"}, settings, config)


def constrained(schema: Schema, core: Core, config: Mapping[str, Any]) -> Schema:
    """Add the lengths and patterns of `core` to a schema of strings."""
    schema = also(schema, lengths(core))
    patterns = [pattern for pattern in (core.get("pattern"), *core.get("patterns", ())) if pattern is not None]
    for pattern in patterns:
        written = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
        standard = translated(pattern, core.get("regex_engine") or config.get("regex_engine"))
        schema = also(schema, {"pattern": standard} | ({} if standard == written else {AS_WRITTEN: written}))
    if core.get("ascii_only"):
        schema = matching(schema, _ASCII)
    if core.get("strip_whitespace"):  # It is checked once it is stripped, so leave nothing to strip if that matters.
        if patterns or schema.get("minLength", 0) > 1:
            return also(schema, _STRIPPED)
        if schema.get("minLength"):
            return also(schema, {"pattern": _UNSTRIPPED, AS_WRITTEN: r"\S"})
    return schema


def lengths(core: Core, noun: str = "Length") -> Schema:
    return {f"{end}{noun}": core[f"{end}_length"] for end in ("min", "max") if core.get(f"{end}_length") is not None}


def bytes_schema(core: Core, config: Mapping[str, Any]) -> Schema:
    low, high = core.get("min_length") or 0, core.get("max_length")
    encoding = config.get("val_json_bytes")
    if encoding == "base64":
        options = [base64_schema(alphabet, is_text=False, low=low, high=high) for alphabet in (URL_SAFE, STANDARD)]
        return {"type": "string", "anyOf": options}
    if encoding == "hex":
        return whole(f"({HEX}{{2}})*") | {key: 2 * length for key, length in lengths(core).items()}
    schema = {"type": "string", "format": "binary"} | lengths(core)
    if high is None:
        return schema
    # A length counts bytes, of which a character may have four.
    return schema | {"anyOf": [{"pattern": _ASCII}, {"maxLength": high // 4}]}


def uuid_schema(core: Core) -> Schema:
    schema = {"type": "string", "format": "uuid"}
    if version := core.get("version"):  # Pydantic then names a format of its own, which is an annotation.
        return matching(schema, f"^{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-[89abAB]{HEX}{{3}}-{HEX}{{12}}$")
    return schema
