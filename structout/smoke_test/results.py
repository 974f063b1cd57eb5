"""A check is a function that returns what it found, or raises what is wrong."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from structout.errors import StructoutError, TokenizerError


class Result(NamedTuple):
    name: str
    status: Literal["ok", "warning", "skipped", "failed"]
    detail: str


class Report(NamedTuple):
    model: str
    checks: tuple[Result, ...]
    strict: bool

    @property
    def ok(self) -> bool:
        return not any(check.status == "failed" or (self.strict and check.status == "warning") for check in self.checks)


class Inconclusive(Exception):
    """A check that does not pass, and does not prove the file useless either."""

    def __init__(self, status: Literal["warning", "skipped"], reason: str) -> None:
        super().__init__(reason)
        self.status = status


def result_of(name: str, check: Callable[[], str]) -> Result:
    try:
        return Result(name, "ok", check())
    except Inconclusive as outcome:
        return Result(name, outcome.status, str(outcome))
    except StructoutError as error:
        return Result(name, "failed", str(error))


def encoded(encode: Callable[[str], list[int]], text: str, otherwise: Literal["warning", "skipped"]) -> list[int]:
    """A tokenizer that cannot encode still makes right masks."""
    try:
        return encode(text)
    except TokenizerError as error:
        raise Inconclusive(otherwise, str(error)) from error
