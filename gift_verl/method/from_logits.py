"""GIFT for callers who already hold the logits."""

from fractions import Fraction
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gift_verl.method.checks import require_count, require_positive, require_token_vectors
from gift_verl.method.compact import Compact, explicit_ids
from gift_verl.method.geometry import Geometry
from gift_verl.method.objective import GiftLoss, SampledTokens, gift_objective, require_distribution
from gift_verl.method.policy import Clip
from gift_verl.method.reduction import CPU_BLOCK_LOGITS, Reduction, Rest, joined, put_
from gift_verl.method.schedule import exact_coverage

ACCELERATOR_CHUNK_LOGITS = 2**27


def gift_loss(
    student_logits: Tensor,
    teacher_logits: Tensor,
    actions: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    valid: Tensor,
    *,
    coverage: Fraction | float,
    top_k: int = 100,
    rollout_weights: Tensor | None = None,
    temperature: float = 1.0,
    coef: float = 1.0,
    total_valid_tokens: float | None = None,
    **clip_ratios: float,
) -> GiftLoss:
    """GRPO plus the KL to the teacher on the selected tokens. The whole input is one sub-batch, with one quota.

    Logits are [tokens, vocabulary] or [batch, length, vocabulary], and the other tensors lack the last dimension.
    Position i holds the logits that `actions[i]` was drawn from. Both terms are divided by `total_valid_tokens`, by
    default the valid tokens of this call. `clip_ratios` are `clip_ratio_low`, `clip_ratio_high` and `clip_ratio_c`.
    """
    coverage, clip = exact_coverage(coverage), Clip(**clip_ratios)
    require_count(top_k=top_k)
    require_positive(temperature=temperature)
    require_token_vectors(student_logits=student_logits, teacher_logits=teacher_logits)
    shape, vocab = student_logits.shape[:-1], student_logits.shape[-1]
    tokens = SampledTokens.checked(
        actions, old_log_probs, advantages, valid, rollout_weights, shape=shape, source="student_logits", vocab=vocab
    )
    student, teacher = compact_pair(
        tokens.valid_rows(student_logits), tokens.valid_rows(teacher_logits), tokens.actions, top_k, temperature
    )
    require_distribution("student_logits", student)
    require_distribution("teacher_logits", teacher)
    return gift_objective(
        student,
        teacher,
        tokens,
        coverage=coverage,
        coef=coef,
        clip=clip,
        total_valid_tokens=total_valid_tokens,
        dtype=student_logits.dtype,
    )


@torch.inference_mode(False)  # c comes from autograd
@torch.no_grad()
def gradient_geometry(
    student_logits: Tensor,
    teacher_logits: Tensor,
    actions: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    valid: Tensor,
    *,
    top_k: int = 100,
    rollout_weights: Tensor | None = None,
    temperature: float = 1.0,
    **clip_ratios: Any,
) -> Geometry:
    """Each token's teacher gradient, split along and across its RL gradient. The arguments are `gift_loss`'s."""
    tensors = (student_logits, teacher_logits, actions, old_log_probs, advantages, valid)
    return gift_loss(
        *tensors, coverage=0, top_k=top_k, rollout_weights=rollout_weights, temperature=temperature, **clip_ratios
    ).geometry


def compact_pair(
    student_logits: Tensor, teacher_logits: Tensor, actions: Tensor, top_k: int, temperature: float = 1.0
) -> tuple[Compact, Compact]:
    """Both by the same code over the same tokens, so that equal logits give d = 0 exactly."""
    reduction, teacher_logits = Reduction(temperature=temperature), teacher_logits.detach()
    rows = max(1, ACCELERATOR_CHUNK_LOGITS // teacher_logits.shape[1])
    chunks = zip(teacher_logits.split(rows), actions.split(rows), strict=True)
    ids = torch.cat([explicit_ids(logits, chunk_actions, top_k) for logits, chunk_actions in chunks])
    return compact_of(student_logits, ids, actions, reduction), compact_of(teacher_logits, ids, actions, reduction)


def compact_of(logits: Tensor, ids: Tensor, actions: Tensor, reduction: Reduction) -> Compact:
    return Compact(ids, actions, reduction.values(*_ReduceLogits.apply(logits, ids, reduction)))


def _chunks(logits: Tensor, *aligned: Tensor) -> zip:
    rows = max(1, (CPU_BLOCK_LOGITS if logits.is_cpu else ACCELERATOR_CHUNK_LOGITS) // logits.shape[1])
    return zip(*(tensor.split(rows) for tensor in (logits, *aligned)), strict=True)


class _ReduceLogits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, ids: Tensor, reduction: Reduction) -> tuple[Tensor, ...]:
        explicit, rest = joined([reduction.split_(rows.clone(), row_ids) for rows, row_ids in _chunks(logits, ids)])
        ctx.save_for_backward(logits, ids, *rest)
        ctx.reduction = reduction
        return explicit, *reduction.rest_outputs(rest)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_explicit: Tensor, grad_log_mass: Tensor, _: Tensor, grad_entropy: Tensor) -> tuple:
        logits, ids, *rest = ctx.saved_tensors
        terms = ctx.reduction.gradient_terms(Rest(*rest), grad_log_mass, grad_entropy)
        gradient = torch.empty_like(logits, memory_format=torch.contiguous_format)
        for rows, row_gradient, row_terms in _chunks(logits, gradient, terms):
            ctx.reduction.rest_gradient_(row_gradient.copy_(rows), row_terms)
        return put_(gradient, ids, grad_explicit), None, None
