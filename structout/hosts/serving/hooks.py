"""A server's insides: the check, at start-up, that they are as an adapter expects, and the way to change one."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from importlib import metadata
from pkgutil import resolve_name
from typing import Any, NamedTuple

from structout.errors import StructoutError


class Host(NamedTuple):
    name: str
    tested: tuple[str, ...]
    """The releases, as "0.35", oldest first."""

    @property
    def version(self) -> str:
        return metadata.version(self.name)

    @property
    def requirement(self) -> str:
        return f"{self.name.lower()}=={self.tested[-1]}.*"

    def check(self, hooks: Mapping[str, str]) -> None:
        """`hooks` maps a module or a class to the members that it must have, separated by spaces.

        A function comes with its first parameters, as in `accept(self,tokens)`. `new|old` is either of two names.
        """
        for owner, members in hooks.items():
            for member in members.split():
                if difference := _difference(owner, member):
                    raise StructoutError(
                        f"{self.name} {self.version} does not have the hooks that structout needs: "
                        f"{owner.replace(':', '.')}.{member.partition('(')[0]} {difference}; install {self.requirement}"
                    )


def wrap(owner: type, name: str, ours: Callable[..., Any]) -> None:
    """Put `ours` around a method. It is given the server's own method, and then that method's arguments."""
    theirs = getattr(owner, name)
    setattr(owner, name, wraps(theirs)(lambda *arguments, **options: ours(theirs, *arguments, **options)))


def _difference(owner_name: str, member: str) -> str | None:
    try:
        owner = resolve_name(owner_name)
    except AttributeError:
        return "is missing"
    except ImportError as error:
        return f"cannot be imported ({error})"
    names, _, parameters = member.removesuffix(")").partition("(")
    if not any(_has(owner, name) for name in names.split("|")):
        return "is missing"
    if parameters:
        expected, taken = parameters.split(","), list(inspect.signature(getattr(owner, names)).parameters)
        if taken[: len(expected)] != expected:
            return f"takes ({', '.join(taken)}), not ({', '.join(expected)})"
    return None


def _has(owner: object, name: str) -> bool:
    """An instance's attribute counts if the class declares it, or its `__init__` mentions it."""
    if hasattr(owner, name):
        return True
    for base in getattr(owner, "__mro__", ()):
        code = getattr(inspect.unwrap(base.__init__), "__code__", None)
        if name in inspect.get_annotations(base) or (code and name in code.co_names):
            return True
    return False
