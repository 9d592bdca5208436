"""verl's actor and reference configs, pointed at our engines."""

import copy
from dataclasses import dataclass

from omegaconf import DictConfig
from verl.workers.config import FSDPActorConfig

import gift_verl.plugin.engine  # noqa: F401  (registers both engines)
from gift_verl.config.refusals import refuse_unsupported
from gift_verl.config.run_facts import RunFacts
from gift_verl.config.settings import GiftSettings
from gift_verl.plugin import driver
from gift_verl.plugin.engine_configs import GiftEngineConfig, HeadEngineConfig, stock_fields
from gift_verl.plugin.preflight import preflight
from gift_verl.private import root_of
from gift_verl.teacher.budget import TeacherBudget


@dataclass(kw_only=True)
class ReferenceConfig(FSDPActorConfig):
    gift: GiftSettings

    def __post_init__(self) -> None:
        super().__post_init__()
        self.engine = HeadEngineConfig(
            **stock_fields(self.fsdp_config), sharding=self.strategy, chunk_size=self.gift.chunk_size
        )


@dataclass(kw_only=True)
class GiftActorConfig(FSDPActorConfig):
    gift: GiftSettings
    run: RunFacts

    def __post_init__(self) -> None:
        super().__post_init__()
        shards, teacher = self.fsdp_config.ulysses_sequence_parallel_size, self.gift.teacher
        refuse_unsupported(
            self.gift, self.run, loss_mode=self.policy_loss.loss_mode, sequence_shards=shards, samples=self.rollout_n
        )
        per_gpu = teacher.max_token_len_per_gpu or (self.ppo_max_token_len_per_gpu if self.use_dynamic_bsz else None)
        self.engine = GiftEngineConfig(
            **stock_fields(self.fsdp_config),
            sharding=self.strategy,
            chunk_size=self.gift.chunk_size,
            gift=self.gift,
            run=self.run,
            policy=copy.copy(self),
            teacher_budget=TeacherBudget(
                teacher, self.run, per_gpu and per_gpu * shards, self.ppo_micro_batch_size_per_gpu or 1
            ),
        )

    def validate(self, n_gpus: int, train_batch_size: int, model_config: DictConfig) -> None:
        """verl calls this on the driver alone, before Ray starts, with a node of the config that it is about to run."""
        super().validate(n_gpus, train_batch_size, model_config)
        config = root_of(model_config)
        preflight(config, self.engine)
        if driver.is_stock_main_ppo():  # `gift-verl` does the same itself, and any other program keeps its config
            driver.require_packages(config)
            driver.adapt_for_ray(config)
