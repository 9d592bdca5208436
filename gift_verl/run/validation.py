"""The fast checks that come before Ray starts."""

import io
from contextlib import redirect_stdout
from glob import glob
from os.path import expanduser

from hydra.errors import InstantiationException
from omegaconf import DictConfig

from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.recipes import as_list, is_local, prepare_environment


def validate(config: DictConfig) -> None:
    """verl's own validation, which includes ours, and a look at the files, the model and the reward."""
    with refusals_as_messages(), redirect_stdout(io.StringIO()):
        _require_files(config)
        prepare_environment(config)
        from verl.trainer.ppo.reward import get_custom_reward_fn
        from verl.trainer.ppo.utils import need_critic, need_reference_policy
        from verl.utils.config import omega_conf_to_dataclass, validate_config
        from verl.utils.device import auto_set_device

        auto_set_device(config)
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
        try:
            omega_conf_to_dataclass(config.actor_rollout_ref.model)  # its config and tokenizer, not its weights
        except (OSError, InstantiationException) as error:
            raise ValueError(f"actor_rollout_ref.model.path cannot be loaded: {error.__cause__ or error}") from None
        try:
            get_custom_reward_fn(config)
        except (ImportError, AttributeError, OSError, RuntimeError) as error:
            raise ValueError(f"reward.custom_reward_function cannot be loaded: {error}") from None


def require_devices(config: DictConfig) -> None:
    """verl would find these out only once Ray has started."""
    import torch

    trainer, gpus = config.trainer, torch.cuda.device_count()
    if is_local(config) and trainer.nnodes > 1:
        raise SystemExit(
            f"Error: trainer.nnodes={trainer.nnodes} needs a running Ray cluster. Set RAY_ADDRESS, or for this machine "
            "alone add trainer.nnodes=1, or runtime=cpu."
        )
    if is_local(config) and trainer.device != "cpu" and trainer.n_gpus_per_node > gpus:
        raise SystemExit(
            f"Error: trainer.n_gpus_per_node={trainer.n_gpus_per_node}, but this machine has {gpus} GPUs. Lower it, "
            "or add runtime=cpu."
        )


def _require_files(config: DictConfig) -> None:
    for key in () if config.data.custom_cls.path else ("val_files", "train_files"):
        for file in as_list(config.data[key]):
            if "://" not in file and not glob(expanduser(file)):
                raise FileNotFoundError(f"data.{key}: there is no file {file}. Make it with gift-verl prepare.")
