"""GRPO plus the teacher's term, for callers without verl: what `gift_loss` and `linear_gift_loss` share."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from fractions import Fraction
from functools import wraps
from typing import ParamSpec

import torch
from torch import Tensor

from gift_verl.method.checks import as_mask, require_finite, require_positive, require_shape
from gift_verl.method.compact import LOG_ZERO, Compact
from gift_verl.method.distillation import distil, ratios
from gift_verl.method.geometry import Geometry
from gift_verl.method.policy import Clip, Grpo

Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class GiftLoss:
    loss: Tensor  # a scalar
    mask: Tensor  # the selected tokens, in the shape of `valid`
    geometry: Geometry  # in that shape too
    metrics: dict[str, float]


def also_in_inference_mode(loss_function: Callable[Arguments, GiftLoss]) -> Callable[Arguments, GiftLoss]:
    """The RL gradient comes from autograd, which inference mode forbids. So treat that mode as `no_grad`."""

    @wraps(loss_function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> GiftLoss:
        wants_gradient = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(wants_gradient):
            return loss_function(*args, **kwargs)

    return wrapped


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
    require_finite(**{name: torch.cat([compact.logits, compact.rest_log_norm[:, None]], dim=-1)})
    if (compact.logits.amax(-1) <= LOG_ZERO).any():
        raise ValueError(f"{name} is -inf for every token at a valid position")


def gift_objective(
    student: Compact,
    teacher: Compact | None,
    tokens: SampledTokens,
    coverage: Fraction,
    coef: float,
    clip: Clip,
    total_valid_tokens: float | None,
    dtype: torch.dtype,
) -> GiftLoss:
    """The loss and its metrics. Without a teacher the student stands in for it, so that no token is eligible."""
    if not 0 <= coef < torch.inf:
        raise ValueError(f"coef must be a number of at least 0, got {coef!r}")
    if total_valid_tokens is None:
        total_valid_tokens = max(len(tokens.actions), 1)
    require_positive(total_valid_tokens=float(total_valid_tokens))

    teacher = teacher or student.detached()
    grpo = Grpo(
        valid=torch.ones_like(tokens.actions, dtype=torch.bool),
        advantages=tokens.advantages,
        old_log_probs=tokens.old_log_probs,
        weights=tokens.weights,
        total_valid_tokens=total_valid_tokens,
        clip=clip,
    )
    taught = distil(student, teacher, grpo, coverage)
    banned_for_student_alone = (student.bucket_log_probs <= LOG_ZERO) & (teacher.bucket_log_probs.exp() > 0)
    if (taught.mask & banned_for_student_alone.any(-1)).any():
        raise ValueError(
            "student_logits is -inf where teacher_logits is not, so the KL is infinite: ban tokens in both"
        )
    rl_term, teacher_term = grpo.loss(student), coef * grpo.aggregate(taught.token_losses())

    dtype = torch.promote_types(dtype, torch.float32)
    geometry = Geometry(*(tokens.padded(getattr(taught.geometry, field.name), dtype) for field in fields(Geometry)))
    metrics = ratios({name: total.item() for name, total in taught.sums().items()})
    metrics |= {"coverage": float(coverage), "policy_loss": rl_term.item(), "distillation_loss": teacher_term.item()}
    return GiftLoss((rl_term + teacher_term).to(dtype), tokens.padded(taught.mask, dtype), geometry, metrics)
