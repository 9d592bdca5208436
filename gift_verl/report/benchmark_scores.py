"""mean@n and pass@k for each benchmark and their equal-weight mean, with bootstrap intervals over problems."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np
from rich.table import Table
from rich.text import Text

RESAMPLES = 10_000
OVERALL = "equal-weight mean"


class Estimate(TypedDict):
    mean: float
    interval_95: list[float]


class Score(Estimate):
    pass_at: dict[str, Estimate]  # by k; empty unless every grade is 0 or 1


class BenchmarkScore(Score):
    problems: int
    timeouts: int
    by_problem: list[tuple[str, float]]  # each problem's digest and mean grade, in the order of the digests


class Scores(TypedDict):
    benchmarks: dict[str, BenchmarkScore]
    equal_weight: Score


@dataclass(frozen=True)
class Response:
    """One graded sample. `row` is verl's id of the data's row, and `problem` a digest of its prompt and answer."""

    benchmark: str
    row: str
    problem: str
    grade: float
    timeout: bool = False


def read_responses(dump: Path) -> list[Response]:
    """The samples in verl's validation `dump` that have a grade: the reward's `acc` if it gives one, else its score."""
    responses = {}
    with dump.open(encoding="utf-8") as lines:
        for line in map(json.loads, lines):
            row, sample, _ = line["uid"].rsplit("_", 2)  # an agent loop may dump several outputs for one sample
            grade = line["score"] if line.get("acc") is None else line["acc"]
            if line.get("problem_digest") is None:
                raise ValueError("The agent loop graded its own responses, so eval cannot tell their benchmarks.")
            if isinstance(grade, int | float) and math.isfinite(grade):
                labels = (line["benchmark"], row, line["problem_digest"])
                responses[row, sample] = Response(*labels, float(grade), bool(line.get("timeout")))
    return list(responses.values())


def benchmark_scores(responses: Sequence[Response], problems: Mapping[str, int], samples: int) -> Scores:
    """Score `responses`, or raise ValueError unless each problem has exactly `samples` of them.

    `problems` gives the number of problems in each benchmark.
    """
    _require_every_response(responses, problems, samples)
    grades: dict[str, dict[tuple[str, str], list[float]]] = {name: defaultdict(list) for name in sorted(problems)}
    for response in responses:
        grades[response.benchmark][response.problem, response.row].append(response.grade)
    right_or_wrong = all(response.grade in (0, 1) for response in responses)
    ks = sorted({samples, *(2**power for power in range(samples.bit_length()))}) if right_or_wrong else []

    def figures(of_problem: list[float]) -> list[float]:
        return [sum(of_problem) / samples, *(pass_at(k, int(sum(of_problem)), samples) for k in ks)]

    def score(of_figures: list[Estimate]) -> Score:
        return {**of_figures[0], "pass_at": dict(zip(map(str, ks), of_figures[1:], strict=True))}

    each, overall = estimates([np.array(sorted(map(figures, rows.values()))) for rows in grades.values()])
    timeouts = Counter(response.benchmark for response in responses if response.timeout)
    benchmarks: dict[str, BenchmarkScore] = {
        name: {
            "problems": len(rows),
            "timeouts": timeouts[name],
            **score(estimated),
            "by_problem": [(key[0], sum(rows[key]) / samples) for key in sorted(rows)],
        }
        for (name, rows), estimated in zip(grades.items(), each, strict=True)
    }
    return {"benchmarks": benchmarks, "equal_weight": score(overall)}


def _require_every_response(responses: Sequence[Response], problems: Mapping[str, int], samples: int) -> None:
    graded = Counter(response.benchmark for response in responses)
    gaps = [
        f"{name} has a grade for {graded[name]} of its {problems.get(name, 0) * samples} responses"
        for name in sorted({*problems, *graded})
        if graded[name] != problems.get(name, 0) * samples
    ]
    if gaps:
        raise ValueError(
            f"There is no score, since {', and '.join(gaps)}. A response has none if its rollout or its reward failed, "
            "or if the reward's score or acc is not a finite number."
        )
    if set(Counter(response.row for response in responses).values()) != {samples}:
        raise ValueError(f"There is no score, since not every problem has {samples} responses.")


def pass_at(k: int, right: int, samples: int) -> float:
    """The share of the ways to pick `k` of a problem's `samples` that hold one of the `right` ones.

    Unlike 1 - (1 - right / samples) ** k, this is an unbiased estimate of the chance to succeed in `k` tries.
    """
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def estimates(benchmarks: Sequence[np.ndarray]) -> tuple[list[list[Estimate]], list[Estimate]]:
    """The mean of each column in each of `benchmarks`, which have a row for each problem, and then over all of them."""
    rng = np.random.default_rng(0)
    means = np.array([rows.mean(axis=0) for rows in benchmarks])
    resampled = np.array([[rng.choice(rows, len(rows)).mean(axis=0) for _ in range(RESAMPLES)] for rows in benchmarks])

    def by_column(mean: np.ndarray, draws: np.ndarray) -> list[Estimate]:
        intervals = np.percentile(draws, [2.5, 97.5], axis=0).T.tolist()
        return [{"mean": value, "interval_95": bounds} for value, bounds in zip(mean.tolist(), intervals, strict=True)]

    return list(map(by_column, means, resampled)), by_column(means.mean(axis=0), resampled.mean(axis=0))


def scores_tables(scores: Scores, samples: int) -> list[Table]:
    """The means of `scores`, which had `samples` responses to each problem, and pass@k if that tells more."""
    overall = scores["equal_weight"]
    caption = None if overall["pass_at"] else "Grades are not all 0 or 1: this is their mean, and pass@k is undefined."
    means = Table("Benchmark", "Problems", f"mean@{samples}, %", "95 % interval", "Timeouts", caption=caption)
    for name, score in scores["benchmarks"].items():
        means.add_row(Text(name), str(score["problems"]), *in_percent(score), str(score["timeouts"]))
    means.add_row(OVERALL, "", *in_percent(overall), "")
    passes = Table("pass@k, %", *(f"k={k}" for k in overall["pass_at"]))
    for name, each in [*scores["benchmarks"].items(), (OVERALL, overall)]:
        passes.add_row(Text(name), *(in_percent(estimate)[0] for estimate in each["pass_at"].values()))
    return [means, passes] if len(overall["pass_at"]) > 1 else [means]


def in_percent(estimate: Estimate, sign: str = "") -> tuple[str, str]:
    """The mean of `estimate` and its interval, as two cells. With `sign` as "+", gains show their sign too."""
    low, high = (f"{100 * bound:{sign}.1f}" for bound in estimate["interval_95"])
    return f"{100 * estimate['mean']:{sign}.2f}", f"{low} to {high}"
