"""The keys or items that a container has had, and when two of them are the same."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from rpds import HashTrieSet

from structout.position.spelling import pending_chars


class Seen:
    """An immutable set that grows and hashes in constant time, so that a long object costs no more per key."""

    __slots__ = ("_digest", "_values")

    def __init__(self, values: "HashTrieSet[str] | None" = None, digest: int = 0) -> None:
        self._values: HashTrieSet[str] = HashTrieSet() if values is None else values
        self._digest = digest

    def plus(self, value: str) -> "Seen":
        return Seen(self._values.insert(value), self._digest ^ hash(value))

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return self._digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Seen) and self._digest == other._digest and self._values == other._values


NONE_SEEN = Seen()
_NOT_A_STRING = "\ud800"  # No string that we let through holds a lone surrogate.


def identity(text: bytes) -> str:
    """What all spellings of a JSON value share; for a string, the string itself.

    Numbers are compared as doubles, as JavaScript does: two that differ only beyond that count as a repeat.
    """
    value = json.loads(text, parse_int=_double, parse_float=_double)
    return value if isinstance(value, str) else _NOT_A_STRING + json.dumps(value, sort_keys=True)


def _double(text: str) -> float:
    return float(text) + 0.0  # The sum turns -0.0 into 0.0.


def strings_in(value: str) -> Iterator[str]:
    """The keys and strings inside the value that has this identity."""
    pending: list[Any] = [json.loads(value[1:]) if value.startswith(_NOT_A_STRING) else value]
    for part in pending:
        if isinstance(part, str):
            yield part
        elif isinstance(part, list | dict):
            pending += [*part, *part.values()] if isinstance(part, dict) else part


def endings(strings: Iterable[str], text: str, pending: bytes) -> Iterator[str]:
    """The rest of each of the strings that `text` and `pending` may be the start of."""
    rests = (string[len(text) :] for string in strings if string.startswith(text))
    return (rest for rest in rests if not pending or (rest and rest[0] in pending_chars(pending, True)))
