"""What verl hands to our engines: its own engine config, with our settings as further typed fields."""

import copy
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from verl.workers.config import FSDPActorConfig, FSDPEngineConfig

from gift_verl.config.run_facts import RunFacts
from gift_verl.config.settings import GiftSettings
from gift_verl.teacher.budget import TeacherBudget

# verl's registry refuses a second engine for a backend, so ours have backends of their own.
HEAD_BACKEND, GIFT_BACKEND = "chunked_head", "gift"

Config = TypeVar("Config")


def with_fields(config: Config, **changes: object) -> Config:
    """A copy of one of verl's frozen configs. `dataclasses.replace` would run its set-up again, tokenizer and all."""
    changed = copy.copy(config)
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    return changed


def stock_fields(engine_config: FSDPEngineConfig) -> dict[str, Any]:
    """All of verl's own fields but `strategy`, by which it picks the engine's class."""
    return {
        field.name: getattr(engine_config, field.name) for field in fields(FSDPEngineConfig) if field.name != "strategy"
    }


@dataclass(kw_only=True)
class HeadEngineConfig(FSDPEngineConfig):
    strategy: str = HEAD_BACKEND
    sharding: str  # verl's own strategy: fsdp or fsdp2
    chunk_size: int | None
    model_setting: str = "actor_rollout_ref.model.path"  # the setting that names this engine's model

    def __post_init__(self) -> None:
        """verl has checked the fields already, and would refuse the name of our backend."""


@dataclass(kw_only=True)
class GiftEngineConfig(HeadEngineConfig):
    strategy: str = GIFT_BACKEND
    gift: GiftSettings
    run: RunFacts
    policy: FSDPActorConfig  # what verl's policy losses take
    teacher_budget: TeacherBudget
