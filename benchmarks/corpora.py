"""The public corpora, read from folders that the caller has unpacked."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rich.console import Console
from rich.progress import track

_T = TypeVar("_T")
_LEFT_OUT = {"refRemote", "vocabulary", "format"}


class Case(NamedTuple):
    name: str
    schema: Any
    valid: list[Any]
    invalid: list[Any]


def maskbench(folder: Path, every: int = 1) -> Iterator[Case]:
    """`maskbench/data` of guidance-ai/jsonschemabench (Geng et al., 2025)."""
    for path in progress(sorted(folder.glob("*.json"))[::every], "MaskBench"):
        yield _case(path.stem, json.loads(path.read_bytes()))


def stride(folder: Path, count: int) -> int:
    """The `every` that spreads at least `count` schemas over all of MaskBench, whose files are sorted by source."""
    return max(len(list(folder.glob("*.json"))) // count, 1)


def official_suite(folder: Path, every: int = 1) -> Iterator[Case]:
    """One draft's folder of json-schema-org/JSON-Schema-Test-Suite."""
    draft = {"draft4": "draft-04", "draft7": "draft-07"}.get(folder.name)
    for path in progress([path for path in sorted(folder.glob("*.json")) if path.stem not in _LEFT_OUT], folder.name):
        for group in json.loads(path.read_bytes())[::every]:
            if draft and isinstance(group["schema"], dict):  # The older suites leave their draft unsaid.
                group["schema"].setdefault("$schema", f"http://json-schema.org/{draft}/schema#")
            yield _case(f"{path.stem}: {group['description']}", group)


def _case(name: str, group: dict[str, Any]) -> Case:
    tests = group.get("tests", [])
    valid, invalid = ([test["data"] for test in tests if test["valid"] is wanted] for wanted in (True, False))
    return Case(name, group["schema"], valid, invalid)


def text_of(instance: Any) -> str:
    """A lone surrogate cannot be encoded, so it is written as its JSON escape."""
    return json.dumps(instance, ensure_ascii=False).encode(errors="backslashreplace").decode()


def progress(items: Sequence[_T], title: str) -> Iterable[_T]:
    console = Console(stderr=True)
    return track(items, title, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal)
