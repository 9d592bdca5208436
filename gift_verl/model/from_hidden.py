"""GIFT for callers who hold the hidden states and the head's weight."""

from fractions import Fraction

from torch import Tensor

from gift_verl.method.checks import require_count, require_finite, require_positive, require_token_vectors
from gift_verl.method.compact import Compact
from gift_verl.method.objective import GiftLoss, SampledTokens, gift_objective, require_distribution
from gift_verl.method.policy import Clip
from gift_verl.method.reduction import Reduction
from gift_verl.method.schedule import exact_coverage
from gift_verl.model.head import DEFAULT_CHUNK_SIZE, ChunkedHead


def linear_gift_loss(
    student_hidden: Tensor,
    teacher_hidden: Tensor,
    head_weight: Tensor,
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
    softcap: float | None = None,
    chunk_size: int = DEFAULT_CHUNK_SIZE,
    compiled: bool | None = None,
    **clip_ratios: float,
) -> GiftLoss:
    """`gift_loss` on the logits `hidden @ head_weight.T`, of which only `chunk_size` tokens' worth exist at a time.

    `head_weight` is [vocabulary, size] and serves both sides; the teacher's side carries no gradient. `softcap` is
    Gemma's `final_logit_softcapping`. `compiled` runs the row reductions through `torch.compile`, by default on CUDA.
    """
    coverage, clip = exact_coverage(coverage), Clip(**clip_ratios)
    require_count(top_k=top_k, chunk_size=chunk_size)
    require_positive(temperature=temperature, softcap=1 if softcap is None else softcap)
    require_token_vectors(student_hidden=student_hidden, teacher_hidden=teacher_hidden)
    shape, size = student_hidden.shape[:-1], student_hidden.shape[-1]
    if head_weight.ndim != 2 or head_weight.shape[1] != size:
        raise ValueError(f"head_weight must be [vocabulary, {size}], got {list(head_weight.shape)}")
    vocab = len(head_weight)
    tokens = SampledTokens.checked(
        actions, old_log_probs, advantages, valid, rollout_weights, shape=shape, source="student_hidden", vocab=vocab
    )
    student_hidden, teacher_hidden = tokens.valid_rows(student_hidden), tokens.valid_rows(teacher_hidden)
    require_finite(student_hidden=student_hidden, teacher_hidden=teacher_hidden)

    compiled = student_hidden.is_cuda if compiled is None else compiled
    reduction = Reduction(temperature=temperature, softcap=softcap, compiled=compiled)
    head = ChunkedHead(reduction=reduction, chunk_size=chunk_size)
    ids, teacher_values = head.teacher(teacher_hidden, head_weight, tokens.actions, top_k)
    teacher = Compact(ids, tokens.actions, teacher_values)
    student = Compact(ids, tokens.actions, head.student(student_hidden, head_weight, ids))
    require_distribution("teacher_hidden @ head_weight.T", teacher)
    require_distribution("student_hidden @ head_weight.T", student)
    return gift_objective(
        student,
        teacher,
        tokens,
        coverage=coverage,
        coef=coef,
        clip=clip,
        total_valid_tokens=total_valid_tokens,
        dtype=student_hidden.dtype,
    )
