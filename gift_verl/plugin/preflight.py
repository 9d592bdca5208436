"""Everything that the config, the data and the models' configs tell before Ray starts.

`gift-verl check`, `gift-verl train` and stock `main_ppo` all come here, through verl's validation of the actor.
"""

import json
import os
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import cast

from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from verl.trainer.ppo.reward import get_custom_reward_fn
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.reward_score import default_compute_score
from verl.workers.config import HFModelConfig

from gift_verl.algorithms.base import Algorithm
from gift_verl.algorithms.gift import Gift
from gift_verl.algorithms.lookup import algorithm_for
from gift_verl.config.teacher import TeacherSettings
from gift_verl.plugin import model_check
from gift_verl.plugin.data_check import check_training_data, count_sources
from gift_verl.plugin.data_files import DataSettings
from gift_verl.plugin.engine_configs import GiftEngineConfig
from gift_verl.plugin.teacher_model import teacher_model

SLIVER = 0.1  # a teacher that runs for less than this share of the steps earns a warning
UNKNOWN_LENGTH = 100  # steps, to check shares of a run whose rows the driver cannot count
LIGER_CHOICES = ("LIGER_KERNEL_IMPL_ROPE", "LIGER_KERNEL_IMPL_RMS_NORM", "LIGER_KERNEL_IMPL_SWIGLU")
ENV_VARS = "ray_kwargs.ray_init.runtime_env.env_vars"


def preflight(config: DictConfig, engine: GiftEngineConfig) -> None:
    """Raise a ValueError that names the setting to change, or print warnings."""
    run, teacher = engine.run, engine.gift.teacher
    training_sources = _data_sources(config, training=True)
    planned, last = run_length(config, training_sources.total() or None)
    if engine.gift.has_shares and last and planned != last:
        raise ValueError(
            f"gift.hold_steps or gift.exit_step is a share of trainer.total_training_steps={planned}, but the run ends "
            f"with its last epoch at step {last}. Raise trainer.total_epochs, or lower the steps."
        )
    algorithm = algorithm_for(engine.gift.for_run_of(planned or UNKNOWN_LENGTH))

    student, shards = loaded_model(config), engine.ulysses_sequence_parallel_size
    model_check.require_attention(run.attention)
    model_check.require_supported_model(student, "actor_rollout_ref.model.path", shards)
    model_check.require_sound_adapter(student, bool(config.actor_rollout_ref.actor.checkpoint.get("save_lora_only")))
    warnings = [*model_check.end_token_warnings(student), *_liger_warnings(config)]
    if algorithm.schedule(1):
        if teacher.model_path is not None:
            model_check.require_supported_model(teacher_model(teacher, student), "gift.teacher.model_path", shards)
        warnings += check_training_data(teacher, run.data, student.tokenizer)
        warnings += schedule_warnings(algorithm, last) if last else []
        _require_feedback(config, teacher)
    require_graders(config, set(training_sources))
    warn(warnings)


def preflight_without_teacher(config: DictConfig) -> None:
    """The part that also concerns a run that only validates."""
    warn(model_check.end_token_warnings(loaded_model(config)))
    model_check.require_attention(
        config.actor_rollout_ref.model.override_config.get("attn_implementation", "flash_attention_2")
    )
    require_graders(config, set())


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def loaded_model(config: DictConfig) -> HFModelConfig:
    """The actor's config and tokenizer, without its weights. Callers share it, so they must not change it."""
    return _load_model(json.dumps(OmegaConf.to_container(config.actor_rollout_ref.model, resolve=True)))


@lru_cache(maxsize=1)  # verl's validation hands nothing back, and the command that follows it needs the same tokenizer
def _load_model(settings: str) -> HFModelConfig:
    try:
        return omega_conf_to_dataclass(json.loads(settings))
    except (OSError, InstantiationException) as error:
        raise ValueError(f"actor_rollout_ref.model.path cannot be loaded: {error.__cause__ or error}") from None


def run_length(config: DictConfig, rows: int | None) -> tuple[int | None, int | None]:
    """The steps that verl plans for, and the step at which it stops, which the epochs may bring forward."""
    data, steps = config.data, config.trainer.total_training_steps
    if rows is None:
        return steps, steps
    rows = min(rows, data.train_max_samples) if data.train_max_samples > 0 else rows
    by_epochs = rows // data.train_batch_size * config.trainer.total_epochs
    return steps or by_epochs, min(steps or by_epochs, by_epochs)


def schedule_warnings(algorithm: Algorithm, last_step: int) -> list[str]:
    far_future = 10**9
    if algorithm.schedule(far_future):  # this teacher is not meant to leave
        return []
    exit_step = bisect_left(range(far_future), True, lo=1, key=lambda step: not algorithm.schedule(step))
    setting = "gift.exit_step" if isinstance(algorithm, Gift) else "the schedule in gift.options"
    if exit_step > last_step:
        return [
            f"the run ends at step {last_step}, before the teacher leaves at step {exit_step}. Lower {setting}, "
            "or raise trainer.total_training_steps and trainer.total_epochs."
        ]
    if exit_step - 1 < SLIVER * last_step:
        shares = " To keep the paper's proportions, set gift.hold_steps=10% gift.exit_step=81%."
        return [
            f"the teacher runs for only {exit_step - 1} of {last_step} steps.{shares * isinstance(algorithm, Gift)}"
        ]
    return []


def require_graders(config: DictConfig, training_sources: set[str]) -> None:
    try:
        custom = get_custom_reward_fn(config)
    except (ImportError, AttributeError, OSError, RuntimeError) as error:
        raise ValueError(f"reward.custom_reward_function cannot be loaded: {error}") from None
    if custom is not None or not _verl_grades(config):
        return
    for source in sorted({*training_sources, *_data_sources(config, training=False)}):
        try:
            default_compute_score(source, None, None)
        except NotImplementedError:
            raise ValueError(
                f"verl has no grader for rows whose {config.data.reward_fn_key} is {source}. Set "
                "reward.custom_reward_function.path to your own, or for boxed answers to pkg://gift_verl.tasks.rewards."
            ) from None
        except Exception:  # a grader was found, and could make nothing of the missing response
            continue


def _verl_grades(config: DictConfig) -> bool:
    """Whether nothing but the reward function gives rewards. An agent loop or a reward manager may do so itself."""
    agent = config.actor_rollout_ref.rollout.agent
    own_loop = agent.agent_loop_config_path or agent.get("agent_loop_manager_class")
    return not (config.reward.reward_model.enable or own_loop or config.reward.reward_manager.source != "register")


def _require_feedback(config: DictConfig, teacher: TeacherSettings) -> None:
    path = config.reward.custom_reward_function.path
    if teacher.sources == ["feedback"] and _verl_grades(config) and (not path or path.startswith("pkg://gift_verl.")):
        raise ValueError(
            "gift.teacher.show=feedback shows what the reward function returns as `feedback`, and the built-in ones "
            "return none. Set reward.custom_reward_function.path to one that does."
        )


def _data_sources(config: DictConfig, training: bool) -> Counter[str]:
    """How many rows each data source has. Empty where only a dataset class or the cluster can tell."""
    if not config.data.custom_cls.path:
        with suppress(FileNotFoundError):
            return count_sources(cast(DataSettings, config.data), training)
    return Counter()


def _liger_warnings(config: DictConfig) -> list[str]:
    chosen = {*os.environ, *(OmegaConf.select(config, ENV_VARS) or ())}
    unset = [name for name in LIGER_CHOICES if name not in chosen]
    if not (config.actor_rollout_ref.model.use_liger and unset):
        return []
    return [
        "Where vLLM is installed, Liger picks its CuTe kernels, which take seconds on each new set of lengths. To get "
        "its Triton kernels, add: " + " ".join(f"+{ENV_VARS}.{name}=nvidia-triton" for name in unset)
    ]
