"""Calls that a request requires. The servers enforce a tool's schema only if it is `strict`; structout always does."""

from structout.specs.wrappers import NO_ARGUMENTS

CANNOT_REQUIRE = 'this "tool_choice" cannot be enforced with the server\'s tool parser; send "auto"'


def as_arguments(schema: object) -> object:
    """To a server, no schema allows any value, and so does one without a `type`."""
    if schema is None:
        return dict(NO_ARGUMENTS)
    return {"type": "object"} | schema if isinstance(schema, dict) else schema
