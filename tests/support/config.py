import pickle
from functools import cache

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from gift_verl.run.recipes import verl_configs

GIFT = "+gift@_global_=default"


def expanded(overrides):
    """`A.` is short for `actor_rollout_ref.`"""
    return [
        override.replace("A.", "actor_rollout_ref.", 1) if override.lstrip("+").startswith("A.") else override
        for override in overrides
    ]


def composed(*overrides, name="ppo_trainer"):
    with initialize_config_dir(verl_configs(), version_base=None):
        return compose(name, expanded(overrides))


def quickly_composed(*overrides):
    """As `composed`, but Hydra reads verl's many files only once for each choice of groups."""
    groups = tuple(override for override in overrides if "@" in override or override.startswith("model_engine"))
    config = pickle.loads(_pickled(groups))
    for override in OverridesParser.create().parse_overrides(expanded(o for o in overrides if o not in groups)):
        OmegaConf.update(config, override.key_or_group, override.value(), force_add=override.is_add())
    return config


@cache
def _pickled(groups):
    return pickle.dumps(composed(*groups))


def grpo_overrides(model):
    """A user's GRPO command for the CPU runtime."""
    return [
        "+runtime@_global_=cpu",
        "algorithm.adv_estimator=grpo",
        "critic.enable=false",
        f"A.model.path={model}",
        "A.actor.use_dynamic_bsz=true",
        "data.max_prompt_length=64",
        "data.max_response_length=16",
        "trainer.logger=[console]",
    ]
