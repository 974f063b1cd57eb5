"""The keywords of JSON Schema, in any draft, by what they do."""

NUMBER_KEYWORDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
STRING_KEYWORDS = frozenset({"minLength", "maxLength", "pattern", "format"})
ARRAY_KEYWORDS = frozenset(
    {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "minContains", "maxContains"}
)
OBJECT_KEYWORDS = frozenset(
    {"properties", "patternProperties", "additionalProperties", "propertyNames", "required"}
    | {"minProperties", "maxProperties"}
)
TYPED_KEYWORDS = NUMBER_KEYWORDS | STRING_KEYWORDS | ARRAY_KEYWORDS | OBJECT_KEYWORDS
"""Each of these constrains the values of one type, and lets all others pass."""

REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
DEPENDENCIES = frozenset({"dependencies", "dependentRequired", "dependentSchemas"})
UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})
APPLICATORS = frozenset({"allOf", "anyOf", "oneOf", "not", "if"}) | REFERENCES | DEPENDENCIES | UNEVALUATED
"""The keywords that combine schemas for one and the same value."""

CONSTRAINTS = (TYPED_KEYWORDS | APPLICATORS | {"type", "enum", "const", "additionalItems"}) - {"format"}
"""The keys that show a dict to be a schema. A request may have a `format` too."""

HARMLESS = frozenset(
    {"$anchor", "$comment", "$defs", "$dynamicAnchor", "$id", "$recursiveAnchor", "$schema", "$vocabulary"}
    | {"additionalItems", "then", "else", "definitions", "id", "contentEncoding", "contentMediaType", "contentSchema"}
    | {"default", "deprecated", "description", "discriminator", "example", "examples", "readOnly", "title", "writeOnly"}
)
"""Known words that say nothing about a value, or nothing without another keyword."""
