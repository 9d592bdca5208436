"""A run's folder, which `train`, `eval`, `export` and `report` all ask. Imports neither torch nor verl."""

import re
from pathlib import Path
from zipfile import is_zipfile

CHECKPOINT_NAME = re.compile(r"global_step_(\d+)")


class RunFolder:
    """The folder at `path`, which is a run's `trainer.default_local_dir`. It need not exist yet."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.pointer = self.path / "latest_checkpointed_iteration.txt"

    def latest_checkpoint(self) -> Path | None:
        """The `global_step_N` folder of the last save that finished, or None if none did.

        verl's pointer file decides. A kill can leave it empty or unwritten, and the folders then speak for themselves.
        """
        step = self.pointer.read_text().strip() if self.pointer.is_file() else ""
        if (named := self.path / f"global_step_{step}").is_dir():
            return named
        finished = [folder for folder in self.path.glob("global_step_*") if _save_finished(folder)]
        return max(finished, key=lambda folder: ((folder / "data.pt").stat().st_mtime, step_of(folder)), default=None)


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
