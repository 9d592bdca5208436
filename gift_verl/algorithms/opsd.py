"""OPSD: distillation alone, on all tokens, with each term of the divergence capped."""

from gift_verl.algorithms.base import Algorithm, Lesson, SubBatch
from gift_verl.method.distillation import distil

TERM_CAP = 0.05


class Opsd(Algorithm):
    label = "opsd"

    def loss(self, batch: SubBatch) -> Lesson:
        objective = batch.objective.without_advantages()
        taught = distil(batch.student, batch.teacher, objective, divergence=self.divergence)
        token_losses = taught.token_losses(term_cap=self.settings.ablation.kl_term_cap or TERM_CAP)
        return Lesson(objective.loss(batch.student), self.coef * objective.aggregate(token_losses), taught, self.coef)
