"""Gives each variant, and each job of a sweep, a name and a folder of its own."""

import re
import sys
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from gift_verl.plugin.settings import GiftSettings
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.recipes import was_overridden


def gift_settings(config: DictConfig) -> GiftSettings:
    with refusals_as_messages():
        node: Any = OmegaConf.to_container(config.gift, resolve=True)
        return GiftSettings.parse(node)


def name_run(config: DictConfig) -> None:
    variant, trainer = gift_settings(config).variant, config.trainer
    if variant != "gift":
        print(f"This is the variant {variant}, not GIFT.")
        if not was_overridden("trainer.experiment_name"):
            trainer.experiment_name += f"-{variant}"
    hydra = HydraConfig.get()
    if hydra.mode == RunMode.MULTIRUN:  # or a job would resume from the checkpoints of the one before
        typed = OverridesParser.create().parse_overrides([w for w in sys.argv if "=" in w and not w.startswith("-")])
        keys = {override.get_key_element() for override in typed if override.is_sweep_override()}
        swept = [override for override in hydra.overrides.task if override.lstrip("+").partition("=")[0] in keys]
        trainer.default_local_dir += "/" + re.sub(r"[^\w.-]+", "_", "-".join(swept))
