"""What ranks the tokens: GIFT's score, and the alternatives that it is tested against. Higher is taught first."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gift_verl.method.compact import Compact
from gift_verl.method.geometry import Geometry


@dataclass(frozen=True)
class ScoreInputs:
    """One sub-batch, with an entry for each response token."""

    geometry: Geometry
    kl: Tensor
    student: Compact
    teacher: Compact
    valid: Tensor
    generator: torch.Generator | None  # seeded, on the CPU


Score = Callable[[ScoreInputs], Tensor]


def entropy_kl(tokens: ScoreInputs) -> Tensor:
    """KL times one minus the student's entropy, which is scaled to 0..1 over the valid tokens."""
    entropy = tokens.student.entropy
    low, high = entropy.where(tokens.valid, torch.inf).min(), entropy.where(tokens.valid, -torch.inf).max()
    return tokens.kl * (1 - (entropy - low) / (high - low).clamp_min(1e-12))


SCORES: dict[str, Score] = {
    "gift": lambda tokens: tokens.geometry.score,
    "random": lambda tokens: torch.rand(tokens.kl.shape, generator=tokens.generator).to(tokens.kl),
    "cosine": lambda tokens: tokens.geometry.parallel / tokens.geometry.teacher_norm,
    "conflict": lambda tokens: tokens.geometry.parallel,
    "residual": lambda tokens: tokens.geometry.orthogonal,
    "teacher_norm": lambda tokens: tokens.geometry.teacher_norm,
    "entropy_kl": entropy_kl,
}
