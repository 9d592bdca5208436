"""The RL side of a sub-batch: what any trainer's objective must offer, and plain GRPO for callers without one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch
from torch import Tensor

from gift_verl.method.compact import Compact

AnyObjective = TypeVar("AnyObjective", bound="Objective")


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    """A trainer's RL loss on one sub-batch. Each tensor is flat, with one entry for each response token."""

    valid: Tensor  # false for tokens that are only context, such as a tool's reply
    advantages: Tensor
    old_log_probs: Tensor
    weights: Tensor  # w, the rollout importance weights; 1 without them
    # The sub-batch's share of the mini-batch's rows, times the number of ranks whose gradients are averaged.
    row_share: float = 1.0

    @abstractmethod
    def loss(self, student: Compact) -> Tensor:
        """The whole RL loss, with any entropy bonus or reference KL."""

    @abstractmethod
    def summed_policy_loss(self, log_probs: Tensor) -> Tensor:
        """The policy loss alone, as a plain sum over the tokens, given their `log_probs` [tokens]."""

    @abstractmethod
    def aggregate(self, token_losses: Tensor) -> Tensor:
        """Reduce `token_losses` [tokens] to one number as the policy loss is, so that the two stay in balance."""

    def sub_batch_mean(self, token_losses: Tensor, counted: Tensor) -> Tensor:
        """The mean over the `counted` tokens, times the sub-batch's share of rows, as some baselines define it."""
        return self.row_share * (token_losses * counted).sum() / counted.sum().clamp_min(1)

    @torch.enable_grad()
    def rl_scale(self, log_probs: Tensor) -> Tensor:
        """[tokens] c = -dL/dlog p_u. A policy loss sees the logits only through log p_u, so r = c (p - e_u)."""
        leaf = log_probs.detach().requires_grad_()
        return -torch.autograd.grad(self.summed_policy_loss(leaf), leaf)[0]

    def without_advantages(self: AnyObjective) -> AnyObjective:
        """The same with no policy gradient. An entropy bonus or a reference KL still applies."""
        return replace(self, advantages=torch.zeros_like(self.advantages))


# The student's distributions -> the objective. At the first update on a batch the old log-probs are the student's own.
ObjectiveOf = Callable[[Compact], Objective]


@dataclass(frozen=True)
class Clip:
    """The bounds on the probability ratio rho, with verl's names and defaults."""

    clip_ratio_low: float = 0.2
    clip_ratio_high: float = 0.2
    clip_ratio_c: float = 3.0

    def __post_init__(self) -> None:
        for name, least in (("clip_ratio_low", 0), ("clip_ratio_high", 0), ("clip_ratio_c", 1)):
            if not getattr(self, name) >= least:
                raise ValueError(f"{name} must be at least {least}, got {getattr(self, name)!r}")

    def token_losses(self, log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor) -> Tensor:
        ratio = (log_probs - old_log_probs).clamp(-20, 20).exp()
        rewarded = ratio.clamp(max=1 + self.clip_ratio_high)
        penalised = ratio.clamp(1 - self.clip_ratio_low, self.clip_ratio_c)
        return -advantages * torch.where(advantages > 0, rewarded, penalised)


@dataclass(frozen=True, kw_only=True)
class Grpo(Objective):
    """GRPO's clipped loss, as a mean over the valid tokens of the whole mini-batch."""

    total_valid_tokens: float
    clip: Clip = field(default_factory=Clip)

    @classmethod
    def on_policy(cls, advantages: Tensor, total_valid_tokens: float | None = None) -> ObjectiveOf:
        """For the first update on fresh rollouts, where rho is 1. All tokens of `advantages` [tokens] are valid."""
        return lambda student: cls(
            valid=torch.ones_like(advantages, dtype=torch.bool),
            advantages=advantages,
            old_log_probs=student.action_log_probs.detach(),
            weights=torch.ones_like(advantages),
            total_valid_tokens=total_valid_tokens or len(advantages),
        )

    def loss(self, student: Compact) -> Tensor:
        return self.summed_policy_loss(student.action_log_probs) / self.total_valid_tokens

    def summed_policy_loss(self, log_probs: Tensor) -> Tensor:
        return (
            self.valid * self.weights * self.clip.token_losses(log_probs, self.old_log_probs, self.advantages)
        ).sum()

    def aggregate(self, token_losses: Tensor) -> Tensor:
        return (self.valid * token_losses).sum() / self.total_valid_tokens
