"""Figures as a table."""

from collections.abc import Sequence
from typing import TypeAlias

from rich.console import Console
from rich.table import Table

Figures: TypeAlias = dict[str, float]
"""One measure for each contender. Less is better, and the first is ours."""


def best_peer(figures: Figures) -> float | None:
    return min((value for name, value in figures.items() if not name.startswith("structout")), default=None)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def show(title: str, results: dict[str, Figures], *, against: str = "", targets: Sequence[float | None] = ()) -> None:
    """A column for each result, and below it how far structout is ahead of the best peer, which a target is a floor to.

    With `against`, the ratio is instead each contender's share of that peer's time, which a target is a ceiling to.
    """
    table = Table("", *results, title=title)
    columns = results.values()
    names = list(dict.fromkeys(name for figures in columns for name in figures))
    for name in names:
        table.add_row(name, *(f"{figures[name]:,.2f}" if name in figures else "" for figures in columns))
    ratios = {}
    if against:
        others = (name for name in names if name != against)
        ratios = {f"{name} / {against}": [figures[name] / figures[against] for figures in columns] for name in others}
    elif all(map(best_peer, columns)):
        ratios = {"best peer / structout": [best_peer(figures) / figures[names[0]] for figures in columns]}
    table.add_section()
    for name, row in ratios.items():
        table.add_row(name, *(f"{ratio:.2f}x" for ratio in row))
    if ratios and targets:
        cells = (
            f"{target:g}x {verdict(ratio <= target if against else ratio >= target)}" if target else ""
            for ratio, target in zip(next(iter(ratios.values())), targets, strict=True)
        )
        table.add_row(f"target, at {'most' if against else 'least'}", *cells)
    Console(width=130).print(table)
