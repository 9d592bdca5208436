"""GRPO, all tokens, a random score and GIFT on the demo's task, three seeds each. Finished runs are skipped.

With --without-solutions: GRPO, and GIFT with a teacher that is shown a correct sibling, on rows that have only answers.

It shows the mechanism at a tiny scale. It does not reproduce the paper.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import mean, stdev

import pyarrow.parquet as pq

from gift_verl.report.provenance import write_result
from gift_verl.report.run_groups import Run
from gift_verl.tasks.counting import write_problems

STEPS, SEEDS = 16, (0, 1, 2)
SETTINGS = [
    f"trainer.total_training_steps={STEPS}",
    f"trainer.test_freq={STEPS}",
    "trainer.val_before_train=false",
    "trainer.save_freq=-1",
    "gift.hold_steps=2",
    "gift.exit_step=13",
]
VARIANTS = {
    "grpo": ["gift=grpo"],
    "all_tokens": ["gift=all_tokens"],
    "score_random": ["gift.score=random"],
    "gift": ["gift=default"],
}

WITHOUT_SOLUTIONS = {
    "gift_sibling": [
        "gift.teacher.show=sibling",
        "gift.teacher.prompt_key=null",
        "gift.teacher.template='{{ question }}\nSolution: {{ solution }}'",  # the demo's own wording
    ],
    "grpo": ["gift=grpo", "gift.teacher.prompt_key=null"],
}


def rows_without_solutions(folder: Path) -> Path:
    write_problems(file := folder / "train.parquet", folder / "held_out.parquet")
    pq.write_table(pq.read_table(file).drop_columns(["teacher_prompt", "extra_info"]), file)
    return file.resolve()


def finished_run(folder: Path, *overrides: str) -> Run:
    if STEPS not in Run.read(folder).series("validation"):
        command = [sys.executable, "-m", "gift_verl", "demo", *SETTINGS, *overrides]
        subprocess.run([*command, f"trainer.default_local_dir={folder}"], check=True)
    return Run.read(folder)


def summary(runs: list[Run]) -> dict:
    accuracy = [run.series("validation")[STEPS] for run in runs]
    reward = [list(run.series("critic/score/mean").values()) for run in runs]
    return {"held_out_accuracy": accuracy, "mean": mean(accuracy), "stdev": stdev(accuracy), "training_reward": reward}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--without-solutions", action="store_true")
    parser.add_argument("--only", nargs="+", help="run these variants and write no result, to share the work out")
    args = parser.parse_args()
    study, variants = ("study_siblings", WITHOUT_SOLUTIONS) if args.without_solutions else ("study", VARIANTS)
    folder = args.runs / study
    data = [f"data.train_files={rows_without_solutions(folder / 'data')}"] if args.without_solutions else []
    runs = {
        name: [finished_run(folder / f"{name}-{seed}", *variants[name], *data, f"data.seed={seed}") for seed in SEEDS]
        for name in args.only or variants
    }
    if not args.only:
        dtypes = sorted({run.settings["actor_rollout_ref.rollout.dtype"] for group in runs.values() for run in group})
        result = {"note": __doc__.splitlines()[-1], "demo_overrides": SETTINGS, "dtype": dtypes, "seeds": SEEDS}
        result["variants"] = {name: summary(group) for name, group in runs.items()}
        command = "python scripts/study.py" + " --without-solutions" * args.without_solutions
        write_result(Path(f"metrics/{study}.json"), result | {"overrides": variants}, command=command)


if __name__ == "__main__":
    main()
