"""The RL side: GRPO's clipped loss, and the size of any policy loss's gradient at each token."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Clip:
    """verl's defaults, under verl's names."""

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


@torch.enable_grad()
def rl_scale_of(summed_loss: Callable[[Tensor], Tensor], log_probs: Tensor) -> Tensor:
    """c = -dL/dlog p_u. A policy loss sees the logits only through log p_u, so its gradient is r = c (p - e_u)."""
    leaf = log_probs.detach().requires_grad_()
    return -torch.autograd.grad(summed_loss(leaf), leaf)[0]
