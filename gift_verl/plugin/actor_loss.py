"""The teacher's term, matched to whichever of verl's policy losses is in use."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from verl.trainer.ppo.core_algos import agg_loss, get_policy_loss_fn

from gift_verl.method.policy import rl_scale_of
from gift_verl.model.sequences import Sequences
from gift_verl.plugin.head_engine import with_fields


class PolicyLoss:
    """verl's policy loss on one sub-batch, seen through flat [response tokens] tensors."""

    def __init__(self, config: Any, batch: TensorDict, sequences: Sequences) -> None:
        self.config, self.batch, self.sequences = config, batch, sequences
        self.valid = batch["response_mask"].values().bool()
        self._weighted = "rollout_is_weights" in batch
        self.weights = batch["rollout_is_weights"].values() if self._weighted else torch.ones_like(self.valid).float()

    def rl_scale(self, log_probs: Tensor) -> Tensor:
        """c of each token. The entropy bonus and the reference KL are not part of it."""
        policy_loss = get_policy_loss_fn(self.config.policy_loss.loss_mode)

        def summed(leaf: Tensor) -> Tensor:
            return policy_loss(
                old_log_prob=self._padded(self.batch["old_log_probs"].values()),
                log_prob=self._padded(leaf),
                advantages=self._padded(self.batch["advantages"].values()),
                response_mask=self._padded(self.valid),
                loss_agg_mode="token-sum",
                config=with_fields(self.config, global_batch_info={}),
                rollout_is_weights=self._padded(self.weights) if self._weighted else None,
            )[0]

        # clip_cov draws random numbers. Call this first, and the real loss then draws the same ones.
        with torch.random.fork_rng(devices=[]):
            return rl_scale_of(summed, log_probs.float())

    def aggregated(self, token_losses: Tensor) -> Tensor:
        """As the policy loss is aggregated, over all valid tokens. verl's loss must have run on this sub-batch."""
        losses, valid = self._padded(token_losses.float()), self._padded(self.valid)
        return agg_loss(losses, valid, self.config.loss_agg_mode, **self.config.global_batch_info)

    def _padded(self, per_token: Tensor) -> Tensor:
        return pad_sequence(list(self.sequences.by_row(per_token)), batch_first=True)
