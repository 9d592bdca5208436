"""The teacher's term for one sub-batch: geometry, quota, masked KL."""

import math
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from gift_verl.method.compact import Compact
from gift_verl.method.geometry import NEGLIGIBLE_NORM, Geometry, measure_geometry, sparse_kl_terms
from gift_verl.method.selection import within_quota


@dataclass(frozen=True)
class Distillation:
    """[tokens] each."""

    token_losses: Tensor  # mask * w * KL, to be aggregated as the policy loss is
    kl: Tensor
    mask: Tensor
    geometry: Geometry
    valid: Tensor

    @torch.no_grad()
    def sums(self) -> dict[str, Tensor]:
        """What `ratios` needs. Add these up over sub-batches and ranks first."""
        geometry = self.geometry
        conflict = geometry.parallel < 0
        finite = self.kl.isfinite() & geometry.rl_norm.isfinite()
        per_token = {
            "valid": self.valid,
            "eligible": geometry.eligible,
            "selected": self.mask,
            "conflict": conflict,
            "selected_conflict": conflict & self.mask,
            "neutral": geometry.eligible & (geometry.rl_norm <= NEGLIGIBLE_NORM),
            "kl": self.kl,
            "selected_kl": self.kl * self.mask,
            "rl_norm": geometry.rl_norm,
            "teacher_norm": geometry.teacher_norm * self.mask,
        }
        counted = self.valid & finite
        sums = {name: values.where(counted, 0).sum(dtype=torch.float64) for name, values in per_token.items()}
        return sums | {"nonfinite": (self.valid & ~finite).sum(dtype=torch.float64)}


def distil(
    student: Compact, teacher: Compact, *, rl_scale: Tensor, weights: Tensor, valid: Tensor, coverage: Fraction
) -> Distillation:
    kl = sparse_kl_terms(student, teacher).sum(-1)
    geometry = measure_geometry(student, teacher, rl_scale, weights, valid)
    mask = within_quota(geometry.score, geometry.eligible, math.floor(coverage * int(valid.sum())))
    return Distillation(weights.where(mask, 0) * kl, kl.detach(), mask, geometry, valid)


def ratios(sums: dict[str, float]) -> dict[str, float]:
    def ratio(numerator: str, denominator: str) -> float:
        return sums[numerator] / max(sums[denominator], 1)

    return {
        "valid_tokens": sums["valid"],
        "selected_tokens": sums["selected"],
        "nonfinite_tokens": sums["nonfinite"],
        "selected_ratio": ratio("selected", "valid"),
        "eligible_ratio": ratio("eligible", "valid"),
        "conflict_ratio": ratio("conflict", "valid"),
        "neutral_ratio": ratio("neutral", "valid"),
        "selected_conflict_ratio": ratio("selected_conflict", "selected"),
        "kl": ratio("kl", "valid"),
        "selected_kl": ratio("selected_kl", "selected"),
        "rl_grad_norm": ratio("rl_norm", "valid"),
        "teacher_grad_norm": ratio("teacher_norm", "valid"),
    }
