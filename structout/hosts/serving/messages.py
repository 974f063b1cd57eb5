"""An error in words for an HTTP client, who has never seen structout's classes or the server's tags."""

import json
import re
from contextlib import suppress

from structout.errors import GrammarError

# A last clause that names a Python call or option, as in "; pass it to StructuralTag(...)" or ". With strict=False...".
_PYTHON_ADVICE = re.compile(
    r'(?:; |\. (?=[A-Z]))(?:(?!; |\. )[^"\'])*(?:[A-Za-z_]\([a-z.]+\)|[a-z]=(?:True|False))[^"\']*\Z'
)
_REGISTRY_ADVICE = "pass it in `registry` or "
_OWNER = re.compile(r'tool "[^"]*"(?:, argument "(?P<argument>[^"]*)")?: ')
_IN_A_TAG = re.compile(r"\A/(?:format|structures|tags)/(?:\w+/)*?(?:json_schema|schema)(?=/|\Z)")
# Where a model has no tag, both servers ask for a list of calls, with one branch for each tool.
_IN_A_LIST_OF_CALLS = re.compile(r"/items/anyOf/(\d+)/properties/(?:parameters|arguments)(?=/|\Z)")


def for_client(error: BaseException, schema: object = None) -> str:
    """`schema` is the request's JSON Schema, if it has one, as an object or as text."""
    if isinstance(error, GrammarError):
        reason = _PYTHON_ADVICE.sub("", error.reason).replace(_REGISTRY_ADVICE, "")
        error = _in_the_tool(reason, error.pointer or "", schema)
    return str(error).encode(errors="backslashreplace").decode()  # It may quote a lone surrogate, which cannot be sent.


def _in_the_tool(reason: str, pointer: str, schema: object) -> GrammarError:
    """A server wraps each tool's schema in a constraint of its own making, and the pointer leads through that."""
    if owner := _OWNER.match(reason):
        argument = f"/properties/{owner['argument']}" if owner["argument"] else ""
        return GrammarError(reason, f"/parameters{argument}{_IN_A_TAG.sub('', pointer)}")
    if wrapping := _IN_A_LIST_OF_CALLS.match(pointer):
        with suppress(LookupError, TypeError, ValueError):
            calls = json.loads(schema) if isinstance(schema, str) else schema
            [name] = calls["items"]["anyOf"][int(wrapping[1])]["properties"]["name"]["enum"]  # type: ignore[index]
            return GrammarError(f'tool "{name}": {reason}', f"/parameters{pointer[wrapping.end() :]}")
    return GrammarError(reason, pointer)
