"""Finds runs, and groups those that differ only in their seeds."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from gift_verl.experiment import Experiment
from gift_verl.public_settings import HIDDEN
from gift_verl.report.log import RunLog, Step, validation_accuracy
from gift_verl.run_folder import RunFolder

VARIANT_KEY = "actor/gift/variant/"
SEED = re.compile(r"[._]seed$")
# What a run is called, what it saves and logs, and the copies of other settings that the workers get.
BOOKKEEPING = re.compile(
    r"^recipe$|\.(experiment|project|served_model)_name$|^(ray_kwargs|eval)\.|^gift\.(record\.|allow_changed_resume)"
    r"|^trainer\.(resume_\w+|logger|\w+_dir|\w+_freq|val_before_train|max_\w+_to_keep|log_val_generations)$"
    r"|^actor_rollout_ref\.(actor|ref)\.gift(_run)?\."
)
# Each run may have its own copy of the data, and its own traces, without being another experiment.
MAY_BE_IN_OWN_FOLDER = re.compile(r"^data\.(train|val)_files$|(_dir|save_path)$")
ONLY_A_NUMBER = re.compile(r"(data\.)?(seed|s)?[-_=]?\d+")
OWN_FOLDER = "<the run's folder>"

Settings = dict[str, str]


@dataclass
class Run:
    """One folder's log and settings.

    Attributes:
        directory: The run's `trainer.default_local_dir`, as it is now.
        steps: The logged values, by step.
        settings: As text, by dotted key, without the secrets and those that are null. Empty if they were not saved.
        digests: Of what some settings stand for: a file's contents, or a value from the environment.
    """

    directory: Path
    steps: dict[int, Step]
    settings: Settings
    digests: dict[str, str]

    @classmethod
    def read(cls, directory: Path) -> "Run":
        """The run in `directory`, which may be in progress, killed or not yet begun."""
        experiment = RunFolder(directory).experiment() or Experiment({}, {})
        settings = {key: str(value) for key, value in experiment.shown.items() if value not in (None, HIDDEN)}
        return cls(directory, RunLog(directory).steps(), settings, experiment.digests | experiment.contents)

    @property
    def variant(self) -> str:
        """The algorithm's name: "verl" for a run without the plugin, and empty before the first update."""
        keys = (key for step in self.steps.values() for key in step if key.startswith(VARIANT_KEY))
        return next(keys, "verl" if self.series("timing_s/step") else "").removeprefix(VARIANT_KEY)

    @property
    def last_step(self) -> int:
        return max(self.steps, default=0)

    @property
    def seeds(self) -> Settings:
        return {key: value for key, value in self.settings.items() if SEED.search(key)}

    def series(self, key: str) -> dict[int, float]:
        """The finite values of `key`, which is a logged name or "validation", by step."""
        values = {
            n: validation_accuracy(step) if key == "validation" else step.get(key) for n, step in self.steps.items()
        }
        return {n: value for n, value in values.items() if value is not None and math.isfinite(value)}

    def is_copy_of(self, other: "Run") -> bool:
        """Whether this log is the start of `other`'s. Logs hold timings, so a second attempt never passes for one."""
        return self.seeds == other.seeds and repr([*self.steps.items()]) == repr(
            [*other.steps.items()][: len(self.steps)]
        )

    def repeats_seed_of(self, other: "Run") -> bool:
        """Without `data.seed`, verl draws a new order of the data for every run."""
        return self.seeds == other.seeds and "data.seed" in self.seeds


@dataclass
class Group:
    """The seeds of one experiment.

    Attributes:
        runs: One for each seed.
        settings: What makes the experiment, by dotted key.
        copies: Folders that are left out, since they hold nothing but a copy of one of `runs`.
        repeats: If this is a second attempt at a seed of another group, the run that counts there.
        name: From the runs' folders. No other group has it.
    """

    runs: list[Run]
    settings: Settings
    copies: list[Run] = field(default_factory=list)
    repeats: Run | None = None
    name: str = ""

    @property
    def variant(self) -> str:
        return next(filter(None, (run.variant for run in self.runs)), "no update yet")


def find_runs(folders: Iterable[Path]) -> list[Run]:
    """The training runs in or under `folders`, each once."""
    found: dict[Path, None] = {}
    for folder in folders:
        logs = (file for file in folder.rglob("metrics*.jsonl") if file.stem in ("metrics", "metrics.live"))
        training = sorted({file.parent.resolve() for file in logs if file.parent.parent.name != "eval"})
        if not training:
            raise ValueError(f"There is no metrics.jsonl in or under {folder}. Give a run's trainer.default_local_dir.")
        found |= dict.fromkeys(training)
    return list(map(Run.read, found))


def folder_names(runs: Sequence[Run]) -> dict[Path, str]:
    """The folder of each of `runs`, with as many of the folders above it as it takes to tell what they are."""
    for depth in range(1, max(len(run.directory.parts) for run in runs) + 1):
        names = {run.directory: str(Path(*run.directory.parts[-depth:])) for run in runs}
        if len(set(names.values())) == len(names) and not any(map(ONLY_A_NUMBER.fullmatch, names.values())):
            break
    return names


def grouped(runs: Sequence[Run]) -> list[Group]:
    """`runs` by experiment, in the order of the groups' names. A run whose settings are unknown stands alone."""
    experiments: dict[object, list[Group]] = defaultdict(list)
    for run, settings in sorted(zip(runs, _defining_settings(runs), strict=True), key=lambda pair: -pair[0].last_step):
        _place(run, settings, experiments[frozenset(settings.items()) or run.directory])
    groups, folders = [group for same in experiments.values() for group in same], folder_names(runs)
    for group in groups:
        group.runs.sort(key=lambda run: run.directory)
        group.name = _pattern_of([folders[run.directory] for run in group.runs])
    uses = Counter(group.name for group in groups)
    for group in groups:
        if uses[group.name] > 1 or not re.search(r"[^\W\d_]", group.name):
            others = f" and {len(group.runs) - 1} more" if len(group.runs) > 1 else ""
            group.name = folders[group.runs[0].directory] + others
    return sorted(groups, key=lambda group: group.name)


def differing_settings(groups: Sequence[Group]) -> dict[str, list[str]]:
    """By whole key, each of `groups`' value of the settings in which they are not all alike."""
    known = [group.settings for group in groups if group.settings]
    keys = sorted({key for settings in known for key in settings})
    differing = {
        key: [group.settings.get(key, "not set" if group.settings else "unknown") for group in groups]
        for key in keys
        if len({settings.get(key) for settings in known}) > 1
    }
    # verl gives the reference policy a copy of most of the actor's settings.
    return {
        key: values
        for key, values in differing.items()
        if not (".ref." in key and values == differing.get(key.replace(".ref.", ".actor.", 1)))
    }


def _place(run: Run, settings: Settings, groups: list[Group]) -> None:
    """Add `run` to the `groups` of its experiment, of which the first holds the seeds and the others repeats."""
    if original := next((group for group in groups if run.steps and any(map(run.is_copy_of, group.runs))), None):
        original.copies.append(run)
    elif not groups:
        groups.append(Group([run], settings))
    elif repeated := next(filter(run.repeats_seed_of, groups[0].runs), None):
        groups.append(Group([run], settings, repeats=repeated))
    else:
        groups[0].runs.append(run)


def _defining_settings(runs: Sequence[Run]) -> list[Settings]:
    """For each run, its settings without seeds and bookkeeping. Where one text stood for several things, it says so."""
    defining = []
    for run in runs:
        own_folder = re.compile(rf"(?<![^'\[]){re.escape(run.settings.get('trainer.default_local_dir', OWN_FOLDER))}/")
        defining.append(
            {
                key: own_folder.sub(f"{OWN_FOLDER}/", value) if MAY_BE_IN_OWN_FOLDER.search(key) else value
                for key, value in run.settings.items()
                if not (SEED.search(key) or BOOKKEEPING.search(key))
            }
        )
    meanings: dict[tuple[str, str], list[str]] = defaultdict(list)
    digested = [
        (settings, key, digest)
        for run, settings in zip(runs, defining, strict=True)
        for key, digest in run.digests.items()
        if key in settings
    ]
    for settings, key, digest in digested:
        if digest not in meanings[key, settings[key]]:
            meanings[key, settings[key]].append(digest)
    for settings, key, digest in digested:
        if len(digests := meanings[key, settings[key]]) > 1:
            settings[key] += f" (version {digests.index(digest) + 1})"
    return defining


def _pattern_of(names: Sequence[str]) -> str:
    """The words that `names` start and end with, around a star: `gift-0` and `gift-1` give `gift-*`."""
    if len(names) == 1:
        return names[0]
    words = [re.findall(r"\d+|[^\W\d_]+|.", name, re.DOTALL) for name in names]
    start = _shared_start(words)
    end = _shared_start([one[len(start) :][::-1] for one in words])
    return "".join([*start, "*", *end[::-1]])


def _shared_start(lists: Sequence[list[str]]) -> list[str]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))]
