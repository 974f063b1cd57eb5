"""Figures as bars, each group on its own scale."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.report import Figures

_COLOURS = {"structout": "#1f6feb", "llguidance": "#8c959f", "xgrammar": "#c4cad1"}


def draw(panels: dict[str, dict[str, Figures]], path: Path) -> None:
    """An engine is shown at its best setting."""
    figure = Figure(figsize=(5.5 * len(panels), 4.6), layout="constrained")
    for axes, (title, results) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for group, figures in enumerate(results.values()):
            best = {
                name: min(values)
                for name in _COLOURS
                if (values := [value for setting, value in figures.items() if setting.split(",")[0] == name])
            }
            for place, (name, value) in enumerate(best.items()):
                height = group + (place - (len(best) - 1) / 2) * 0.26
                bars = axes.barh(height, value / max(best.values()), 0.24, color=_COLOURS[name])
                axes.bar_label(bars, [f"{value:,.{2 if value < 10 else 0}f}  {name}"], padding=4, fontsize=8)
        axes.set(title=title, xlim=(0, 1.4), xticks=[], yticks=range(len(results)), yticklabels=list(results))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "structout"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
