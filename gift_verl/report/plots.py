"""Curves by step, with seeds as a band. The colours stay apart for colour-blind readers."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from statistics import mean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gift_verl.report.run_groups import Run

COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


def plot_curves(
    axes: Axes, groups: Mapping[str, Sequence[Run]], title: str, key: str, dashed: str | None = None
) -> None:
    for (label, runs), colour in zip(groups.items(), cycle(COLOURS)):
        for name, style in ((key, "-"), (dashed, "--")) if dashed else ((key, "-"),):
            series = [run.series(name) for run in runs]
            steps = sorted(set().union(*series))
            values = [[one[step] for one in series if step in one] for step in steps]
            legend, marker = label if style == "-" else None, "o" if len(steps) < 8 else None
            axes.plot(steps, list(map(mean, values)), style, color=colour, label=legend, marker=marker, markersize=4)
            axes.fill_between(
                steps, list(map(min, values)), list(map(max, values)), color=colour, alpha=0.13, linewidth=0
            )
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xlabel("step", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
