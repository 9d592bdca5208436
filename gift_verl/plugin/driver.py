"""What the driver does to a checked config, just before it starts Ray."""

import os
import re
import sys
from glob import glob
from importlib.util import find_spec

from omegaconf import DictConfig, OmegaConf

from gift_verl.plugin.old_log_probs import update_can_give_old_log_probs
from gift_verl.plugin.preflight import loaded_model
from gift_verl.public_settings import as_written
from gift_verl.report.losses import count_lost_responses
from gift_verl.tasks.rewards import fit_to_template


def is_stock_main_ppo() -> bool:
    return getattr(sys.modules["__main__"].__spec__, "name", None) == "verl.trainer.main_ppo"


def missing_packages(config: DictConfig) -> list[str]:
    """A message for each package that the run needs and this machine lacks."""
    roles = config.actor_rollout_ref
    needed = {
        "vllm": roles.rollout.name == "vllm" and "actor_rollout_ref.rollout.name=vllm",
        "liger_kernel": roles.model.use_liger and "actor_rollout_ref.model.use_liger=true",
    }
    return [
        f'{setting} needs {package}, which is not installed. From this project\'s folder, run: pip install ".[vllm]"'
        for package, setting in needed.items()
        if setting and find_spec(package) is None
    ]


def require_packages(config: DictConfig) -> None:
    if missing := missing_packages(config):
        raise ValueError("\n".join(missing))


def adapt_for_ray(config: DictConfig) -> None:
    """Change `config` in place, in ways that leave the experiment as it is."""
    model = loaded_model(config)
    count_lost_responses(config)
    fit_to_template(config, model.tokenizer)
    if _workers_may_run_elsewhere(config):
        make_paths_absolute(config)
    if "gift" in config.actor_rollout_ref.actor and update_can_give_old_log_probs(config, model.hf_config):
        from gift_verl.plugin.trainer import TrainerMode  # only now, since it brings all of verl's trainer

        config.trainer.v1.trainer_mode = TrainerMode.ONE_UPDATE


def _workers_may_run_elsewhere(config: DictConfig) -> bool:
    """Whether Ray's workers may have another working folder. With no address, Ray joins any cluster that is running."""
    ray_init = config.ray_kwargs.ray_init
    ships_folder = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ or OmegaConf.select(ray_init, "runtime_env.working_dir")
    return (ray_init.get("address") or os.environ.get("RAY_ADDRESS")) != "local" and not ships_folder


def make_paths_absolute(config: DictConfig) -> None:
    """Anchor the relative paths in `config` here, since a cluster's workers run in the folder where Ray was started."""

    def absolute(value: object, must_exist: bool) -> object:
        if not isinstance(value, str) or not value or "://" in value:
            return value
        path = os.path.abspath(os.path.expanduser(value))
        return path if not must_exist or os.path.exists(path) or glob(path) else value  # or it names a hub model

    for key in as_written(config):
        if kind := re.search(r"[._](path|files?|dir)$", key):
            value, must_exist = OmegaConf.select(config, key), kind[1] != "dir"
            if OmegaConf.is_list(value):
                OmegaConf.update(config, key, [absolute(item, must_exist) for item in value], merge=False)
            elif (anchored := absolute(value, must_exist)) != value:
                OmegaConf.update(config, key, anchored)
