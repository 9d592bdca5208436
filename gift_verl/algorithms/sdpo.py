"""SDPO: distillation alone, over the student's top k, from a teacher that sees a correct sibling or feedback."""

from pydantic import PositiveFloat

from gift_verl.algorithms.base import Algorithm, Lesson, SubBatch
from gift_verl.config.group import Group
from gift_verl.method.distillation import distil


class SdpoOptions(Group):
    max_ratio: PositiveFloat = 2.0  # caps rho, which corrects for the updates since the rollouts were drawn


class Sdpo(Algorithm):
    label = "sdpo"
    ranked_by = "student"
    usual_divergence = "jsd"
    options_type = SdpoOptions
    options: SdpoOptions

    def loss(self, batch: SubBatch) -> Lesson:
        objective = batch.objective
        taught = distil(batch.student, batch.teacher, objective, divergence=self.divergence)
        ratio = (batch.student.action_log_probs.detach() - objective.old_log_probs).exp()
        token_losses = ratio.clamp(max=self.options.max_ratio) * taught.token_losses()
        teacher_loss = self.coef * objective.sub_batch_mean(token_losses, counted=objective.valid & batch.shown)
        return Lesson(objective.without_advantages().loss(batch.student), teacher_loss, taught, self.coef)
