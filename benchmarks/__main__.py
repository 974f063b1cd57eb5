"""Run the speed benchmarks and draw the chart: `python -m benchmarks [--maskbench FOLDER]`."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks import cold, step
from benchmarks.chart import draw

# Each gets a process of its own, so that none finds what another has warmed.
_OTHERS = (
    "stalls",
    "repeats",
    "background",
    "grammars",
    "scaling",
    "kernels",
    "growth",
    "bad_words",
    "tokenizer",
    "end_to_end",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--maskbench", type=Path, metavar="FOLDER", help="MaskBench's data, which some parts need")
    parser.add_argument("--chart", type=Path, default=Path("docs/speed.svg"))
    arguments = parser.parse_args()

    panels = {}
    if arguments.maskbench:
        panels["A schema seen for the first time (µs)"] = cold.main(arguments.maskbench)["plain"]
        for name in "collector", "pauses", "catalogue":
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}", arguments.maskbench], check=True)
    panels["Warm step (µs a row)"] = step.main()
    draw(dict(reversed(panels.items())), arguments.chart)
    for name in _OTHERS:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


if __name__ == "__main__":
    main()
