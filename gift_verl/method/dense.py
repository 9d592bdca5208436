"""The definitions, over the whole vocabulary in float64 with autograd. A yardstick for checks, never trained on."""

import torch
from torch import Tensor

from gift_verl.method.compact import Compact


def dense_kl(student_logits: Tensor, teacher_logits: Tensor, top_ids: Tensor) -> Tensor:
    """[tokens] The KL over `top_ids` and one bucket for all other tokens."""
    log_p, log_q = student_logits.double().log_softmax(-1), teacher_logits.detach().double().log_softmax(-1)
    buckets = [log_probs.gather(1, top_ids) for log_probs in (log_p, log_q)]
    if top_ids.shape[1] < log_p.shape[1]:
        tails = [log_probs.scatter(1, top_ids, -torch.inf).logsumexp(-1, keepdim=True) for log_probs in (log_p, log_q)]
        buckets = [torch.cat(parts, -1) for parts in zip(buckets, tails, strict=True)]
    return (buckets[1].exp() * (buckets[1] - buckets[0])).sum(-1)


@torch.enable_grad()
def dense_gradients(
    student_logits: Tensor,
    teacher_logits: Tensor,
    actions: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    weights: Tensor,
    top_k: int,
) -> tuple[Tensor, Tensor]:
    """r and d, [tokens, vocabulary] each, under verl's default clipping."""
    logits = student_logits.detach().double().requires_grad_()
    ratio = (logits.log_softmax(-1).gather(1, actions[:, None])[:, 0] - old_log_probs).clamp(-20, 20).exp()
    clipped = ((advantages > 0) & (ratio > 1.2)) | ((advantages < 0) & ((ratio < 0.8) | (ratio > 3)))
    (r,) = torch.autograd.grad((-weights.double() * advantages * ratio * ~clipped).sum(), logits)
    top_ids = teacher_logits.topk(min(top_k, logits.shape[1])).indices
    (d,) = torch.autograd.grad((weights * dense_kl(logits, teacher_logits, top_ids)).sum(), logits)
    return r, d


def expanded(coordinates: Tensor, student: Compact, student_logits: Tensor) -> Tensor:
    """[tokens, vocabulary] The vector that k + 2 coordinates stand for."""
    rest = student_logits.detach().double().scatter(1, student.ids, -torch.inf).softmax(-1).nan_to_num()
    unit = torch.nn.functional.normalize(rest, dim=-1)
    return (coordinates[:, -1:] * unit).scatter(1, student.ids, coordinates[:, :-1])
