"""Finds runs, and groups those that differ only in their seeds."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gift_verl.experiment import Experiment
from gift_verl.public_settings import HIDDEN
from gift_verl.report.log import RunLog, Step, validation_accuracy
from gift_verl.run_folder import RunFolder

VARIANT_KEY = "actor/gift/variant/"
# Seeds, names, and the copies of other settings that the workers get.
NOT_A_DIFFERENCE = re.compile(
    r"seed|experiment_name|^ray_kwargs|\.gift(_run)?\.|^trainer\.(resume|logger|default_local_dir)|_freq$"
)


@dataclass
class Run:
    directory: Path
    steps: dict[int, Step]
    settings: dict[str, str]

    @classmethod
    def read(cls, directory: Path) -> "Run":
        experiment = RunFolder(directory).experiment() or Experiment({}, {})
        shown = {key: str(value) for key, value in experiment.shown.items() if value != HIDDEN}
        # Runs that took different values from one environment variable are not seeds of each other.
        shown |= {key: f"{shown[key]} ({digest[:4]})" for key, digest in experiment.digests.items() if key in shown}
        own_folder = Path(str(experiment.shown.get("trainer.default_local_dir", directory))).name
        settings = {
            key: value
            for key, value in shown.items()
            if not NOT_A_DIFFERENCE.search(key) and own_folder not in Path(value).parts
        }
        return cls(directory, RunLog(directory).steps(), settings)

    @property
    def variant(self) -> str:
        """Just verl, for a run without the plugin."""
        keys = (key for step in self.steps.values() for key in step if key.startswith(VARIANT_KEY))
        return next(keys, "verl" if self.series("timing_s/step") else "no update yet").removeprefix(VARIANT_KEY)

    def series(self, key: str) -> dict[int, float]:
        """`key` is a logged name, or "validation"."""
        values = {
            n: validation_accuracy(step) if key == "validation" else step.get(key) for n, step in self.steps.items()
        }
        return {n: value for n, value in values.items() if value is not None}


def find_runs(folders: Iterable[Path]) -> list[Run]:
    found: dict[Path, None] = {}
    for folder in folders:
        below = sorted({file.parent.resolve() for file in folder.rglob("metrics*.jsonl")})
        training = [directory for directory in below if directory.parent.name != "eval"]
        if not training:
            raise ValueError(f"There is no metrics.jsonl in or under {folder}. Give a run's trainer.default_local_dir.")
        found |= dict.fromkeys(training)
    return list(map(Run.read, found))


def grouped(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """By label: the variant, then whichever other settings tell the groups apart."""
    keys = sorted({key for run in runs for key in run.settings if not re.match(r"gift\.(ablation|score)", key)})
    differing = [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]
    # A setting that others copy differs in all its copies. One of them says it all.
    by_pattern = {tuple(run.settings.get(key) for run in runs): key for key in sorted(differing, key=len, reverse=True)}
    groups = defaultdict(list)
    for run in runs:
        shown = [f"{key.rpartition('.')[2]}={run.settings.get(key)}" for key in sorted(by_pattern.values())]
        groups[", ".join([run.variant, *shown])].append(run)
    return dict(sorted(groups.items()))
