"""Gives each recipe, each variant and each job of a sweep, a name and a folder of its own."""

import hashlib
import re
import sys
from typing import cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gift_verl.algorithms.lookup import algorithm_for
from gift_verl.config.settings import GiftSettings
from gift_verl.public_settings import HIDDEN, as_written
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.overrides import parsed_overrides, public_words
from gift_verl.run.recipes import chosen_keys, own_recipe_name, was_overridden
from gift_verl.run_folder import RunFolder

LONGEST_NAME = 255  # what file systems allow


def gift_settings(config: DictConfig) -> GiftSettings:
    with refusals_as_messages():
        return GiftSettings.parse(cast(dict, OmegaConf.to_container(config.gift, resolve=True)), "gift")


def name_run(config: DictConfig) -> None:
    """Set the experiment's name and its folder in `config`."""
    variant = algorithm_for(gift_settings(config)).name
    if variant != "gift":
        print(f"This is the variant {variant}, not GIFT.")
        if not was_overridden("trainer.experiment_name"):
            _append(config, "trainer.experiment_name", f"-{variant}")
    if HydraConfig.get().mode == RunMode.MULTIRUN:  # or a job would resume from the checkpoints of the one before
        _append(config, "trainer.default_local_dir", f"/{_job_name()}")
    if (name := own_recipe_name()) and not was_overridden("recipe"):
        with refusals_as_messages():
            _name_after_file(config, name)


def _append(config: DictConfig, key: str, ending: str) -> None:
    """To the setting as it was written, so that what it refers to is still followed."""
    OmegaConf.update(config, key, f"{as_written(config)[key]}{ending}")


def _job_name() -> str:
    """The swept settings of this job, whether the command line or the recipe declares the sweep."""
    hydra = HydraConfig.get()
    declared = [f"{key}={values}" for key, values in (hydra.sweeper.get("params") or {}).items()]
    keys = {
        override.get_key_element().lstrip("+")
        for override in parsed_overrides([*declared, *sys.argv])
        if override.is_sweep_override()
    }
    swept = "-".join(
        public_words([word for word in hydra.overrides.task if word.lstrip("+").partition("=")[0] in keys])
    )
    name = re.sub(r"[^\w.-]+", "_", swept.replace(HIDDEN, f"job{hydra.job.num}"))
    if len(name.encode()) > LONGEST_NAME:
        return f"{name[:50]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return name


def _name_after_file(config: DictConfig, name: str) -> None:
    """An earlier version named the run after the recipe that the file builds on. Such a run stays where it is."""
    inherited = config.get("recipe")
    earlier = RunFolder(config.trainer.default_local_dir) if inherited else None
    OmegaConf.update(config, "recipe", name, force_add=True)
    if earlier is None or RunFolder(config.trainer.default_local_dir).config_file.exists():
        return
    if earlier.began_without_identity and earlier.latest_checkpoint() and not earlier.changes(config, chosen_keys()):
        config.recipe = inherited
