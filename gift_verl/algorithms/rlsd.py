"""RLSD: no divergence is trained on. The teacher only scales each token's advantage, less with every step."""

from fractions import Fraction

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from gift_verl.algorithms.base import Algorithm, Lesson, SubBatch
from gift_verl.config.group import Group
from gift_verl.method.compact import Compact
from gift_verl.method.distillation import distil
from gift_verl.method.policy import Clip, Objective


class RlsdOptions(Group):
    mix: float = Field(0.5, gt=0, le=1)  # lambda at step 1: the share of the advantage that the teacher scales
    decay_steps: PositiveInt = 50  # lambda falls linearly to 0 over this many
    weight_clip: float = Field(0.2, ge=0)  # the teacher's factor stays within this of 1
    clip_ratio_low: float = Field(0.2, ge=0)
    clip_ratio_high: float = Field(0.2, ge=0)


class Rlsd(Algorithm):
    label = "rlsd"
    options_type = RlsdOptions
    options: RlsdOptions

    def schedule(self, step: int) -> Fraction:
        return max(Fraction(0), 1 - Fraction(step - 1, self.options.decay_steps))

    def loss(self, batch: SubBatch) -> Lesson:
        objective, options, student = batch.objective, self.options, batch.student
        mix = options.mix * float(self.schedule(batch.step))
        log_q_over_p = batch.teacher.action_log_probs - student.action_log_probs.detach()
        factor = (
            (objective.advantages.sign() * log_q_over_p).exp().clamp(1 - options.weight_clip, 1 + options.weight_clip)
        )
        rl_loss = self._surrogate(student, objective, objective.advantages * (1 - mix + mix * factor))
        for_the_log = distil(student, batch.teacher, objective, divergence=self.divergence)
        return Lesson(rl_loss, torch.zeros_like(rl_loss), for_the_log, coef=mix)

    def untaught_loss(self, student: Compact, objective: Objective) -> Tensor:
        return self._surrogate(student, objective, objective.advantages)

    def _surrogate(self, student: Compact, objective: Objective, advantages: Tensor) -> Tensor:
        """PPO's clipped loss without the dual clip, in place of the trainer's policy loss."""
        clip = Clip(self.options.clip_ratio_low, self.options.clip_ratio_high, clip_ratio_c=torch.inf)
        token_losses = objective.weights * clip.token_losses(
            student.action_log_probs, objective.old_log_probs, advantages
        )
        other_terms = objective.without_advantages().loss(student)
        return objective.sub_batch_mean(token_losses, counted=objective.valid) + other_terms
