"""GIFT: the RL loss, plus the teacher's KL on the share of tokens that gradient geometry ranks best."""

from fractions import Fraction

from gift_verl.algorithms.base import Algorithm, Lesson, SubBatch
from gift_verl.method.distillation import distil
from gift_verl.method.schedule import coverage_ratio


class Gift(Algorithm):
    label = "gift"

    @property
    def name(self) -> str:
        return "-".join(self.changed_divergence) or self.label  # with another divergence it is no longer GIFT

    def schedule(self, step: int) -> Fraction:
        return coverage_ratio(step, *self.settings.hold_and_exit)

    def coverage(self, step: int) -> Fraction:
        return self.schedule(step)

    def loss(self, batch: SubBatch) -> Lesson:
        objective = batch.objective
        taught = distil(batch.student, batch.teacher, objective, self.coverage(batch.step), divergence=self.divergence)
        teacher_loss = self.coef * objective.aggregate(taught.token_losses())
        return Lesson(objective.loss(batch.student), teacher_loss, taught, self.coef)
