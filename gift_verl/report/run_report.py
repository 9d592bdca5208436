"""`gift-verl report`: one page that compares runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from gift_verl.outputs import PAGE, require_replaceable
from gift_verl.report.curves import Point, best_and_last, curve, timing
from gift_verl.report.pages import COLOURS, write_page
from gift_verl.report.run_groups import differing_settings, find_runs, folder_names, grouped


class Chart(NamedTuple):
    title: str
    key: str  # as in `Run.series`
    in_percent: bool = False


REWARD = Chart("Training reward", "critic/score/mean")
ACCURACY = Chart("Validation accuracy", "validation", in_percent=True)
CHARTS = (
    REWARD,
    ACCURACY,
    Chart("Coverage: tokens that may be taught", "actor/gift/coverage", in_percent=True),
    Chart("Selected share: tokens that were taught", "actor/gift/selected_ratio", in_percent=True),
    Chart("Conflicts among all tokens", "actor/gift/conflict_ratio", in_percent=True),
    Chart("Conflicts among selected tokens", "actor/gift/selected_conflict_ratio", in_percent=True),
    Chart("Divergence from the teacher", "actor/gift/kl"),
    Chart("Responses with nothing to show the teacher", "actor/gift/nothing_to_show_ratio", in_percent=True),
    Chart("Teacher's probability of the end token", "actor/gift/teacher_end_prob", in_percent=True),
    Chart("Entropy", "actor/entropy"),
    Chart("Response length, in tokens", "response_length/mean"),
    Chart("Responses cut off", "actor/gift/cut_off_ratio", in_percent=True),
)
DASHES = ("solid", "dashed", "dotted")  # for more groups than colours


def write_report(runs: Sequence[Path], out: Path) -> None:
    """Write the page on the runs in or under the folders `runs` to the file `out`."""
    require_replaceable(out, PAGE)
    found = find_runs(runs)
    groups = grouped(found)
    curves = {chart: [curve(group.runs, chart.key) for group in groups] for chart in CHARTS}
    write_page(
        "run_report.html",
        out,
        groups=groups,
        folders=folder_names(found),
        styles=[
            {"colour": COLOURS[n % len(COLOURS)], "dash": DASHES[n // len(COLOURS) % len(DASHES)]}
            for n in range(len(groups))
        ],
        rewards=list(map(best_and_last, curves[REWARD])),
        accuracies=list(map(best_and_last, curves[ACCURACY])),
        timings=[timing(group.runs) for group in groups],
        settings=differing_settings(groups),
        charts=[
            {
                "title": chart.title,
                "unit": " %" if chart.in_percent else "",
                "lines": [_line(points, 100 if chart.in_percent else 1) for points in by_group],
            }
            for chart, by_group in curves.items()
            if any(point.values for points in by_group for point in points)
        ],
    )


def _line(points: Sequence[Point], scale: int) -> dict[str, Sequence[float | None]]:
    """Columns for the page's script, with None in the gaps. Only several seeds have a range."""

    def column(of: Callable[[list[float]], float]) -> list[float | None]:
        return [float(f"{scale * of(point.values):.5g}") if point.values else None for point in points]

    line: dict[str, Sequence[float | None]] = {"steps": [point.step for point in points], "mean": column(fmean)}
    if any(len(point.values) > 1 for point in points):
        line |= {"low": column(min), "high": column(max), "seeds": [len(point.values) for point in points]}
    return line
