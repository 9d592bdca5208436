"""How far the student's distribution p is from the teacher's q, over the top k tokens and one bucket for the tail."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gift_verl.method.compact import Compact

LARGE_LOG_RATIO = 100.0  # beyond this, 1 + exp(x) is exp(x) in float64


@dataclass(frozen=True)
class Divergence:
    """beta KL(q || m) + (1 - beta) KL(p || m), where m = (1 - beta) p + beta q: the generalised Jensen-Shannon.

    The ends are special cases rather than limits: beta = 0 is the forward KL(q || p), and 1 the reverse KL(p || q).
    """

    beta: float = 0.0

    def terms(self, student: Compact, teacher: Compact) -> Tensor:
        """[tokens, k + 1] The divergence's term for each of the top k tokens, and for the tail."""
        log_p, log_q = student.bucket_log_probs, teacher.bucket_log_probs
        if self.beta == 0:
            return log_q.exp() * (log_q - log_p)
        if self.beta == 1:
            return log_p.exp() * (log_p - log_q)
        log_q_over_m = -_log_mixture(log_p - log_q, 1 - self.beta)
        log_p_over_m = -_log_mixture(log_q - log_p, self.beta)
        return self.beta * log_q.exp() * log_q_over_m + (1 - self.beta) * log_p.exp() * log_p_over_m

    def bucket_gradient(self, student: Compact, teacher: Compact) -> Tensor:
        """[tokens, k + 1] The gradient in the student's logits, summed within each bucket."""
        log_p, log_q = student.bucket_log_probs, teacher.bucket_log_probs
        p = log_p.exp()
        if self.beta == 0:
            return p - log_q.exp()
        # The slope in p, up to a constant that the softmax removes.
        slope = log_p - log_q if self.beta == 1 else -(1 - self.beta) * _log_mixture(log_q - log_p, self.beta)
        return p * (slope - (p * slope).sum(-1, keepdim=True))


def _log_mixture(log_ratio: Tensor, share: float) -> Tensor:
    """log(1 - share + share * ratio), which keeps its digits near a ratio of 1 and is exactly 0 there."""
    moderate = torch.log1p(share * log_ratio.clamp(max=LARGE_LOG_RATIO).expm1())
    return torch.where(log_ratio < LARGE_LOG_RATIO, moderate, log_ratio + math.log(share))


FORWARD_KL = Divergence(0.0)
REVERSE_KL = Divergence(1.0)
