"""GRPO plus the teacher's term, for callers without verl: what `gift_loss` and `linear_gift_loss` share."""

from dataclasses import dataclass, fields
from fractions import Fraction

import torch
from torch import Tensor

from gift_verl.method.checks import as_mask, require_finite, require_positive, require_shape
from gift_verl.method.compact import LOG_ZERO, Compact
from gift_verl.method.distillation import distil, ratios
from gift_verl.method.geometry import Geometry
from gift_verl.method.policy import Clip, rl_scale_of


@dataclass(frozen=True)
class GiftLoss:
    loss: Tensor
    mask: Tensor
    geometry: Geometry
    metrics: dict[str, float]


@dataclass(frozen=True)
class SampledTokens:
    """The valid tokens alone, flat. `valid` keeps the caller's shape."""

    valid: Tensor
    actions: Tensor
    old_log_probs: Tensor
    advantages: Tensor
    weights: Tensor

    @classmethod
    def checked(
        cls,
        actions: Tensor,
        old_log_probs: Tensor,
        advantages: Tensor,
        valid: Tensor,
        rollout_weights: Tensor | None,
        *,
        shape: torch.Size,
        source: str,
        vocab: int,
    ) -> "SampledTokens":
        weights = torch.ones_like(advantages) if rollout_weights is None else rollout_weights
        numbers = {"old_log_probs": old_log_probs, "advantages": advantages, "rollout_weights": weights}
        require_shape(shape, source, actions=actions, valid=valid, **numbers)
        valid = as_mask("valid", valid)
        numbers = {name: tensor.detach()[valid].double() for name, tensor in numbers.items()}
        require_finite(**numbers)
        if (numbers["rollout_weights"] < 0).any():
            raise ValueError("rollout_weights holds a negative weight at a valid position")
        if actions.is_floating_point() or actions.dtype == torch.bool:
            raise ValueError(f"actions must hold integer token ids, got {actions.dtype}")
        actions = actions[valid].long()
        if ((actions < 0) | (actions >= vocab)).any():
            raise ValueError(f"actions holds a token id outside 0..{vocab - 1} at a valid position")
        return cls(valid, actions, *numbers.values())

    def valid_rows(self, vectors: Tensor) -> Tensor:
        """[valid tokens, size] Padding never enters the maths, so it may hold anything."""
        return vectors.flatten(0, -2) if len(self.actions) == self.valid.numel() else vectors[self.valid]

    def padded(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        values = values.to(dtype) if values.is_floating_point() else values
        return values.new_zeros(self.valid.shape).masked_scatter(self.valid, values)


def require_distribution(name: str, compact: Compact) -> None:
    """Checking the reduced values spares a pass over the vocabulary: a NaN or +inf logit always reaches them."""
    require_finite(**{name: compact.values})
    if (compact.values[:, :-2].amax(-1) <= LOG_ZERO).any():
        raise ValueError(f"{name} is -inf for every token at a valid position")


def gift_objective(
    student: Compact,
    teacher: Compact,
    tokens: SampledTokens,
    *,
    coverage: Fraction,
    coef: float,
    clip: Clip,
    total_valid_tokens: float | None,
    dtype: torch.dtype,
) -> GiftLoss:
    if not 0 <= coef < torch.inf:
        raise ValueError(f"coef must be a number of at least 0, got {coef!r}")
    if total_valid_tokens is None:
        total_valid_tokens = max(len(tokens.actions), 1)
    require_positive(total_valid_tokens=float(total_valid_tokens))

    def policy_loss(log_probs: Tensor) -> Tensor:
        return (tokens.weights * clip.token_losses(log_probs, tokens.old_log_probs, tokens.advantages)).sum()

    log_probs = student.action_log_probs
    taught = distil(
        student,
        teacher,
        rl_scale=rl_scale_of(policy_loss, log_probs),
        weights=tokens.weights,
        valid=torch.ones_like(tokens.actions, dtype=torch.bool),
        coverage=coverage,
    )
    if (taught.mask & ((student.bucket_log_probs <= LOG_ZERO) & (teacher.bucket_log_probs.exp() > 0)).any(-1)).any():
        raise ValueError(
            "student_logits is -inf where teacher_logits is not, so the KL is infinite: ban tokens in both"
        )
    rl_term = policy_loss(log_probs) / total_valid_tokens
    teacher_term = coef * taught.token_losses.sum() / total_valid_tokens

    dtype = torch.promote_types(dtype, torch.float32)
    geometry = Geometry(*(tokens.padded(getattr(taught.geometry, field.name), dtype) for field in fields(Geometry)))
    metrics = ratios({name: total.item() for name, total in taught.sums().items()})
    metrics |= {"coverage": float(coverage), "policy_loss": rl_term.item(), "distillation_loss": teacher_term.item()}
    return GiftLoss((rl_term + teacher_term).to(dtype), tokens.padded(taught.mask, dtype), geometry, metrics)
