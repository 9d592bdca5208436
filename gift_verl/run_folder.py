"""A run's folder, which `train`, `eval`, `export` and `report` all ask. Imports neither torch nor verl."""

import fcntl
import json
import os
import re
import socket
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import is_zipfile

import yaml
from omegaconf import DictConfig, OmegaConf

from gift_verl.experiment import EARLIER_DEFAULTS, MAY_CHANGE_TO_SCORE, Experiment
from gift_verl.files import written_whole
from gift_verl.public_settings import Settings, flattened, public_settings, without_secrets

FORMAT_VERSION = 1
CHECKPOINT_NAME = re.compile(r"global_step_(\d+)")


class RunFolder:
    """The folder at `path`, which is a run's `trainer.default_local_dir`. It need not exist yet."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.pointer = self.path / "latest_checkpointed_iteration.txt"
        self.config_file = self.path / "config.yaml"
        self.identity_file = self.path / "run.json"

    def latest_checkpoint(self) -> Path | None:
        """The `global_step_N` folder of the last save that finished, or None if none did.

        verl's pointer file decides. A kill can leave it empty or unwritten, and the folders then speak for themselves.
        """
        if (named := self._pointed_at()).is_dir():
            return named
        finished = [folder for folder in self.path.glob("global_step_*") if _save_finished(folder)]
        return max(finished, key=lambda folder: ((folder / "data.pt").stat().st_mtime, step_of(folder)), default=None)

    def _pointed_at(self) -> Path:
        return self.path / f"global_step_{self.pointer.read_text().strip() if self.pointer.is_file() else ''}"

    def mend_pointer(self) -> None:
        """Point verl at the latest checkpoint, since it fails on an empty pointer and starts afresh without one."""
        checkpoint = self.latest_checkpoint()
        if checkpoint and checkpoint != self._pointed_at():
            with written_whole(self.pointer) as partial:
                partial.write_text(str(step_of(checkpoint)))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one run. The system lets go of the lock when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a+") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.seek(0)
                raise ValueError(
                    f"{self.path} is in use by {lock.read() or 'another run'}. Stop that run, or choose another "
                    "trainer.default_local_dir."
                ) from None
            except OSError as error:  # some cluster file systems are mounted without locks
                print(f"Warning: {self.path} cannot be locked ({error}). Start no second run in it.", file=sys.stderr)
            lock.truncate(0)
            print(f"process {os.getpid()} on {socket.gethostname()}", end="", file=lock, flush=True)
            yield

    def experiment(self) -> Experiment | None:
        """What the run was last started with, or None if `gift-verl` did not start it."""
        if not self.config_file.exists():
            return None
        settings = flattened(without_secrets(self._saved_settings()))
        # The demo's data is in the run's own folder, which may have been moved since.
        saved_path, train_files = settings.get("trainer.default_local_dir"), str(settings.get("data.train_files"))
        values = dict(settings)
        if train_files.startswith(f"{saved_path}/"):
            values["data.train_files"] = train_files.replace(str(saved_path), str(self.path), 1)
        identity = self._identity()
        return Experiment(settings, values, identity.get("digests", {}), identity.get("contents", {}))

    @property
    def began_without_identity(self) -> bool:
        """Whether the run was begun by a version that wrote no `run.json`."""
        return self.config_file.exists() and bool(self._identity().get("began_without_identity", True))

    def earlier_defaults(self, config: DictConfig, chosen: Collection[str] = ()) -> Settings:
        """The defaults that the run began with and `config` no longer has. `chosen` are the user's own keys."""
        saved = self.experiment()
        return {
            key: value
            for key, value in EARLIER_DEFAULTS.items()
            if saved and key not in chosen and saved.values.get(key) == value != OmegaConf.select(config, key)
        }

    def changes(self, config: DictConfig, chosen: Collection[str] = (), *, to_score: bool = False) -> list[str]:
        """One sentence for each setting in which `config` is another experiment than this folder's.

        Args:
            config: The config as composed, before anything is changed for verl.
            chosen: The keys that the user sets.
            to_score: Whether the checkpoint is only to be scored, which may sample and grade in its own way.
        """
        if (saved := self.experiment()) is None:
            return []
        kept = self.earlier_defaults(config, chosen)
        return [
            sentence
            for key, sentence in saved.changes_to(Experiment.of(config), chosen).items()
            if key not in kept and not (to_score and MAY_CHANGE_TO_SCORE.search(key))
        ]

    def require_own_checkpoint(self, config: DictConfig, chosen: Collection[str] = ()) -> None:
        """Refuse to score this folder's checkpoint in the name of `config`, if another experiment trained it.

        `chosen` are the keys that the user sets.
        """
        if changes := self.changes(config, chosen, to_score=True):
            raise ValueError(
                f"{self.describe(changes)}\nGive eval the overrides that train had, or name the checkpoint with "
                f"--model {self.path}."
            )

    def describe(self, changes: list[str]) -> str:
        """The start of a refusal that lists `changes`."""
        return "\n  ".join([f"{self.path} holds another experiment:", *changes])

    def record(self, config: DictConfig) -> None:
        """Write down what the run is started with. If `config` changes the experiment, keep the earlier settings."""
        experiment, saved = Experiment.of(config), self.experiment()
        if saved and saved.changes_to(experiment) and (checkpoint := self.latest_checkpoint()):
            earlier = self.path / f"config.until_step_{step_of(checkpoint)}.yaml"
            if not earlier.exists():
                _write_settings(earlier, without_secrets(self._saved_settings()))
        identity = {
            "format_version": FORMAT_VERSION,
            "began_without_identity": self.began_without_identity,
            "digests": experiment.digests,
            "contents": experiment.contents,
        }
        with written_whole(self.identity_file) as partial:
            partial.write_text(json.dumps(identity, indent=2) + "\n")
        _write_settings(self.config_file, public_settings(config))

    def _saved_settings(self) -> Settings:
        try:
            settings = yaml.load(self.config_file.read_bytes(), yaml.CSafeLoader)
        except yaml.YAMLError:  # whose message quotes the file, which may hold a secret
            settings = None
        if not isinstance(settings, dict):
            raise ValueError(f"{self.config_file} is damaged. Restore it, or delete it to go on without it.")
        return settings

    def _identity(self) -> dict:
        return read_versioned(self.identity_file, FORMAT_VERSION) if self.identity_file.exists() else {}


def read_versioned(file: Path, newest_format: int) -> dict:
    """The JSON object in `file`, whose `format_version` must be at most `newest_format`."""
    try:
        record = json.loads(file.read_bytes())
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file} is damaged ({error}). Restore it from a copy.") from None
    if version > newest_format:
        raise ValueError(f"{file} has format {version}. Upgrade gift_verl to read it.")
    return record


def _write_settings(file: Path, settings: Settings) -> None:
    with written_whole(file) as partial:
        partial.write_text(yaml.dump(settings, Dumper=yaml.CSafeDumper, sort_keys=False))


def step_of(checkpoint: Path) -> int:
    """The N of `checkpoint`, a `global_step_N` folder."""
    return int(checkpoint.name.rpartition("global_step_")[2])


def require_intact(checkpoint: Path) -> None:
    """Refuse `checkpoint`, a `global_step_N` folder or its `actor`, if one of its files was cut short."""
    for file in sorted(checkpoint.rglob("*.pt")):
        if not is_zipfile(file):  # torch.save writes a zip archive, whose index comes last
            raise ValueError(f"{file} is cut short or damaged. Copy it again, or use an earlier checkpoint.")


def _save_finished(checkpoint: Path) -> bool:
    """verl writes `data.pt` after the weights, and removes only `actor` from a checkpoint that it no longer keeps."""
    has_weights = (checkpoint / "actor").is_dir()
    return bool(CHECKPOINT_NAME.fullmatch(checkpoint.name)) and has_weights and is_zipfile(checkpoint / "data.pt")
