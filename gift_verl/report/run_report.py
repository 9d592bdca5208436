"""`gift-verl report`: one page that compares runs."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev
from textwrap import fill

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gift_verl.outputs import PAGE, require_replaceable
from gift_verl.report.pages import write_page
from gift_verl.report.plots import STYLE, plot_curves
from gift_verl.report.run_groups import Run, find_runs, grouped

PANELS = (
    ("Training reward", "critic/score/mean", None),
    ("Validation accuracy", "validation", None),
    ("Selected share, and coverage (dashed)", "actor/gift/selected_ratio", "actor/gift/coverage"),
    ("Conflicts among all tokens", "actor/gift/conflict_ratio", None),
    ("Conflicts among selected tokens", "actor/gift/selected_conflict_ratio", None),
    ("KL to the teacher", "actor/gift/kl", None),
    ("Entropy", "actor/entropy", None),
    ("Response length", "response_length/mean", None),
    ("Share of responses cut off", "actor/gift/cut_off_ratio", None),
    ("Teacher's probability of ending where the student did", "actor/gift/teacher_end_prob", None),
)
LEGEND_WIDTH = 150  # characters
PHASES = {"gen": "rollout", "old_log_prob": "old log-probs", "ref": "reference", "update_actor": "update"}
PHASES |= {"update_weights": "weight sync", "save_checkpoint": "save", "testing": "validation"}


def write_report(runs: Sequence[Path], out: Path) -> None:
    require_replaceable(out, PAGE)
    groups = grouped(find_runs(runs))
    rows = [_summary(label, members) for label, members in groups.items()]
    write_page("run_report.html", out, groups=rows, figure=base64.b64encode(_figure(groups)).decode())


def _summary(label: str, runs: Sequence[Run]) -> dict[str, object]:
    accuracies = [100 * [*scores.values()][-1] for run in runs if (scores := run.series("validation"))]
    spread = f" ± {stdev(accuracies):.1f}" if len(accuracies) > 1 else ""
    return {
        "label": label,
        "folders": ", ".join(run.directory.name for run in runs),
        "seeds": len(runs),
        "last_steps": ", ".join(map(str, sorted({max(run.steps, default=0) for run in runs}))),
        "accuracy": f"{mean(accuracies):.1f}{spread}" if accuracies else "none yet",
        "seconds": f"{_seconds_a_step(runs, 'step'):.1f}",
    }


def _seconds_a_step(runs: Sequence[Run], phase: str) -> float:
    steps = sum(len(run.series("timing_s/step")) for run in runs)
    return sum(sum(run.series(f"timing_s/{phase}").values()) for run in runs) / max(steps, 1)


@matplotlib.rc_context(STYLE)
def _figure(groups: Mapping[str, Sequence[Run]]) -> bytes:
    figure = Figure(figsize=(13, 11.5), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=(3, 1))
    curves, last_row = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    last_curve, phases = last_row.subplots(1, 2, width_ratios=(1, 1.5))
    for axes, panel in zip([*curves.subplots(3, 3).flat, last_curve], PANELS, strict=True):
        plot_curves(axes, groups, *panel)
    lines, labels = last_curve.get_legend_handles_labels()
    columns = max(1, LEGEND_WIDTH // (max(map(len, labels)) + 10))
    figure.legend(lines, [fill(label, LEGEND_WIDTH) for label in labels], loc="outside upper left", ncols=columns)
    _plot_phases(phases, groups)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return svg.getvalue()


def _plot_phases(axes: Axes, groups: Mapping[str, Sequence[Run]]) -> None:
    starts, names = [0.0] * len(groups), [label[:30] for label in groups]
    for place, (phase, name) in enumerate(PHASES.items()):
        seconds = [_seconds_a_step(runs, phase) for runs in groups.values()]
        if any(seconds):
            colour = matplotlib.colormaps["cividis"](place / (len(PHASES) - 1))
            axes.barh(
                range(len(groups)), seconds, left=starts, label=name, color=colour, edgecolor="white", tick_label=names
            )
            starts = [start + width for start, width in zip(starts, seconds, strict=True)]
    axes.set_title("Seconds a step, by phase", loc="left", fontsize=10)
    axes.invert_yaxis()
    if any(starts):
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=9)
