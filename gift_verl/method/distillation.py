"""The teacher's term for one sub-batch: geometry, quota, masked KL."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from gift_verl.method.checks import require_shape
from gift_verl.method.compact import Compact
from gift_verl.method.geometry import NEGLIGIBLE_NORM, Geometry, measure_geometry, sparse_kl_terms
from gift_verl.method.scores import SCORES, Score, ScoreInputs
from gift_verl.method.selection import rank_and_select


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The defaults are GIFT. Anything else is an ablation."""

    score: Score = SCORES["gift"]
    drop_conflicts: bool = False
    kl_term_cap: float | None = None


GIFT = Rule()


@dataclass(frozen=True)
class Distillation:
    """[tokens] each."""

    token_losses: Tensor  # mask * w * KL, to be aggregated as the policy loss is
    kl: Tensor
    score: Tensor
    rank: Tensor  # within the token's pool, from 0 for the best; -1 if it can never be selected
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
    student: Compact,
    teacher: Compact,
    *,
    rl_scale: Tensor,
    weights: Tensor,
    valid: Tensor,
    coverage: Fraction,
    rule: Rule = GIFT,
    pools: Sequence[int] | None = None,
    generator: torch.Generator | None = None,
) -> Distillation:
    """`pools` are the lengths of consecutive runs of tokens with a quota each. In GIFT the sub-batch is one pool."""
    terms = sparse_kl_terms(student, teacher)
    kl = terms.sum(-1)
    geometry = measure_geometry(student, teacher, rl_scale, weights, valid)
    with torch.no_grad():
        score = rule.score(ScoreInputs(geometry, kl.detach(), student, teacher, valid, generator))
    require_shape(valid.shape, "the sub-batch", score=score)
    candidates = geometry.eligible & (geometry.parallel >= 0) if rule.drop_conflicts else geometry.eligible

    parts = zip(*(tensor.split(list(pools or [len(valid)])) for tensor in (score, candidates, valid)), strict=True)
    rank, mask = map(torch.cat, zip(*(rank_and_select(s, c, v, coverage) for s, c, v in parts), strict=True))
    losses = kl if rule.kl_term_cap is None else terms.clamp(max=rule.kl_term_cap).sum(-1)
    return Distillation(weights.where(mask, 0) * losses, kl.detach(), score, rank, mask, geometry, valid)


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
