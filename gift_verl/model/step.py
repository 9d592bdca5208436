"""One taught sub-batch, from token ids to loss. The engine, `inspect` and the benchmarks all call `taught_step`."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gift_verl.algorithms.base import Algorithm, Lesson, SubBatch
from gift_verl.method.compact import Compact, explicit_ids
from gift_verl.method.policy import ObjectiveOf
from gift_verl.model.passes import GradientFreeScorer, Scorer
from gift_verl.model.sequences import Sequences


@dataclass(frozen=True)
class TaughtRows:
    """The same responses after the student's prompts and after the teacher's."""

    student: Sequences
    teacher: Sequences
    shown: Sequence[bool]  # for each row, whether the teacher had anything to be shown; the others are not taught

    @classmethod
    def of(cls, student: Sequences, teacher_prompts: Sequence[Tensor | None]) -> "TaughtRows":
        """`teacher_prompts` has the token ids for each row, or None for a row that is not to be taught."""
        pairs = zip(student.prompts, teacher_prompts, strict=True)
        prompts = [own[:1] if prompt is None else prompt for own, prompt in pairs]
        return cls(student, Sequences(prompts, student.responses), [prompt is not None for prompt in teacher_prompts])


def taught_step(
    algorithm: Algorithm,
    rows: TaughtRows,
    student: Scorer,
    teacher: GradientFreeScorer,
    objective_of: ObjectiveOf,
    step: int,
    generator: torch.Generator | None = None,
) -> tuple[SubBatch, Lesson]:
    """Pass each response once through the teacher and once through the student, and take the algorithm's loss.

    Args:
        algorithm: Says whose likeliest tokens the divergence names, and gives the loss.
        rows: The token ids of one sub-batch.
        student: The model that is trained.
        teacher: The model that teaches, which may have the same weights.
        objective_of: Gives the trainer's RL objective, once the student has run.
        step: The trainer's step, counted from 1.
        generator: For algorithms that draw random numbers. It must be on the CPU.

    Returns:
        Both distributions, and the lesson, whose `loss` is ready for `backward()`.
    """
    shown = rows.student.by_token(torch.tensor(rows.shown, device=rows.student.actions.device))
    if algorithm.ranked_by == "teacher":  # the side whose top k are explicit goes first
        teacher_side = _teacher_on_shown_rows(teacher, rows, shown, top_k=algorithm.top_k)
        student_side = student(rows.student, ids=teacher_side.ids)
    else:
        student_side = student(rows.student, top_k=algorithm.top_k)
        teacher_side = _teacher_on_shown_rows(teacher, rows, shown, ids=student_side.ids)
    if not all(rows.shown):
        # Where the teacher saw nothing it agrees with the student exactly, so no algorithm can learn from it there.
        columns = torch.where(shown[:, None], teacher_side.to_tensor(), student_side.to_tensor().detach())
        teacher_side = Compact.from_tensor(columns, rows.student.actions, teacher_side.rest_entropy is not None)

    objective = objective_of(student_side)
    batch = SubBatch(student_side, teacher_side, objective, shown, rows.student.response_lengths, step, generator)
    return batch, algorithm.loss(batch)


def _teacher_on_shown_rows(
    teacher: GradientFreeScorer, rows: TaughtRows, shown: Tensor, top_k: int = 0, ids: Tensor | None = None
) -> Compact:
    """Rows that were shown nothing skip the model. Their tokens get arbitrary explicit ids, and zeros."""
    if all(rows.shown):
        return teacher(rows.teacher, top_k=top_k, ids=ids)
    if any(rows.shown):
        scored = teacher(rows.teacher.only(rows.shown), top_k=top_k, ids=None if ids is None else ids[shown])
    else:  # this rank must still join the others' forwards
        scored = teacher(rows.teacher[:1].stubbed([True]), top_k=top_k if ids is None else ids.shape[1] - 1)
    actions, has_entropy = rows.teacher.actions, scored.rest_entropy is not None
    lowest_ids = torch.arange(scored.top_k + 1, device=actions.device).expand(len(actions), -1)
    ids, zeros = explicit_ids(lowest_ids, actions), scored.rest_logit.new_zeros(len(actions))
    columns = Compact(ids, actions, zeros[:, None].expand_as(ids), zeros, zeros, None).to_tensor()
    if any(rows.shown):
        columns[shown] = scored.to_tensor()
    return Compact.from_tensor(columns, actions, has_entropy)
