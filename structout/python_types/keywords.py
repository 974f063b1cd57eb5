"""Adds to a JSON Schema without losing what it says."""

from typing import Any, TypeAlias

from structout.python_types.checks import LEFT_TO_PYTHON, PythonCheck

Schema: TypeAlias = dict[str, Any]


def also(schema: Schema, more: Schema) -> Schema:
    """The values of both. The keywords of `more` stay together."""
    if schema.keys().isdisjoint(more):
        return schema | more
    return schema | {"allOf": [*schema.get("allOf", ()), more]}


def matching(schema: Schema, pattern: str) -> Schema:
    return also(schema, {"pattern": pattern})


def whole(pattern: str, label: str = "") -> Schema:
    """The strings that a regex matches from end to end. `label` is a format that only tells a reader what they are."""
    return {"type": "string", "pattern": f"^({pattern})$"} | ({"format": label} if label else {})


def noted(schema: Schema, keyword: str, reason: str, *, warns: bool = False) -> Schema:
    """The schema with a note of a check that is left to Python. A tuple tells the notes from all that is JSON."""
    return schema | {LEFT_TO_PYTHON: (*schema.get(LEFT_TO_PYTHON, ()), PythonCheck(keyword, reason, warns))}
