"""GRPO, all tokens, a random score and GIFT on the demo's task, three seeds each. Finished runs are skipped.

It shows the mechanism at a tiny scale. It does not reproduce the paper.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import mean, stdev

from gift_verl.report.provenance import write_result
from gift_verl.report.run_groups import Run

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
    "grpo": "gift=grpo",
    "all_tokens": "gift=all_tokens",
    "score_random": "gift.score=random",
    "gift": "gift=default",
}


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
    parser.add_argument("--runs", type=Path, default=Path("runs/study"))
    parser.add_argument(
        "--only", nargs="+", choices=VARIANTS, help="run these and write no result, to share the work out"
    )
    args = parser.parse_args()
    runs = {
        name: [finished_run(args.runs / f"{name}-{seed}", VARIANTS[name], f"data.seed={seed}") for seed in SEEDS]
        for name in args.only or VARIANTS
    }
    if not args.only:
        dtypes = sorted({run.settings["actor_rollout_ref.rollout.dtype"] for group in runs.values() for run in group})
        result = {"note": __doc__.splitlines()[-1], "demo_overrides": SETTINGS, "dtype": dtypes, "seeds": SEEDS}
        result["variants"] = {name: summary(group) for name, group in runs.items()}
        write_result(Path("metrics/study.json"), result, command="python scripts/study.py")


if __name__ == "__main__":
    main()
