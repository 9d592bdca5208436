"""The demo's task: count the animals in a list."""

import random
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

ANIMALS = ("cat", "dog", "hen", "fox", "pig", "cow", "owl", "bee", "ant", "rat")
EXAMPLE = ("cat", "hen", "fox", "dog", "pig")


def _solution(animals: tuple[str, ...]) -> str:
    counted = ", ".join(f"{animal} ({number})" for number, animal in enumerate(animals, 1))
    return f"{counted}. The answer is {len(animals)}."


def _conversation(animals: tuple[str, ...], *, solved: bool) -> list[dict[str, str]]:
    def question(listed: tuple[str, ...]) -> dict[str, str]:
        text = f"How many animals are in this list: {', '.join(listed)}?"
        return {"role": "user", "content": f"{text}\nSolution: {_solution(listed)}" if solved else text}

    return [
        {"role": "system", "content": "Answer briefly."},
        question(EXAMPLE),
        {"role": "assistant", "content": f"The answer is {len(EXAMPLE)}."},
        question(animals),
    ]


def _row(index: int, animals: tuple[str, ...]) -> dict[str, object]:
    return {
        "data_source": "counting",
        "prompt": _conversation(animals, solved=False),
        "teacher_prompt": _conversation(animals, solved=True),
        "reward_model": {"style": "rule", "ground_truth": str(len(animals))},
        "extra_info": {"index": index, "solution": _solution(animals)},
    }


def write_problems(train_file: Path, held_out_file: Path, train_size: int = 2000, held_out_size: int = 200) -> None:
    """The same problems every time, with no held-out list among the training ones."""
    rng = random.Random(0)

    def draw() -> tuple[str, ...]:
        return tuple(rng.sample(ANIMALS, rng.randint(2, 6)))

    held_out = [draw() for _ in range(held_out_size)]
    taken = {EXAMPLE, *held_out}
    train: list[tuple[str, ...]] = []
    while len(train) < train_size:
        if (animals := draw()) not in taken:
            train.append(animals)
    for file, lists in ((train_file, train), (held_out_file, held_out)):
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist([_row(*numbered) for numbered in enumerate(lists)]), file)


def compute_score(solution_str: str, ground_truth: str, **_: object) -> float:
    """1 if the last number of the response is the count."""
    return float(re.findall(r"\d+", solution_str)[-1:] == [ground_truth])
