"""What an algorithm is: what it needs from the teacher, and the loss that it gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, Literal

import torch
from torch import Tensor

from gift_verl.config.group import Group
from gift_verl.config.settings import GiftSettings
from gift_verl.method.compact import Compact
from gift_verl.method.distillation import Distillation
from gift_verl.method.policy import Objective


@dataclass(frozen=True)
class SubBatch:
    """One micro-batch of one rank, after both passes. Tensors are flat, with one entry for each response token."""

    student: Compact  # carries the gradient
    teacher: Compact  # over the same explicit tokens
    objective: Objective  # the trainer's RL loss, with the valid tokens, advantages, old log-probs and weights
    shown: Tensor  # false in rows for which the teacher had nothing to be shown; `teacher` equals `student` there
    response_lengths: list[int]
    step: int  # counted from 1
    generator: torch.Generator | None  # seeded by the run and the step, on the CPU


@dataclass(frozen=True)
class Lesson:
    """An algorithm's result for one sub-batch."""

    rl_loss: Tensor
    teacher_loss: Tensor  # already weighted by `coef`
    taught: Distillation  # for the metrics and the token view
    coef: float

    @property
    def loss(self) -> Tensor:
        return self.rl_loss + self.teacher_loss


class Algorithm(ABC):
    """Subclass this, set `label` and write `loss`. Then name the class in `gift.algorithm`."""

    label: ClassVar[str]
    ranked_by: ClassVar[Literal["teacher", "student"]] = "teacher"  # whose likeliest tokens are explicit
    usual_divergence: ClassVar[str] = "forward_kl"  # any other makes this a variant
    options_type: ClassVar[type[Group]] = Group  # what it takes in `gift.options`; by default nothing
    needs_entropy: bool = False  # whether it reads `Compact.entropy`

    def __init__(self, settings: GiftSettings) -> None:
        self.settings, self.top_k, self.coef = settings, settings.top_k, settings.coef
        self.divergence = settings.chosen_divergence
        self.options = self.options_type.parse(settings.options, "gift.options")

    @property
    def name(self) -> str:
        """What the logs call this run."""
        return "-".join([self.label, *self.changed_divergence])

    @property
    def changed_divergence(self) -> list[str]:
        return [] if self.settings.divergence == self.usual_divergence else [self.settings.divergence]

    @property
    def ends_in_rl_loss(self) -> bool:
        """Whether the trainer's own loss is all that remains once the teacher has left."""
        return type(self).untaught_loss is Algorithm.untaught_loss

    def schedule(self, step: int) -> Fraction:
        """The teacher runs while this is above 0. Once it is 0 it must stay 0, for the teacher is then freed."""
        return Fraction(1)

    def coverage(self, step: int) -> Fraction:
        """kappa, the share of the valid tokens that may be taught."""
        return Fraction(self.schedule(step) > 0)

    @abstractmethod
    def loss(self, batch: SubBatch) -> Lesson:
        """The loss while the teacher runs."""

    def untaught_loss(self, student: Compact, objective: Objective) -> Tensor:
        """The loss once the teacher has left."""
        return objective.loss(student)
