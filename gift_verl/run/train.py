"""`gift-verl train` and `gift-verl demo`."""

from pathlib import Path

from omegaconf import DictConfig

from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.launch import launch, run_directory
from gift_verl.run.naming import name_run
from gift_verl.run.progress import show_step, summary
from gift_verl.run.recipes import prepare_environment, was_overridden
from gift_verl.run.resuming import prepare_resume
from gift_verl.run.validation import require_devices, validate


def train(config: DictConfig) -> None:
    name_run(config)
    _run(config)


def _run(config: DictConfig) -> None:
    with refusals_as_messages():
        prepare_resume(config)
    validate(config)
    require_devices(config)
    print(summary(launch(config, show_step)))


def demo(config: DictConfig) -> None:
    name_run(config)
    prepare_environment(config)
    from gift_verl.private import has_fast_bfloat16
    from gift_verl.report.run_report import write_report
    from gift_verl.tasks.counting import write_problems

    data = run_directory(config) / "data"  # never data.train_files, which may name the user's own
    if not (data / "held_out.parquet").exists():  # a run that is resumed, or still going, keeps its own
        write_problems(data / "train.parquet", data / "held_out.parquet")
    if has_fast_bfloat16() and not was_overridden("actor_rollout_ref.rollout.dtype"):
        config.actor_rollout_ref.rollout.dtype = "bfloat16"
    print(f"Teaching {Path(config.actor_rollout_ref.model.path).name} to count the animals in a list.")
    _run(config)
    write_report([run_directory(config)], run_directory(config) / "report.html")
