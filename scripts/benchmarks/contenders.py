"""One mini-batch's forward and backward passes, four ways. Only `one_pass_gift` is what training runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import torch
from measure import DEVICE, TOP_K
from torch import Tensor

from gift_verl.method.compact import Compact, explicit_ids
from gift_verl.method.distillation import Distillation, distil
from gift_verl.method.from_logits import compact_of
from gift_verl.method.geometry import sparse_kl_terms
from gift_verl.method.policy import Clip, rl_scale_of
from gift_verl.method.reduction import Reduction
from gift_verl.model.head import ChunkedHead
from gift_verl.model.passes import PackedForward, student_pass, teacher_pass
from gift_verl.model.sequences import Sequences

HEAD = ChunkedHead(reduction=Reduction(compiled=DEVICE == "cuda"))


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

    def policy_loss(self, log_probs: Tensor) -> Tensor:
        """Summed over tokens, at the first update on a batch, where the old policy is the current one."""
        rows = zip(self.student.responses, self.advantages, strict=True)
        advantages = torch.cat([torch.full((len(response),), value, device=DEVICE) for response, value in rows])
        return Clip().token_losses(log_probs, log_probs.detach(), advantages).sum()

    def taught(self, student: Compact, teacher: Compact, coverage: Fraction) -> Distillation:
        ones, scale = torch.ones_like(student.actions), rl_scale_of(self.policy_loss, student.action_log_probs)
        return distil(student, teacher, rl_scale=scale, weights=ones.float(), valid=ones.bool(), coverage=coverage)

    def backward(self, log_probs: Tensor, teacher_term: Tensor | float = 0.0) -> None:
        ((self.policy_loss(log_probs) + teacher_term) / self.total_tokens).backward()


def one_pass_gift(forward: PackedForward, batch: Batch, coverage: Fraction) -> None:
    for part in batch.sub_batches(stub_idle_rows=not coverage):
        if coverage:
            teacher = teacher_pass(forward, HEAD, part.teacher, top_k=TOP_K, token_budget=part.token_budget)
            student = student_pass(forward, HEAD, part.student, teacher)
            part.backward(student.action_log_probs, part.taught(student, teacher, coverage).token_losses.sum())
        else:
            part.backward(student_pass(forward, HEAD, part.student).action_log_probs)


def _next_tokens(sequences: Sequences) -> Tensor:
    return torch.cat(sequences.rows).roll(-1)


def grpo_on_full_logits(forward: PackedForward, batch: Batch) -> None:
    for part in batch.sub_batches():
        logits = forward.call_model(part.student).logits[0]
        log_probs = -torch.nn.functional.cross_entropy(logits, _next_tokens(part.student), reduction="none")
        del logits
        part.backward(log_probs[part.student.predicting_positions()].float())


def grpo_with_fused_head(forward: PackedForward, batch: Batch) -> None:
    from verl.utils.experimental.torch_functional import FusedLinearForPPO

    for part in batch.sub_batches():
        labels = _next_tokens(part.student)
        log_probs = forward.tap.run(
            lambda: forward.call_model(part.student),  # noqa: B023
            lambda hidden, weight: FusedLinearForPPO()(hidden, weight, labels)[0],  # noqa: B023
        )
        part.backward(log_probs[part.student.predicting_positions()].float())


def two_pass_gift(forward: PackedForward, batch: Batch, coverage: Fraction) -> None:
    """Teacher and student to score; the teacher again; train. With our reductions, and one set of logits alive."""
    for part in batch.sub_batches():
        with torch.no_grad():
            teacher = _teacher_from_full_logits(forward, part)
            mask = part.taught(_student_from_full_logits(forward, part.student, teacher), teacher, coverage).mask
            teacher = _teacher_from_full_logits(forward, part)
        student = _student_from_full_logits(forward, part.student, teacher)
        part.backward(student.action_log_probs, (mask * sparse_kl_terms(student, teacher).sum(-1)).sum())


def _teacher_from_full_logits(forward: PackedForward, batch: Batch) -> Compact:
    parts = []
    for sequences in batch.teacher.split(batch.token_budget):
        logits = forward.call_model(sequences).logits[0]
        for row, response in zip(logits.split(sequences.lengths), sequences.responses, strict=True):
            predicting = row[-len(response) - 1 : -1]
            parts.append(compact_of(predicting, explicit_ids(predicting, response, TOP_K), response, HEAD.reduction))
        del logits, row, predicting
    ids, values = (torch.cat([getattr(part, name) for part in parts]) for name in ("ids", "values"))
    return Compact(ids, batch.teacher.actions, values)


def _student_from_full_logits(forward: PackedForward, sequences: Sequences, teacher: Compact) -> Compact:
    """Over all positions, since picking the responses' rows first would copy the logits and their gradient."""
    positions, labels = sequences.predicting_positions(), _next_tokens(sequences)
    ids = torch.arange(teacher.ids.shape[1], device=DEVICE).repeat(len(labels), 1)
    ids[positions] = teacher.ids
    everywhere = compact_of(forward.call_model(sequences).logits[0], ids, labels, HEAD.reduction)
    return Compact(teacher.ids, teacher.actions, everywhere.values[positions])
