"""GIFT for callers who hold the hidden states and the head's weight."""

from fractions import Fraction

import torch
from torch import Tensor

from gift_verl.method import checks
from gift_verl.method.objective import (
    GiftLoss,
    SampledTokens,
    also_in_inference_mode,
    gift_objective,
    require_distribution,
)
from gift_verl.method.policy import Clip
from gift_verl.method.reduction import Reduction
from gift_verl.method.schedule import exact_coverage
from gift_verl.model.head import ChunkedHead, HeadWeights


@also_in_inference_mode
def linear_gift_loss(
    student_hidden: Tensor,
    teacher_hidden: Tensor | None,
    head_weight: Tensor,
    actions: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    valid: Tensor,
    *,
    coverage: Fraction | float,
    teacher_head_weight: Tensor | None = None,
    top_k: int = 100,
    rollout_weights: Tensor | None = None,
    temperature: float = 1.0,
    coef: float = 1.0,
    total_valid_tokens: float | None = None,
    clip_ratio_low: float = Clip.clip_ratio_low,
    clip_ratio_high: float = Clip.clip_ratio_high,
    clip_ratio_c: float = Clip.clip_ratio_c,
    softcap: float | None = None,
    chunk_size: int | None = None,
    compiled: bool | None = None,
) -> GiftLoss:
    """`gift_loss` on the logits `hidden @ head_weight.T`, of which only one chunk of tokens exists at a time.

    Below, `...` is either [tokens] or [batch, length]. The other arguments are those of `gift_loss`.

    Args:
        student_hidden: [..., size]. Position i holds the state that `actions[i]` was predicted from.
        teacher_hidden: [..., the teacher's size]. It gets no gradient, and may be None at coverage 0.
        head_weight: [vocabulary, size]
        teacher_head_weight: [vocabulary, the teacher's size]. A frozen, averaged or separate teacher must give its
            own. The default, `head_weight`, is right only if the teacher is the student's current weights.
        softcap: Gemma's `final_logit_softcapping`, on both sides.
        chunk_size: Tokens in a chunk. By default 512 on a CPU and 4,096 on a GPU.
        compiled: Whether the reductions over the vocabulary go through `torch.compile`. By default they do on CUDA.
    """
    coverage, clip = exact_coverage(coverage), Clip(clip_ratio_low, clip_ratio_high, clip_ratio_c)
    checks.require_count(top_k=top_k, chunk_size=1 if chunk_size is None else chunk_size)
    checks.require_positive(temperature=temperature, softcap=1 if softcap is None else softcap)
    checks.require_token_vectors("student_hidden", student_hidden)
    shape, size = student_hidden.shape[:-1], student_hidden.shape[-1]
    if head_weight.ndim != 2 or head_weight.shape[1] != size:
        raise ValueError(f"head_weight must be [vocabulary, {size}], got {list(head_weight.shape)}")
    vocab = len(head_weight)
    tokens = SampledTokens.checked(
        actions, old_log_probs, advantages, valid, rollout_weights, shape=shape, source="student_hidden", vocab=vocab
    )
    student_rows, teacher = tokens.valid_rows(student_hidden), None
    checks.require_finite(student_hidden=student_rows)

    compiled = student_hidden.is_cuda if compiled is None else compiled
    reduction = Reduction(temperature=temperature, softcap=softcap, compiled=compiled)
    head = ChunkedHead(reduction=reduction, chunk_size=chunk_size)
    if teacher_hidden is None:
        checks.require_no_teaching("teacher_hidden", coverage)
    else:
        name = "head_weight" if teacher_head_weight is None else "teacher_head_weight"
        teacher_weight = head_weight if teacher_head_weight is None else teacher_head_weight
        checks.require_token_vectors("teacher_hidden", teacher_hidden)
        teacher_size = size if teacher_head_weight is None else teacher_hidden.shape[-1]
        checks.require_shape((*shape, teacher_size), "student_hidden", teacher_hidden=teacher_hidden)
        checks.require_shape((vocab, teacher_size), "teacher_hidden", **{name: teacher_weight})
        teacher_rows = tokens.valid_rows(teacher_hidden)
        checks.require_finite(teacher_hidden=teacher_rows)
        with torch.no_grad():
            teacher = head(teacher_rows, HeadWeights(teacher_weight), tokens.actions, top_k=top_k)
        require_distribution(f"teacher_hidden @ {name}.T", teacher)
    student = head(student_rows, HeadWeights(head_weight), tokens.actions, ids=None if teacher is None else teacher.ids)
    require_distribution("student_hidden @ head_weight.T", student)
    return gift_objective(student, teacher, tokens, coverage, coef, clip, total_valid_tokens, student_hidden.dtype)
