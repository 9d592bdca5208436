"""verl's loss on one sub-batch, whichever policy loss and aggregation are in use, as an `Objective`."""

from dataclasses import dataclass, field

import torch
from tensordict import TensorDict
from torch import Tensor
from verl.trainer.ppo.core_algos import agg_loss, get_policy_loss_fn
from verl.utils import tensordict_utils as tu
from verl.workers.config import FSDPActorConfig

from gift_verl.method.compact import Compact
from gift_verl.method.policy import Objective
from gift_verl.model.sequences import Sequences
from gift_verl.plugin.batch import LossFunction, model_output, nested, padded, per_token_results
from gift_verl.plugin.engine_configs import with_fields


@dataclass(frozen=True, kw_only=True)
class VerlObjective(Objective):
    config: FSDPActorConfig
    batch: TensorDict
    sequences: Sequences
    loss_function: LossFunction
    metrics: dict[str, object] = field(default_factory=dict)  # verl's own, once `loss` has run; copies share them

    @classmethod
    def of(
        cls, batch: TensorDict, sequences: Sequences, config: FSDPActorConfig, loss_function: LossFunction
    ) -> "VerlObjective":
        valid = batch["response_mask"].values().bool()
        return cls(
            valid=valid,
            advantages=batch["advantages"].values(),
            old_log_probs=batch["old_log_probs"].values(),
            weights=batch["rollout_is_weights"].values()
            if "rollout_is_weights" in batch
            else torch.ones_like(valid).float(),
            row_share=len(batch) * batch["dp_size"] / batch["global_batch_size"],
            config=config,
            batch=batch,
            sequences=sequences,
            loss_function=loss_function,
        )

    def loss(self, student: Compact) -> Tensor:
        return self.loss_of(per_token_results(student, tu.get(self.batch, "calculate_entropy", False)))

    def loss_of(self, per_token: dict[str, Tensor]) -> Tensor:
        """`per_token` has the `log_probs`, and the `entropy` if the loss has such a term."""
        batch = self.batch.clone(recurse=False)
        columns = {"advantages": self.advantages, "old_log_probs": self.old_log_probs}
        for name, values in (columns | ({"rollout_is_weights": self.weights} if self._is_weighted else {})).items():
            batch[name] = nested(self.sequences.by_row(values.float()))
        loss, metrics = self.loss_function(model_output=model_output(self.sequences, per_token), data=batch)
        self.metrics.update(metrics)
        return loss

    def summed_policy_loss(self, log_probs: Tensor) -> Tensor:
        # clip_cov draws random numbers. Since this comes first, the real loss then draws the same ones.
        with torch.random.fork_rng(devices=[]):
            summed, _ = get_policy_loss_fn(self.config.policy_loss.loss_mode)(
                old_log_prob=self._padded(self.old_log_probs),
                log_prob=self._padded(log_probs.float()),
                advantages=self._padded(self.advantages),
                response_mask=self._padded(self.valid),
                loss_agg_mode="token-sum",
                config=with_fields(self.config, global_batch_info={}),
                rollout_is_weights=self._padded(self.weights) if self._is_weighted else None,
            )
        return summed

    def aggregate(self, token_losses: Tensor) -> Tensor:
        totals = {name: self.batch[name] for name in ("dp_size", "batch_num_tokens", "global_batch_size")}
        losses, valid = self._padded(token_losses.float()), self._padded(self.valid)
        return agg_loss(
            losses, valid, self.config.loss_agg_mode, loss_scale_factor=self.config.loss_scale_factor, **totals
        )

    @property
    def _is_weighted(self) -> bool:
        return "rollout_is_weights" in self.batch

    def _padded(self, per_token: Tensor) -> Tensor:
        return padded(self.sequences, per_token)
