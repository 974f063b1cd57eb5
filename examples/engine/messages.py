"""What crosses the pipe. The front sends a `Request`, an `Abort`, or None to shut down; the core, lists of `Output`."""

from typing import Literal, NamedTuple, TypeAlias

Finish: TypeAlias = Literal["stop", "length", "abort"] | Exception


class Request(NamedTuple):
    id: int
    prompt: list[int]
    spec: object
    """None for a plain request."""
    max_tokens: int


class Abort(NamedTuple):
    id: int


class Output(NamedTuple):
    id: int
    tokens: list[int]
    finish: Finish | None = None
