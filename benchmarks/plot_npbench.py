"""Draw the manual's picture from what ../shared/bench/run_npbench.py has printed. Needs matplotlib.

python benchmarks/plot_npbench.py FORWARD.txt GRADIENT.txt docs/npbench.png
"""

import re
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure


def draw(axes, report, peer, title):
    found = re.findall(rf"^(\w+) .* {peer.lower()} +([\d.]+)x", Path(report).read_text(), re.MULTILINE)
    ratios, names = zip(*sorted((float(ratio), name) for name, ratio in found), strict=True)
    colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in ratios]
    axes.bar(names, [ratio - 1 for ratio in ratios], bottom=1, color=colours)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log")
    ticks = [0.1, 0.3, 1, 3, 10, 30]
    axes.set_yticks(ticks, map(str, ticks))
    axes.set(ylim=(0.1, 30), xlim=(-1, len(names)), ylabel=f"Speed-up over {peer}")
    axes.set_title(f"{title}: geometric mean {statistics.geometric_mean(ratios):.2f}", loc="left")
    axes.tick_params("x", rotation=90, labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    for position, ratio in enumerate(ratios):
        if ratio > ticks[-1]:
            axes.text(position, ticks[-1], f"{ratio:.0f}", ha="center", va="bottom", fontsize=8)


def main(forward, gradient, picture):
    figure = Figure(figsize=(10, 7), layout="constrained")
    above, below = figure.subplots(2)
    draw(above, forward, "Numba", "Kernels")
    draw(below, gradient, "JAX", "Their gradients")
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
