"""An algorithm of your own: GRPO, plus the teacher's KL wherever the student is unsure.

With this file on PYTHONPATH, on every node:

    gift-verl demo gift.algorithm=own_algorithm.TeachWhenUnsure +gift.options.least_entropy=0.5
"""

from dataclasses import replace

from gift_verl.algorithms.base import Algorithm, Lesson, SubBatch
from gift_verl.config.group import Group
from gift_verl.method.distillation import distil


class Options(Group):
    least_entropy: float = 1.0


class TeachWhenUnsure(Algorithm):
    label = "teach_when_unsure"  # its name in the logs and in the run's folder
    needs_entropy = True
    options_type = Options
    options: Options

    def loss(self, batch: SubBatch) -> Lesson:
        objective = batch.objective
        every_token = distil(batch.student, batch.teacher, objective, divergence=self.divergence)
        taught = replace(every_token, mask=every_token.mask & (batch.student.entropy > self.options.least_entropy))
        teacher_loss = self.coef * objective.aggregate(taught.token_losses())
        return Lesson(objective.loss(batch.student), teacher_loss, taught, self.coef)
