"""verl's synchronous trainer, without the pass for the old log-probs where the update can give them."""

from enum import Enum

import transfer_queue as tq
from omegaconf import DictConfig
from tensordict import TensorDict
from verl import DataProto
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_and_add_to_batch
from verl.trainer.ppo.v1.trainer_base import register_trainer
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync

from gift_verl.plugin.old_log_probs import FROM_UPDATE, REPLAY
from gift_verl.private import Batch, Metrics, TrainerInternals


class TrainerMode(str, Enum):
    """verl looks its trainer up in a Ray process that has imported nothing of ours.

    As a member of this class, the name makes that process import this file when it unpickles the config.
    """

    ONE_UPDATE = "gift_one_update"


@register_trainer(TrainerMode.ONE_UPDATE.value)
class OneUpdateTrainer(TrainerInternals, PPOTrainerSync):
    """Runs verl's own code for the old log-probs after the update, where the engine answers without a forward."""

    def __init__(self, config: DictConfig) -> None:
        config.trainer.v1.trainer_mode = "sync"  # verl takes any other name for an asynchronous mode
        super().__init__(config=config)
        self._pass_is_put_off = False

    def compute_old_log_probs(self, batch: Batch, metrics: Metrics) -> Batch:
        roles = self.config.actor_rollout_ref
        # An agent loop may return several rows for one sample, which makes more than one mini-batch.
        is_one_mini_batch = len(batch) <= roles.actor.ppo_mini_batch_size * roles.rollout.n
        self._pass_is_put_off = is_one_mini_batch and self.config.trainer.critic_warmup <= self.global_steps
        if not self._pass_is_put_off:
            return super().compute_old_log_probs(batch, metrics)
        stand_in = self._columns(batch, "response_mask", "rollout_log_probs")
        # With these, verl makes importance weights along with the advantages. The engine makes them again.
        if "rollout_log_probs" in stand_in:
            stand_in["old_log_probs"] = stand_in["rollout_log_probs"]
            tq.kv_batch_put(keys=batch.keys, partition_id=batch.partition_id, fields=stand_in.select("old_log_probs"))
        return batch

    def compute_advantages(self, batch: Batch, metrics: Metrics) -> Batch:
        # Metrics that come from the stand-in would mean nothing.
        return super().compute_advantages(batch, {} if self._pass_is_put_off else metrics)

    def update_actor(self, batch: Batch, metrics: Metrics) -> Batch:
        if not self._pass_is_put_off:
            return super().update_actor(batch, metrics)
        batch.extra_info[FROM_UPDATE] = True
        batch = super().update_actor(batch, metrics)
        batch.extra_info.update({REPLAY: True, "disable_auto_offload": True})  # no weights need to come to the GPU
        super().compute_old_log_probs(batch, metrics)

        columns = self._columns(batch, "response_mask", "rollout_log_probs", "old_log_probs")
        if "rollout_log_probs" in columns and (correction := self.config.algorithm.get("rollout_correction")):
            metrics.update(
                compute_rollout_correction_and_add_to_batch(DataProto(batch=columns.to_padded_tensor()), correction)[1]
            )
        return batch

    @staticmethod
    def _columns(batch: Batch, *names: str) -> TensorDict:
        """Those of `names` that the batch has."""
        return tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=list(names))
