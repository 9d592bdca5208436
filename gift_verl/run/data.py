"""`gift-verl prepare` for all the files of a recipe."""

from pathlib import Path

from omegaconf import DictConfig

from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.recipes import as_list
from gift_verl.tasks.options import Options
from gift_verl.tasks.prepare import prepare
from gift_verl.tasks.sources import PAPER_FILES


def prepare_recipe(config: DictConfig) -> None:
    """A recipe's files are named after the paper's data sets."""
    for file in map(Path, [*as_list(config.data.train_files), *as_list(config.data.val_files)]):
        if file.stem not in PAPER_FILES:
            raise SystemExit(f"Error: {file} is not one of the paper's. Run: gift-verl prepare SOURCE --out {file}")
        with refusals_as_messages():
            prepare(file.stem, file.expanduser(), Options())
