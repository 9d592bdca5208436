"""The fast checks that come before Ray starts."""

import io
from contextlib import redirect_stdout
from glob import glob
from os.path import expanduser

from omegaconf import DictConfig

from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.recipes import as_list, is_local, prepare_environment


def validate(config: DictConfig) -> None:
    """verl's own validation, which includes the plugin's preflight, and a look at the files."""
    with refusals_as_messages(), redirect_stdout(io.StringIO()):
        _require_files(config)
        prepare_environment(config)
        from verl.trainer.ppo.utils import need_critic, need_reference_policy
        from verl.utils.config import validate_config
        from verl.utils.device import auto_set_device

        from gift_verl.plugin.preflight import preflight_without_teacher

        auto_set_device(config)
        validate_config(config, use_reference_policy=need_reference_policy(config), use_critic=need_critic(config))
        if "gift" not in config.actor_rollout_ref.actor:  # as in `eval`
            preflight_without_teacher(config)


def require_devices(config: DictConfig) -> None:
    """What this machine must have to run, though not to check. verl would find out only once Ray has started."""
    import torch

    from gift_verl.plugin.driver import require_packages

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
    with refusals_as_messages():
        require_packages(config)


def _require_files(config: DictConfig) -> None:
    for key in () if config.data.custom_cls.path else ("val_files", "train_files"):
        for file in as_list(config.data[key]):
            if "://" not in file and not glob(expanduser(file)):
                raise FileNotFoundError(f"data.{key}: there is no file {file}. Make it with gift-verl prepare.")
