"""The exact quota: which tokens of a sub-batch are taught."""

import math
from fractions import Fraction

import torch
from torch import Tensor

from gift_verl.method.checks import as_mask, require_finite, require_shape
from gift_verl.method.schedule import exact_coverage


def exact_quota_mask(score: Tensor, eligible: Tensor, valid: Tensor, coverage: Fraction | float) -> Tensor:
    """Select the min(floor(coverage * valid tokens), eligible tokens) best scores. Ties go by input order.

    Args:
        score: Of any shape. The whole input shares one quota, and higher scores are selected first.
        eligible: Booleans of that shape: the tokens that may be selected.
        valid: Booleans of that shape: the tokens that count towards the quota.
        coverage: The share of the valid tokens to select, from 0 to 1.

    Returns:
        Booleans of that shape.
    """
    require_shape(score.shape, "score", eligible=eligible, valid=valid)
    valid = as_mask("valid", valid)
    eligible = as_mask("eligible", eligible) & valid
    require_finite(score=score[valid].clamp(-1, 1))  # an infinite score still has a rank
    _, mask = rank_and_select(score.flatten(), eligible.flatten(), valid, exact_coverage(coverage))
    return mask.view(score.shape)


def rank_and_select(score: Tensor, eligible: Tensor, valid: Tensor, coverage: Fraction) -> tuple[Tensor, Tensor]:
    """[tokens] Each token's place among the eligible, from 0 for the best and -1 for the others, and the mask."""
    order = score.detach().double().nan_to_num(nan=-torch.inf).argsort(descending=True, stable=True)
    rank = torch.empty_like(order).scatter_(0, order, eligible[order].cumsum(0) - 1).where(eligible, -1)
    return rank, eligible & (rank < math.floor(coverage * int(valid.sum())))
