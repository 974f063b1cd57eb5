"""Figures as a table."""

from typing import TypeAlias

from rich.console import Console
from rich.table import Table

Figures: TypeAlias = dict[str, float]
"""One measure for each contender. Less is better, and the first is ours."""


def best_peer(figures: Figures) -> float | None:
    return min((value for name, value in figures.items() if not name.startswith("structout")), default=None)


def show(title: str, results: dict[str, Figures]) -> None:
    table = Table("", *results, title=title)
    for name in dict.fromkeys(name for figures in results.values() for name in figures):
        table.add_row(name, *(f"{figures[name]:,.2f}" if name in figures else "" for figures in results.values()))
    if all(map(best_peer, results.values())):
        ratios = (best_peer(figures) / next(iter(figures.values())) for figures in results.values())
        table.add_section()
        table.add_row("best peer / structout", *(f"{ratio:.2f}x" for ratio in ratios))
    Console(width=130).print(table)
