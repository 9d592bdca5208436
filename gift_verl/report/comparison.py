"""`gift-verl compare`: the difference between two results of `eval`, paired by problem."""

import json
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gift_verl.outputs import json_result
from gift_verl.report.benchmark_scores import OVERALL, Estimate, Scores, estimates, in_percent

EVAL_RESULT = json_result("eval", "benchmarks")


class Result(Scores):
    """The JSON that `eval` writes."""

    command: str
    model: str
    adapter: str | None
    sampling: dict[str, float]


def compare(first: Path, second: Path) -> None:
    """Print how much the result in the file `second` gains over that in `first`."""
    before, after = _read(first), _read(second)
    each, overall = paired_differences(before, after)
    table = Table("Benchmark", "Problems", "A, %", "B, %", "B - A", "95 % interval")
    for name, difference in each.items():
        means = (in_percent(result["benchmarks"][name])[0] for result in (before, after))
        table.add_row(Text(name), str(before["benchmarks"][name]["problems"]), *means, *in_percent(difference, "+"))
    means = (in_percent(result["equal_weight"])[0] for result in (before, after))
    table.add_row(OVERALL, "", *means, *in_percent(overall, "+"))

    for letter, result in (("A", before), ("B", after)):
        print(f"{letter}: {describe(result['model'], result['adapter'])}")
    for key in sorted({*before["sampling"], *after["sampling"]}):
        if (in_a := before["sampling"].get(key)) != (in_b := after["sampling"].get(key)):
            print(f"They were sampled differently: {key} is {in_a} in A and {in_b} in B.")
    Console().print(table)


def paired_differences(first: Scores, second: Scores) -> tuple[dict[str, Estimate], Estimate]:
    """The mean grade of `second` less that of `first`, for each benchmark and with equal weights over all of them."""
    names = sorted(first["benchmarks"])
    if names != (others := sorted(second["benchmarks"])):
        raise ValueError(
            f"One result has the benchmarks {', '.join(names)}, and the other {', '.join(others)}. Run eval with the "
            "same data.val_files for both."
        )
    differences = []
    for name in names:
        before, after = (scores["benchmarks"][name]["by_problem"] for scores in (first, second))
        if [problem for problem, _ in before] != [problem for problem, _ in after]:
            raise ValueError(
                f"The two results have different prompts or answers in {name}, so they cannot be paired. Run eval with "
                "the same data.val_files and data.val_max_samples for both."
            )
        differences.append(np.array([[new - old] for (_, old), (_, new) in zip(before, after, strict=True)]))
    each, (overall,) = estimates(differences)
    return {name: difference for name, (difference,) in zip(names, each, strict=True)}, overall


def describe(model: str, adapter: str | None) -> str:
    """What was scored, in words: `model`, under `adapter` if there is one."""
    return f"{model} under the adapter {adapter}" if adapter else model


def _read(file: Path) -> Result:
    file = file.expanduser()
    if not (file.is_file() and EVAL_RESULT.recognises(file)):
        raise ValueError(f"{file} is not {EVAL_RESULT.name}. Give the JSON file that eval wrote.")
    result: Result = json.loads(file.read_bytes())
    if not all("by_problem" in benchmark for benchmark in result["benchmarks"].values()):
        raise ValueError(
            f"{file} was written before eval kept each problem's score, so it cannot be paired. Run eval again."
        )
    return result
