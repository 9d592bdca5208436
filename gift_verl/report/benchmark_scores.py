"""mean@n for each benchmark and their equal-weight mean, with bootstrap intervals over problems."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich.table import Table
from rich.text import Text

RESAMPLES = 10_000


def benchmark_scores(responses: Sequence[Mapping[str, Any]], samples: int) -> dict[str, Any]:
    """From the lines of verl's validation dump. A sample that is missing there counts as wrong, as in verl."""
    right: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    timeouts: Counter[str] = Counter()
    # An agent loop may dump several outputs for one sample, all with its score.
    for key, response in {response["uid"].rpartition("_")[0]: response for response in responses}.items():
        right[response["benchmark"]][key.rpartition("_")[0]] += response.get("acc", response["score"])
        timeouts[response["benchmark"]] += int(response.get("timeout", 0))

    rng, benchmarks, resampled = np.random.default_rng(0), {}, []
    for name, problems in sorted(right.items()):
        accuracy = np.sort(list(problems.values())) / samples
        resampled.append(np.array([rng.choice(accuracy, len(accuracy)).mean() for _ in range(RESAMPLES)]))
        benchmarks[name] = {"problems": len(accuracy), "timeouts": timeouts[name]}
        benchmarks[name] |= _estimate(accuracy.mean(), resampled[-1])
    overall = np.mean([benchmark["mean"] for benchmark in benchmarks.values()])
    return {"benchmarks": benchmarks, "equal_weight": _estimate(overall, np.mean(resampled, axis=0))}


def _estimate(mean: Any, resampled: np.ndarray) -> dict[str, Any]:
    return {"mean": float(mean), "interval_95": np.percentile(resampled, [2.5, 97.5]).tolist()}


def scores_table(result: Mapping[str, Any], samples: int) -> Table:
    table = Table("Benchmark", "Problems", f"mean@{samples}, %", "95 % interval", "Timeouts")
    for name, score in [*result["benchmarks"].items(), ("equal-weight mean", result["equal_weight"])]:
        low, high = (f"{100 * bound:.1f}" for bound in score["interval_95"])
        problems, timeouts = (str(score.get(key, "")) for key in ("problems", "timeouts"))
        table.add_row(Text(name), problems, f"{100 * score['mean']:.2f}", f"{low} to {high}", timeouts)
    return table
