"""GIFT with parts swapped, by `gift.score` and `gift.ablation`. None of these is GIFT, and none is called so."""

import re
from fractions import Fraction

from gift_verl.algorithms.base import Lesson, SubBatch
from gift_verl.algorithms.gift import Gift
from gift_verl.config.group import imported
from gift_verl.config.settings import GiftSettings
from gift_verl.method.distillation import distil
from gift_verl.method.schedule import SCHEDULES
from gift_verl.method.scores import SCORES, Score

# The parts of a name, by the changed setting, in the order in which they appear.
SCHEDULE_NAMES = {"none": "grpo", "constant": "all_tokens", "cosine": "cosine_schedule", "step": "step_schedule"}
SWITCH_NAMES = {
    "rl_while_teaching": "no_rl",
    "kl_term_cap": "capped_kl",
    "anneal": "weight_annealing",
    "quota": "quota_per_rollout",
    "drop_conflicts": "conflict_free",
}
KNOWN_COMBINATIONS = {"all_tokens-no_rl-capped_kl": "opsd", "step_schedule-no_rl": "sequential"}


class Ablation(Gift):
    def __init__(self, settings: GiftSettings) -> None:
        super().__init__(settings)
        self.ablation = settings.ablation
        self.score = _score_named(settings.score)
        self.needs_entropy = settings.score == "entropy_kl" or settings.score not in SCORES

    @property
    def name(self) -> str:
        changed = self.ablation.changed
        parts = [SCHEDULE_NAMES[self.ablation.schedule]] if "schedule" in changed else []
        switches = "-".join(parts + [name for setting, name in SWITCH_NAMES.items() if setting in changed])
        score = "" if self.settings.score == "gift" else "score_" + re.split(r"[.:]", self.settings.score)[-1]
        return "-".join(filter(None, [KNOWN_COMBINATIONS.get(switches, switches), score, *self.changed_divergence]))

    def schedule(self, step: int) -> Fraction:
        return SCHEDULES[self.ablation.schedule](super().schedule(step))

    def coverage(self, step: int) -> Fraction:
        return Fraction(self.schedule(step) > 0) if self.ablation.anneal == "weight" else self.schedule(step)

    def loss(self, batch: SubBatch) -> Lesson:
        ablation = self.ablation
        objective = batch.objective if ablation.rl_while_teaching else batch.objective.without_advantages()
        taught = distil(
            batch.student,
            batch.teacher,
            objective,
            self.coverage(batch.step),
            divergence=self.divergence,
            score=self.score,
            drop_conflicts=ablation.drop_conflicts,
            pools=batch.response_lengths if ablation.quota == "rollout" else None,
            generator=batch.generator,
        )
        coef = self.coef * float(self.schedule(batch.step)) if ablation.anneal == "weight" else self.coef
        teacher_loss = coef * objective.aggregate(taught.token_losses(ablation.kl_term_cap))
        return Lesson(objective.loss(batch.student), teacher_loss, taught, coef)


def _score_named(name: str) -> Score:
    score = SCORES.get(name) or imported("gift.score", name, SCORES, "a function")
    if not callable(score):
        raise ValueError(f"gift.score must be a function, got {name!r}.")
    return score
