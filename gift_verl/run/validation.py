"""The fast checks that come before Ray starts."""

import io
from contextlib import redirect_stdout
from glob import glob
from os.path import expanduser

from omegaconf import DictConfig

from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.recipes import as_list, prepare_environment


def validate(config: DictConfig) -> None:
    """verl's own validation, which includes ours, and a look at the files and the reward function."""
    with refusals_as_messages(), redirect_stdout(io.StringIO()):
        _require_files(config)
        prepare_environment(config)
        from verl.trainer.ppo.reward import get_custom_reward_fn
        from verl.trainer.ppo.utils import need_critic, need_reference_policy
        from verl.utils.config import validate_config
        from verl.utils.device import auto_set_device

        auto_set_device(config)
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
        try:
            get_custom_reward_fn(config)
        except (ImportError, AttributeError, OSError, RuntimeError) as error:
            raise ValueError(f"reward.custom_reward_function cannot be loaded: {error}") from None


def _require_files(config: DictConfig) -> None:
    for key in () if config.data.custom_cls.path else ("val_files", "train_files"):
        for file in as_list(config.data[key]):
            if "://" not in file and not glob(expanduser(file)):
                raise FileNotFoundError(f"data.{key}: there is no file {file}. Make it with gift-verl prepare.")
