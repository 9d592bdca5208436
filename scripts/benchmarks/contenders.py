"""One mini-batch's forward and backward passes, several ways. `ours` calls the step that training calls."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from measure import DEVICE
from torch import Tensor

from gift_verl.algorithms.base import Algorithm
from gift_verl.method.compact import Compact, explicit_ids
from gift_verl.method.distillation import distil
from gift_verl.method.from_logits import compact_of
from gift_verl.method.policy import Clip, Grpo, ObjectiveOf
from gift_verl.method.reduction import Reduction
from gift_verl.method.top_k import likeliest
from gift_verl.model.head import ChunkedHead
from gift_verl.model.passes import GradientFreeScorer, PlainForward, Scorer
from gift_verl.model.sequences import Sequences
from gift_verl.model.step import TaughtRows, taught_step

REDUCTION = Reduction(compiled=DEVICE == "cuda")


@dataclass
class Batch:
    student: Sequences
    teacher: Sequences
    advantages: list[float]  # one a response
    token_budget: int
    total_tokens: int

    def sub_batches(self, stub_idle_rows: bool = False) -> Iterator["Batch"]:
        student, first = self.student.stubbed([stub_idle_rows and not a for a in self.advantages]), 0
        for part in student.split(self.token_budget):
            rows = slice(first, first + len(part.rows))
            yield Batch(part, self.teacher[rows], self.advantages[rows], self.token_budget, self.total_tokens)
            first = rows.stop

    @property
    def token_advantages(self) -> Tensor:
        return self.student.by_token(torch.tensor(self.advantages, device=DEVICE))

    @property
    def objective_of(self) -> ObjectiveOf:
        return Grpo.on_policy(self.token_advantages, self.total_tokens)

    def backward_from_all_positions(self, log_probs: Tensor) -> None:
        """GRPO's loss, given the log-prob of the next token at every position of the packed rows."""
        log_probs = log_probs[self.student.predicting_positions()].float()
        (Clip().token_losses(log_probs, log_probs.detach(), self.token_advantages).sum() / self.total_tokens).backward()


def ours(forward: PlainForward, batch: Batch, algorithm: Algorithm, step: int, chunk_size: int | None) -> None:
    student = Scorer(forward, ChunkedHead(reduction=REDUCTION, chunk_size=chunk_size))
    teacher, is_teaching = GradientFreeScorer(student, batch.token_budget), algorithm.schedule(step) > 0
    for part in batch.sub_batches(stub_idle_rows=not is_teaching):
        if is_teaching:
            rows = TaughtRows.of(part.student, part.teacher.prompts)
            taught_step(algorithm, rows, student, teacher, part.objective_of, step)[1].loss.backward()
        else:
            scored = student(part.student)
            algorithm.untaught_loss(scored, part.objective_of(scored)).backward()


def _next_tokens(sequences: Sequences) -> Tensor:
    return torch.cat(sequences.rows).roll(-1)


def grpo_on_full_logits(forward: PlainForward, batch: Batch) -> None:
    for part in batch.sub_batches():
        logits = forward.call_model(part.student).logits[0]
        log_probs = -torch.nn.functional.cross_entropy(logits, _next_tokens(part.student), reduction="none")
        del logits
        part.backward_from_all_positions(log_probs)


def two_pass_gift(forward: PlainForward, batch: Batch, algorithm: Algorithm, step: int) -> None:
    """Teacher and student to score; the teacher again; train. With our reductions, and one set of logits alive."""
    for part in batch.sub_batches():
        with torch.no_grad():
            teacher = _teacher_from_full_logits(forward, part, algorithm.top_k)
            student = _student_from_full_logits(forward, part.student, teacher)
            mask = distil(student, teacher, part.objective_of(student), algorithm.coverage(step)).mask
            teacher = _teacher_from_full_logits(forward, part, algorithm.top_k)
        student = _student_from_full_logits(forward, part.student, teacher)
        objective, kl = part.objective_of(student), algorithm.divergence.terms(student, teacher).sum(-1)
        (objective.loss(student) + objective.aggregate(mask * kl)).backward()


def _teacher_from_full_logits(forward: PlainForward, batch: Batch, top_k: int) -> Compact:
    parts = []
    for sequences in batch.teacher.split(batch.token_budget):
        logits = forward.call_model(sequences).logits[0]
        for row, response in zip(logits.split(sequences.lengths), sequences.responses, strict=True):
            predicting = row[-len(response) - 1 : -1]
            ids = explicit_ids(likeliest(predicting, top_k + 1), response)
            parts.append(compact_of(predicting, ids, response, REDUCTION).to_tensor())
        del logits, row, predicting
    return Compact.from_tensor(torch.cat(parts), batch.teacher.actions, has_entropy=False)


def _student_from_full_logits(forward: PlainForward, sequences: Sequences, teacher: Compact) -> Compact:
    """Over all positions, since picking the responses' rows first would copy the logits and their gradient."""
    positions, labels = sequences.predicting_positions(), _next_tokens(sequences)
    ids = torch.arange(teacher.ids.shape[1], device=DEVICE).repeat(len(labels), 1)
    ids[positions] = teacher.ids
    everywhere = compact_of(forward.call_model(sequences).logits[0], ids, labels, REDUCTION)
    return Compact.from_tensor(everywhere.to_tensor()[positions], teacher.actions, has_entropy=False)
