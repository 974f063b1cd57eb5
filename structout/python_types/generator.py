"""Pydantic's generator of JSON Schemas, corrected wherever its schemas and its validators disagree."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum, Flag
from typing import Any

import numpy as np
from pydantic.json_schema import GenerateJsonSchema, JsonRef
from pydantic_core import PydanticOmit, SchemaValidator, to_json

from structout.keywords import CONSTRAINTS
from structout.python_types import networks, numbers, strings, temporal
from structout.python_types.aliases import AliasPath, container, paths_of
from structout.python_types.checks import LEFT_TO_PYTHON, PythonCheck
from structout.python_types.constraints import constrained, constraints_checked_by
from structout.python_types.cores import Core, Definitions, function_of, name_of
from structout.python_types.hashing import as_item, as_key
from structout.python_types.keywords import Schema, also, noted
from structout.python_types.validators import TEXTUAL, check_made_by, known_validator

# What pydantic puts into the JSON Schema for a constraint that a function checks, whether or not it fits the type.
_MISPLACED = {"gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places"}
_MISPLACED |= {"minLength", "maxLength", "minItems", "maxItems"}
# Its own hooks for these types never look at the core schema.
_BLIND_HOOKS = (
    "pydantic.networks.",
    "pydantic.color.",
    "pydantic.types._SecretField.",
    *(f"pydantic._internal._generate_schema.GenerateSchema._{kind}_schema" for kind in ("ip", "zoneinfo", "fraction")),
)
_HASHABLE = {"type": ["string", "number", "boolean", "null"]}
_DISTINCT = ("int", "bool", "literal", "enum")


class SchemaGenerator(GenerateJsonSchema):
    """`config` is that of the adapter. Each class inside the type has its own."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self._settings = config
        self._cores = Definitions()

    def definitions_schema(self, schema: Any) -> Schema:
        self._cores.update((definition["ref"], definition) for definition in schema["definitions"])
        return super().definitions_schema(schema)

    def definition_ref_schema(self, schema: Any) -> Schema:
        if narrowed := self._cores.unwritten.pop(schema["schema_ref"], None):
            self.generate_inner(narrowed)
        return super().definition_ref_schema(schema)

    def generate_inner(self, schema: Any) -> Schema:
        """The checks are noted here, since a type with a JSON Schema of its own never reaches the methods below."""
        outer = self._settings
        self._settings = schema.get("config", outer)
        try:
            generated = super().generate_inner(_with_sound_metadata(schema))
        finally:
            self._settings = outer
        if checks := _checks_in(schema):
            if not ("ref" in schema and (holder := self._resolved(generated))):
                holder = generated = dict(generated)
            holder[LEFT_TO_PYTHON] = (*holder.get(LEFT_TO_PYTHON, ()), *checks)
        return generated

    def _resolved(self, schema: Schema) -> Schema:
        """A definition that is still being generated is empty."""
        return (self.get_schema_from_definitions(JsonRef(schema["$ref"])) or {}) if "$ref" in schema else schema

    def function_after_schema(self, schema: Any) -> Schema:
        if constraints := constraints_checked_by(schema):
            return self._constrained(schema["schema"], constraints)
        return self._known(schema) or super().function_after_schema(schema)

    def function_plain_schema(self, schema: Any) -> Schema:
        return self._known(schema) or super().function_plain_schema(schema)

    def _known(self, core: Core) -> Schema | None:
        if not (known := known_validator(core)):
            return None
        schema = known.schema(core)
        if core.get("schema", {}).get("type") == "str":  # The config may bound every string.
            schema = also(
                schema, {key: value for key, value in self.str_schema(core["schema"]).items() if key != "type"}
            )
        return strings.constrained(schema, core, self._settings) if known.takes == TEXTUAL else schema

    def chain_schema(self, schema: Any) -> Schema:
        first, *later = schema["steps"]
        constraints = [constraints_checked_by(step) for step in later]
        generated = self._constrained(first, *filter(None, constraints))
        for step, checked in zip(later, constraints, strict=True):
            if step["type"] == "is-instance" and step["cls"].__name__ == "Hashable":
                generated = also(generated, _HASHABLE)
            elif checked is None and (function_of(step) is None or check_made_by(step)):
                generated = noted(generated, "validator", "the later steps of a chain run only in Python")
        return generated

    def _constrained(self, core: Core, *constraints: Mapping[str, Any]) -> Schema:
        left = []
        for name, value in (item for group in constraints for item in group.items()):
            if narrowed := constrained(core, self._cores, name, value):
                core = narrowed
            else:
                left.append(name)
        schema = self.generate_inner(core)
        for name in left:
            schema = noted(schema, name, f"{name} applies to the value that Python makes of this", warns=True)
        return schema

    def str_schema(self, schema: Any) -> Schema:
        return strings.string_schema(schema, self._settings)

    def bytes_schema(self, schema: Any) -> Schema:
        return strings.bytes_schema(schema, self._settings)

    def uuid_schema(self, schema: Any) -> Schema:
        return strings.uuid_schema(schema)

    def int_schema(self, schema: Any) -> Schema:
        return numbers.number_schema(schema, "integer")

    def float_schema(self, schema: Any) -> Schema:
        return numbers.float_schema(schema)

    def decimal_schema(self, schema: Any) -> Schema:
        return numbers.decimal_schema(schema)

    def fraction_schema(self, schema: Any) -> Schema:
        return numbers.fraction_schema(schema)

    def complex_schema(self, schema: Any) -> Schema:
        return numbers.complex_schema()

    def date_schema(self, schema: Any) -> Schema:
        return temporal.date_schema(schema)

    def time_schema(self, schema: Any) -> Schema:
        return temporal.time_schema(schema)

    def datetime_schema(self, schema: Any) -> Schema:
        return temporal.datetime_schema(schema)

    def timedelta_schema(self, schema: Any) -> Schema:
        settings = self._settings
        writes_seconds = settings.get("ser_json_timedelta") == "float" or settings.get("ser_json_temporal") == "seconds"
        is_strict = schema.get("strict", settings.get("strict"))
        return temporal.timedelta_schema(schema, as_seconds=writes_seconds and not is_strict)

    def url_schema(self, schema: Any) -> Schema:
        return _url_within_lengths(networks.url_schema(schema), schema)

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return _url_within_lengths(networks.multi_host_url_schema(schema), schema)

    def literal_schema(self, schema: Any) -> Schema:
        return _listed(schema, "expected", super().literal_schema)

    def enum_schema(self, schema: Any) -> Schema:
        if issubclass(schema["cls"], Flag):
            named = {key: value for key, value in super().enum_schema(schema).items() if key != "enum"}
            bounds = {key: value for key, value in numbers.number_schema(schema).items() if key != "type"}
            return also(named | numbers.flag_schema(schema["cls"]), bounds)
        return _listed(schema, "members", super().enum_schema)

    def set_schema(self, schema: Any) -> Schema:
        items = as_item(schema.get("items_schema", {"type": "any"}), self._cores)
        if items is None:
            reason = "such items have no hash, so only the empty set is valid; use a tuple or a frozen class"
            return noted(super().set_schema(schema) | {"maxItems": 0}, "type", reason, warns=True)
        return self._counted(super().set_schema(schema | {"items_schema": items}), schema, "items_schema", "minItems")

    frozenset_schema = set_schema

    def dict_schema(self, schema: Any) -> Schema:
        values = self.generate_inner(schema["values_schema"]) if "values_schema" in schema else {}
        generated = {"type": "object", "additionalProperties": values or True} | strings.lengths(schema, "Properties")
        generated = self._counted(generated, schema, "keys_schema", "minProperties")
        keys = self._keys(schema.get("keys_schema"))
        return generated if keys in ({}, {"type": "string"}) else generated | {"propertyNames": keys}

    counter_schema = ordered_dict_schema = frozendict_schema = dict_schema

    def _counted(self, generated: Schema, core: Core, part: str, keyword: str) -> Schema:
        """Texts that differ can be one value in Python, as `1` and `"1"` are for a Decimal."""
        member = core.get(part) or {"type": "any" if part == "items_schema" else "str"}
        member = self._cores.get(member.get("schema_ref", ""), member)
        changes = ("to_lower", "to_upper", "strip_whitespace")
        is_changed = any(member.get(name, self._settings.get(f"str_{name}")) for name in changes)
        if generated.get(keyword, 0) < 2 or member["type"] in _DISTINCT or (member["type"] == "str" and not is_changed):
            return generated
        return noted(generated, keyword, "pydantic counts what is left once it has merged equal values")

    def default_schema(self, schema: Any) -> Schema:
        generated = super().default_schema(schema)
        if schema.get("validate_default", self._settings.get("validate_default")):
            return noted(generated, "default", "if this is left out, pydantic validates its default")
        return generated

    def _keys(self, core: Core | None) -> Schema:
        if core is None:
            return {}
        readable = as_key(core, self._cores, self._settings)
        return self._as_keys(self.generate_inner(readable)) if readable else {"enum": []}

    def _as_keys(self, schema: Schema) -> Schema:
        """The texts that pydantic takes as keys for the values of a schema."""
        target = self._resolved(schema)
        kind, notes = target.get("type"), {key: schema[key] for key in schema.keys() & {LEFT_TO_PYTHON}}
        if values := target.get("enum") or ([target["const"]] if "const" in target else []):
            return {"enum": [value for value in values if isinstance(value, str)]} | notes
        if kind in ("integer", "number"):
            return also(numbers.numeral_schema(target), notes)
        if kind == "boolean":
            return {"enum": ["true", "false"]} | notes
        if kind is None and "anyOf" in target:
            return {"anyOf": list(map(self._as_keys, target["anyOf"]))} | notes
        return schema

    def model_fields_schema(self, schema: Any) -> Schema:
        generated = self._object(schema["fields"], schema)
        if "extras_keys_schema" in schema and (keys := self._keys(schema["extras_keys_schema"])):
            generated["propertyNames"] = {"anyOf": [{"enum": list(generated["properties"])}, keys]}
        return generated

    def dataclass_args_schema(self, schema: Any) -> Schema:
        return self._object({field["name"]: field for field in schema["fields"] if field.get("init", True)}, schema)

    def typed_dict_schema(self, schema: Any) -> Schema:
        without_fields: Any = {**schema, "fields": {}}
        return super().typed_dict_schema(without_fields) | self._object(schema["fields"], schema)

    def _object(self, fields: Mapping[str, Any], core: Core) -> Schema:
        """It is closed unless it keeps extras: a model should not spend tokens on keys that are dropped."""
        members: list[tuple[AliasPath, Schema, bool]] = []
        skipped, other_keys = [], set[str | int]()
        for name, field in fields.items():
            path, *others = paths_of(name, field.get("validation_alias"), self._settings)
            other_keys.update(other[0] for other in others)
            is_required = self.field_is_required(field, core.get("total", True))
            try:
                schema = dict(self.generate_inner(field))
            except PydanticOmit:
                skipped += [name] * is_required
                continue
            if "title" not in schema and self.field_title_should_be_set(field):
                schema["title"] = self.get_title_from_name(str(path[0]) if len(path) == 1 else name)
            members.append((path, self.handle_ref_overrides(schema), is_required))
        generated = container(members)
        keeps_extras = core.get("extra_behavior", self._settings.get("extra_fields_behavior")) == "allow"
        extras = self.generate_inner(core["extras_schema"]) if keeps_extras and "extras_schema" in core else {}
        generated["additionalProperties"] = extras or keeps_extras
        if keeps_extras and (taken := other_keys - generated.get("properties", {}).keys()):  # They are no extras.
            generated["allOf"] = [{"propertyNames": {"not": {"enum": sorted(taken)}}}]
        for name in skipped:
            generated = noted(generated, "required", f"{name} is required, but its schema is skipped", warns=True)
        return generated

    def tagged_union_schema(self, schema: Any) -> Schema:
        union, tag = super().tagged_union_schema(schema), schema["discriminator"]
        if callable(tag):  # It may tell apart classes that have the same values.
            return noted({"anyOf": union["oneOf"]}, "discriminator", "the discriminator runs only in Python")
        # The tag picks the class, so its default is never used.
        key = union["discriminator"]["propertyName"] if "discriminator" in union else tag
        while isinstance(key, list):  # It is looked up by its name and by its alias.
            key = key[-1]
        return union | {"required": [key]}


def _with_sound_metadata(core: Core) -> Core:
    metadata = dict(core.get("metadata", {}))
    if constraints_checked_by(core) and (updates := metadata.get("pydantic_js_updates")):
        metadata["pydantic_js_updates"] = {key: value for key, value in updates.items() if key not in _MISPLACED}
    if hooks := metadata.get("pydantic_js_functions"):
        metadata["pydantic_js_functions"] = [hook for hook in hooks if not name_of(hook).startswith(_BLIND_HOOKS)]
    return {**core, "metadata": metadata}


def _checks_in(core: Core) -> list[PythonCheck]:
    """What one core schema leaves to Python, apart from those inside it."""
    checks: list[PythonCheck] = []
    if function_of(core) and not (known_validator(core) or constraints_checked_by(core)):
        checks += filter(None, [check_made_by(core)])
    hook = "__init__" if core.get("custom_init") else core.get("post_init")
    if hook and not (isinstance(hook, str) and name_of(getattr(core["cls"], hook)).startswith("pydantic.")):
        checks.append(PythonCheck("validator", f"{'__post_init__' if hook is True else hook} runs only in Python"))
    if core["type"] in ("json", "is-instance", "is-subclass", "callable"):
        what = "the text is JSON of its type" if core["type"] == "json" else "it is a Python object, which JSON is not"
        checks.append(PythonCheck("type", f"only pydantic can check that {what}", warns=True))
    hooks = core.get("metadata", {}).get("pydantic_js_annotation_functions", ())
    if any(name_of(hook).startswith("pydantic.json_schema.WithJsonSchema.") for hook in hooks):
        checks.append(PythonCheck("type", "the grammar follows WithJsonSchema, and pydantic follows the type"))
    config = getattr(core.get("cls"), "model_config", {})
    extra = core.get("metadata", {}).get("pydantic_js_extra") or config.get("json_schema_extra") or {}
    if callable(extra) or "format" in extra or not CONSTRAINTS.isdisjoint(extra):
        checks.append(PythonCheck("type", "the grammar follows json_schema_extra, and pydantic follows the type"))
    return checks


def _url_within_lengths(schema: Schema, core: Core) -> Schema:
    schema = schema | strings.lengths(core)
    if "after" in core:
        return noted(schema, core["after"][0], "pydantic counts the characters of a URL once it has normalized it")
    return schema


def _listed(core: Core, key: str, generate: Callable[[Any], Schema]) -> Schema:
    """Some values cannot be given in JSON, such as bytes, or a member of a plain Enum in a Literal."""
    if key == "expected":
        core = {**core, key: [value.item() if isinstance(value, np.generic) else value for value in core[key]]}
    if all(type(value.value if key == "members" else value) in (str, int) for value in core[key]):
        return generate(core)
    validator, readable = SchemaValidator(core), []
    for value in core[key]:
        with suppress(ValueError):
            validator.validate_json(to_json(value.value if isinstance(value, Enum) else value))
            readable.append(value)
    if readable:
        return generate({**core, key: readable})
    return noted(generate(core), "type", "pydantic reads none of these values from JSON", warns=True)
