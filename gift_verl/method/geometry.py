"""How the teacher's gradient d lies to the RL gradient r, at each token's logits.

Over the rest both are multiples of p, so the rest is one coordinate, and k + 2 coordinates give the same lengths and
angles as the whole vocabulary. Nothing here subtracts two numbers near 1 or two squared lengths.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from gift_verl.method.compact import Compact
from gift_verl.method.divergences import FORWARD_KL, Divergence

NEGLIGIBLE_NORM = 1e-8


@dataclass(frozen=True)
class Geometry:
    """One entry a token. All but `rl_norm` are zero where the token is not eligible."""

    parallel: Tensor  # a = <d, r / |r|>
    orthogonal: Tensor  # b = |d - a r / |r||
    score: Tensor  # a where it is negative, else b
    eligible: Tensor  # valid, and d is not negligible
    rl_norm: Tensor  # |r|
    teacher_norm: Tensor  # |d|


def rl_gradient(student: Compact, rl_scale: Tensor) -> Tensor:
    """[tokens, k + 2] r = c (p - e_u), where `rl_scale` is c = -dL/dlog p_u."""
    return rl_scale[:, None] * _coordinates(student.log_probs.exp(), student.action_slot, student)


def teacher_gradient(
    student: Compact, teacher: Compact, weights: Tensor, divergence: Divergence = FORWARD_KL
) -> Tensor:
    """[tokens, k + 2] d. For the forward KL it is w (p - q) in the top k, and w p (1 - Q / P) in the tail."""
    in_top, in_tail = divergence.bucket_gradient(student, teacher).split([student.top_k, 1], dim=-1)
    tail = in_tail * student.tail_log_probs.softmax(-1)  # within the tail it is proportional to p
    likeliest = student.explicit_logits.argmax(-1, keepdim=True)
    return weights[:, None] * _coordinates(torch.cat([in_top, tail], -1), likeliest, student)


def _coordinates(entries: Tensor, pivot: Tensor, student: Compact) -> Tensor:
    """Turn a gradient's explicit entries, followed by its sum over the rest, into k + 2 coordinates.

    The entry at `pivot` belongs to a probability near 1 and has lost its digits. A gradient sums to zero, so it is
    taken as minus the sum of the others. The rest's sum becomes the length of the rest's entries.
    """
    others = entries.scatter(1, pivot, 0.0)
    vector = others.scatter(1, pivot, -others.sum(-1, keepdim=True))
    vector[:, -1] *= student.rest_log_norm.exp()
    return vector


@torch.no_grad()
def measure_geometry(
    student: Compact,
    teacher: Compact,
    rl_scale: Tensor,
    weights: Tensor,
    valid: Tensor,
    divergence: Divergence = FORWARD_KL,
) -> Geometry:
    """Split d along and across r. `rl_scale` (c), `weights` (w) and `valid` have one entry a token."""
    r, d = rl_gradient(student, rl_scale), teacher_gradient(student, teacher, weights, divergence)
    rl_norm, teacher_norm = r.norm(dim=-1), d.norm(dim=-1)
    eligible = valid & (teacher_norm > NEGLIGIBLE_NORM)
    has_direction = eligible & (rl_norm > NEGLIGIBLE_NORM)

    direction = r / rl_norm[:, None]
    along = (d * direction).sum(-1)
    parallel = along.where(has_direction, 0)
    orthogonal = (d - along[:, None] * direction).norm(dim=-1).where(has_direction, 0)
    score = torch.where(parallel < 0, parallel, orthogonal)
    return Geometry(parallel, orthogonal, score, eligible, rl_norm.where(valid, 0), teacher_norm.where(eligible, 0))
