"""The teacher's term for one sub-batch: geometry, quota, masked divergence."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor

from gift_verl.method.checks import require_shape
from gift_verl.method.compact import Compact
from gift_verl.method.divergences import FORWARD_KL, Divergence
from gift_verl.method.geometry import NEGLIGIBLE_NORM, Geometry, measure_geometry
from gift_verl.method.policy import Objective
from gift_verl.method.scores import SCORES, Score, ScoreInputs
from gift_verl.method.selection import rank_and_select


@dataclass(frozen=True)
class Distillation:
    """Which tokens are taught, and why. Each tensor has one entry for each response token."""

    terms: Tensor  # [tokens, k + 1] the divergence's terms; the only field that carries a gradient
    weights: Tensor
    score: Tensor
    rank: Tensor  # within the token's pool, from 0 for the best; -1 if it can never be selected
    mask: Tensor
    geometry: Geometry
    valid: Tensor
    pools: Sequence[int]  # the lengths of consecutive runs of tokens that have a quota each

    @property
    def kl(self) -> Tensor:
        """[tokens] The divergence, without gradient."""
        return self.terms.detach().sum(-1)

    def token_losses(self, term_cap: float | None = None) -> Tensor:
        """[tokens] mask x w x divergence. A term above `term_cap` is cut to it, and has no gradient."""
        terms = self.terms if term_cap is None else self.terms.clamp(max=term_cap)
        return self.weights.where(self.mask, 0) * terms.sum(-1)

    @torch.no_grad()
    def sums(self) -> dict[str, Tensor]:
        """What `ratios` needs. Add these up over sub-batches and ranks first."""
        geometry = self.geometry
        conflict = geometry.parallel < 0
        kl = self.kl
        finite = kl.isfinite() & geometry.rl_norm.isfinite() & ~(geometry.eligible & self.score.isnan())
        per_token = {
            "valid": self.valid,
            "eligible": geometry.eligible,
            "selected": self.mask,
            "conflict": conflict,
            "selected_conflict": conflict & self.mask,
            "neutral": geometry.eligible & (geometry.rl_norm <= NEGLIGIBLE_NORM),
            "kl": kl,
            "selected_kl": kl * self.mask,
            "rl_norm": geometry.rl_norm,
            "teacher_norm": geometry.teacher_norm * self.mask,
        }
        counted = self.valid & finite
        sums = {name: values.where(counted, 0).sum(dtype=torch.float64) for name, values in per_token.items()}
        return sums | {"nonfinite": (self.valid & ~finite).sum(dtype=torch.float64)}


def distil(
    student: Compact,
    teacher: Compact,
    objective: Objective,
    coverage: Fraction = Fraction(1),
    *,
    divergence: Divergence = FORWARD_KL,
    score: Score = SCORES["gift"],
    drop_conflicts: bool = False,
    pools: Sequence[int] | None = None,
    generator: torch.Generator | None = None,
) -> Distillation:
    """Measure each token's geometry, and select the best share of them. The defaults are GIFT's.

    Args:
        student, teacher: The two distributions, over the same explicit tokens.
        objective: The RL loss, which gives the gradient r that the teacher's is compared with.
        coverage: kappa, the share of the valid tokens to select.
        divergence: What the teacher's gradient d is the gradient of.
        score: Ranks the tokens. A NaN ranks last.
        drop_conflicts: Never select a token whose d points against r.
        pools: The lengths of consecutive runs of tokens with a quota each. By default all share one.
        generator: For scores that draw random numbers.
    """
    valid, pools = objective.valid, list(pools or [len(objective.valid)])
    terms, rl_scale = divergence.terms(student, teacher), objective.rl_scale(student.action_log_probs)
    geometry = measure_geometry(student, teacher, rl_scale, objective.weights, valid, divergence)
    with torch.no_grad():
        scores = score(ScoreInputs(geometry, terms.sum(-1), student, teacher, valid, generator))
    require_shape(valid.shape, "the sub-batch", score=scores)
    candidates = geometry.eligible & (geometry.parallel >= 0) if drop_conflicts else geometry.eligible

    by_pool = zip(scores.split(pools), candidates.split(pools), valid.split(pools), strict=True)
    ranks, masks = zip(*(rank_and_select(*pool, coverage) for pool in by_pool), strict=True)
    return Distillation(terms, objective.weights, scores, torch.cat(ranks), torch.cat(masks), geometry, valid, pools)


def ratios(sums: dict[str, float]) -> dict[str, float]:
    """The logged metrics, from totals of `Distillation.sums`."""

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
