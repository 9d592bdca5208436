"""What GIFT adds to a checkpoint, and what it takes for a killed run to go on."""

import json
import os
from itertools import count
from pathlib import Path
from typing import NamedTuple

from gift_verl.algorithms.base import Algorithm
from gift_verl.config.run_facts import RunFacts
from gift_verl.files import written_whole
from gift_verl.report.log import KeptLog
from gift_verl.run_folder import RunFolder, read_versioned, step_of

FORMAT_VERSION = 1
RECORD = "gift.json"
OVERRIDE = "To go on regardless, set gift.allow_changed_resume=true."


class Saved(NamedTuple):
    step: int  # the last one that was finished
    updates: int  # optimiser updates so far
    holds_teacher: bool  # whether the checkpoint has the state of this run's teacher


def _binding(algorithm: Algorithm) -> dict[str, object]:
    """The settings that must not change unnoticed in the course of a run."""
    settings = algorithm.settings
    teacher = {"teacher.kind": settings.teacher.kind, "teacher.show": settings.teacher.show}
    return {"hold_steps": settings.hold_steps, "exit_step": settings.exit_step, **teacher, "variant": algorithm.name}


def write_record(directory: Path, algorithm: Algorithm, step: int, updates: int) -> None:
    teaching = algorithm.schedule(step + 1) > 0
    record = {
        "format_version": FORMAT_VERSION,
        "step": step,
        "updates": updates,
        "teaching": teaching,
        "settings": _binding(algorithm),
    }
    with written_whole(directory / RECORD) as partial:
        partial.write_text(json.dumps(record, indent=2) + "\n")


def finished_step(directory: Path) -> int:
    """Read as verl reads the step that it logs, from `global_step_N/actor`."""
    return step_of(directory.parent)


def check_resume(directory: Path, algorithm: Algorithm) -> Saved:
    """Refuse a resume that would change the run."""
    settings = algorithm.settings
    step = finished_step(directory)
    if not (directory / RECORD).exists():
        if algorithm.schedule(1) and not (algorithm.schedule(step + 1) or settings.allow_changed_resume):
            raise ValueError(
                f"{directory.parent} was trained without GIFT up to step {step}, and the schedule follows verl's "
                f"step, so the teacher would never run. Raise gift.hold_steps and gift.exit_step. {OVERRIDE}"
            )
        return Saved(step, updates=0, holds_teacher=False)
    record = read_versioned(directory / RECORD, FORMAT_VERSION)
    saved, now = record["settings"], _binding(algorithm)
    changes = [f"gift.{key} was {saved[key]} and is now {now[key]}" for key in saved if saved[key] != now[key]]
    if changes and not settings.allow_changed_resume:
        raise ValueError(
            f"Resuming from {directory.parent}: {'; '.join(changes)}. Restore that, or start a new run in another "
            f"trainer.default_local_dir. {OVERRIDE}"
        )
    holds_teacher = saved["teacher.kind"] == now["teacher.kind"] and record["teaching"]
    return Saved(step, record.get("updates", 0), holds_teacher)


def mend_tracker(run: RunFacts) -> None:
    """verl empties its pointer to the latest checkpoint before it writes it, so a kill can leave it empty."""
    if run.resume_mode == "auto":
        RunFolder(run.directory).mend_pointer()


def keep_earlier_log(run: RunFacts) -> None:
    """verl's file logger truncates its file at start, so move earlier lines to NAME.1.jsonl, NAME.2.jsonl, ..."""
    root = Path(os.getenv("VERL_FILE_LOGGER_ROOT", ".")).expanduser()
    log = Path(os.getenv("VERL_FILE_LOGGER_PATH") or root / run.project_name / f"{run.experiment_name}.jsonl")
    if "file" in run.logger and log.is_file():
        unused = next(path for n in count(1) if not (path := log.with_suffix(f".{n}{log.suffix}")).exists())
        KeptLog(unused, live_file=log).close_attempt()
