"""GIFT for callers who already hold the logits."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gift_verl.method import checks
from gift_verl.method.compact import Compact, explicit_ids
from gift_verl.method.geometry import Geometry
from gift_verl.method.kernels import CPU_BLOCK_LOGITS
from gift_verl.method.objective import (
    GiftLoss,
    SampledTokens,
    also_in_inference_mode,
    gift_objective,
    require_distribution,
)
from gift_verl.method.policy import Clip
from gift_verl.method.reduction import Reduction, Rest, joined, put_
from gift_verl.method.schedule import exact_coverage
from gift_verl.method.top_k import likeliest

ACCELERATOR_CHUNK_LOGITS = 2**27


@also_in_inference_mode
def gift_loss(
    student_logits: Tensor,
    teacher_logits: Tensor | None,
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
    clip_ratio_low: float = Clip.clip_ratio_low,
    clip_ratio_high: float = Clip.clip_ratio_high,
    clip_ratio_c: float = Clip.clip_ratio_c,
) -> GiftLoss:
    """GRPO plus the KL to the teacher on the selected tokens. The whole input is one sub-batch, with one quota.

    Below, `...` is either [tokens] or [batch, length].

    Args:
        student_logits: [..., vocabulary]. Position i holds the logits that `actions[i]` was drawn from.
        teacher_logits: The same shape. They get no gradient, and may be None at coverage 0.
        actions: [...] The sampled token ids.
        old_log_probs: [...] Their log-probs under the policy that the clipping refers to.
        advantages: [...]
        valid: [...] False at padding, where the other tensors may hold anything.
        coverage: kappa, the share of the valid tokens to teach, from 0 to 1.
        top_k: How many of the teacher's likeliest tokens the KL names. The others form one bucket.
        rollout_weights: [...] Importance weights on both terms. By default 1.
        temperature: Divides both sets of logits.
        coef: The weight of the teacher's term.
        total_valid_tokens: Divides both terms. By default the valid tokens of this call; give the whole mini-batch's
            when you accumulate gradients.
        clip_ratio_low, clip_ratio_high: The probability ratio is clipped to 1 - low and 1 + high.
        clip_ratio_c: Where the advantage is negative, the ratio is also clipped to this from above.
    """
    coverage, clip = exact_coverage(coverage), Clip(clip_ratio_low, clip_ratio_high, clip_ratio_c)
    checks.require_count(top_k=top_k)
    checks.require_positive(temperature=temperature)
    checks.require_token_vectors("student_logits", student_logits)
    shape, vocab = student_logits.shape[:-1], student_logits.shape[-1]
    tokens = SampledTokens.checked(
        actions, old_log_probs, advantages, valid, rollout_weights, shape=shape, source="student_logits", vocab=vocab
    )
    student_rows, teacher = tokens.valid_rows(student_logits), None
    if teacher_logits is None:
        checks.require_no_teaching("teacher_logits", coverage)
        student = compact_of(student_rows, tokens.actions[:, None], tokens.actions, Reduction(temperature=temperature))
    else:
        checks.require_shape(student_logits.shape, "student_logits", teacher_logits=teacher_logits)
        checks.require_token_vectors("teacher_logits", teacher_logits)
        teacher_rows = tokens.valid_rows(teacher_logits)
        student, teacher = compact_pair(student_rows, teacher_rows, tokens.actions, top_k, temperature)
        require_distribution("teacher_logits", teacher)
    require_distribution("student_logits", student)
    return gift_objective(student, teacher, tokens, coverage, coef, clip, total_valid_tokens, student_logits.dtype)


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
    clip_ratio_low: float = Clip.clip_ratio_low,
    clip_ratio_high: float = Clip.clip_ratio_high,
    clip_ratio_c: float = Clip.clip_ratio_c,
) -> Geometry:
    """Each token's teacher gradient, split along and across its RL gradient, in the shape of `valid`.

    Every argument has the meaning and the shape that it has in `gift_loss`.
    """
    tensors = (student_logits, teacher_logits, actions, old_log_probs, advantages, valid)
    return gift_loss(
        *tensors,
        coverage=0,
        top_k=top_k,
        rollout_weights=rollout_weights,
        temperature=temperature,
        clip_ratio_low=clip_ratio_low,
        clip_ratio_high=clip_ratio_high,
        clip_ratio_c=clip_ratio_c,
    ).geometry


def compact_pair(
    student_logits: Tensor, teacher_logits: Tensor, actions: Tensor, top_k: int, temperature: float = 1.0
) -> tuple[Compact, Compact]:
    """Reduce both [tokens, vocabulary] by the same code over the same tokens, so that equal logits give d = 0."""
    reduction, teacher_logits = Reduction(temperature=temperature), teacher_logits.detach()
    chunks = teacher_logits.split(max(1, ACCELERATOR_CHUNK_LOGITS // teacher_logits.shape[1]))
    ids = explicit_ids(torch.cat([likeliest(chunk, top_k + 1) for chunk in chunks]), actions)
    return compact_of(student_logits, ids, actions, reduction), compact_of(teacher_logits, ids, actions, reduction)


def compact_of(logits: Tensor, ids: Tensor, actions: Tensor, reduction: Reduction) -> Compact:
    """Reduce `logits` [tokens, vocabulary] over the explicit `ids` [tokens, k + 1], differentiably."""
    return reduction.compact(ids, actions, *_ReduceLogits.apply(logits, ids, reduction))


def _chunks(logits: Tensor, *aligned: Tensor) -> Iterator[tuple[Tensor, ...]]:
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
    def backward(ctx: Any, grad_explicit: Tensor, grad_rest_logit: Tensor, _: Tensor, grad_entropy: Tensor) -> tuple:
        logits, ids, *rest = ctx.saved_tensors
        terms = ctx.reduction.gradient_terms(Rest(*rest), grad_rest_logit, grad_entropy)
        gradient = torch.empty_like(logits, memory_format=torch.contiguous_format)
        for rows, row_gradient, row_terms in _chunks(logits, gradient, terms):
            ctx.reduction.rest_gradient_(row_gradient.copy_(rows), row_terms)
        return put_(gradient, ids, grad_explicit), None, None
