"""Draw the figures that ``python -m benchmarks --json FILE`` wrote: ``chart FILE IMAGE SET ...``."""

import json
import sys

from matplotlib.figure import Figure

from benchmarks.comparison import ratio

if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        rows = [row for row in reversed(json.load(file)) if row["group"] in sys.argv[3:]]
    ratios = [ratio(row) for row in rows]
    figure = Figure(figsize=(7, 0.27 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7f62" if value >= 1 else "#c0563b" for value in ratios]
    bars = axes.barh(
        [row["name"] for row in rows], [value - 1 for value in ratios], left=1, color=colours
    )
    axes.bar_label(bars, [f"{value:.2f}" for value in ratios], padding=3)
    axes.set(
        xscale="log",
        xlabel="the fastest peer's time divided by graphc's",
        xlim=(min(ratios) / 2, max(ratios) * 2),
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(sys.argv[2], dpi=110)
