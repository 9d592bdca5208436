"""The numbers of the run report: a group's mean curves, and where its time goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from gift_verl.report.log import VALIDATION_SCORE
from gift_verl.report.run_groups import Run

# verl's timers that lie inside `timing_s/step`. Its validation does not.
PHASES = {
    "gen": "Rollout",
    "reward": "Reward",
    "old_log_prob": "Old log-probs",
    "ref": "Reference",
    "update_actor": "Update",
    "update_weights": "Weight sync",
    "save_checkpoint": "Save",
}
TEACHER_SECONDS = "actor/gift/teacher_seconds"  # a part of `timing_s/update_actor`


@dataclass(frozen=True)
class Point:
    """One step, with the value of each seed that logged one."""

    step: int
    values: list[float]

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def spread(self) -> float | None:
        """The standard deviation, if there are several seeds."""
        return stdev(self.values) if len(self.values) > 1 else None


def curve(runs: Sequence[Run], key: str) -> list[Point]:
    """The points of `key` (as in `Run.series`) over `runs`. One without values marks a gap, where a value was due."""
    series = [run.series(key) for run in runs]
    if key == "validation":
        due = {n for run in runs for n, step in run.steps.items() if any(map(VALIDATION_SCORE.fullmatch, step))}
    else:
        logged = {n for one in series for n in one}
        last = max(logged, default=0)
        due = logged | {n + 1 for n in logged if n < last}
    return [Point(n, [one[n] for one in series if n in one]) for n in sorted(due)]


def best_and_last(points: Sequence[Point]) -> tuple[Point, Point] | None:
    """Of those `points` that have values, the first with the highest mean, and the last."""
    known = [point for point in points if point.values]
    return (max(known, key=lambda point: point.mean), known[-1]) if known else None


@dataclass(frozen=True)
class Timing:
    """Mean seconds a step.

    Attributes:
        step: The whole step.
        parts: By name. They add up to `step`.
        teacher_is_in_update: Whether a teacher ran whose time was not logged.
        validation: What validation adds to `step`.
    """

    step: float
    parts: dict[str, float]
    teacher_is_in_update: bool
    validation: float


def timing(runs: Sequence[Run]) -> Timing | None:
    """Over all the steps of `runs`, or None if they have yet to finish one."""
    steps = [step for run in runs for step in run.steps.values() if step.get("timing_s/step")]
    if not steps:
        return None

    def seconds(key: str) -> float:
        return fmean(step.get(key) or 0 for step in steps)

    not_logged = any(step.get("actor/gift/teacher_tokens") and TEACHER_SECONDS not in step for step in steps)
    teacher, parts = 0 if not_logged else seconds(TEACHER_SECONDS), {}
    for timer, name in PHASES.items():
        parts[name] = seconds(f"timing_s/{timer}")
        if name == "Update":
            parts |= {name: parts[name] - teacher, "Teacher": teacher}
    parts["Other"] = seconds("timing_s/step") - sum(parts.values())
    return Timing(seconds("timing_s/step"), parts, not_logged, seconds("timing_s/testing"))
