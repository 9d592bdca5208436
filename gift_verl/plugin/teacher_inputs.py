"""From verl's rows to the sequences that the teacher scores."""

from typing import cast

import torch
import torch.distributed as dist
from tensordict import TensorDict

from gift_verl.model.sequences import Sequences
from gift_verl.model.step import TaughtRows
from gift_verl.plugin.batch import most_of_any_rank, real_rows, rows_of
from gift_verl.plugin.data_check import MissingFieldError, has_field
from gift_verl.rows import Row, as_text, field_at
from gift_verl.teacher.prompt import Conversation, TeacherPrompt, TeacherPrompter
from gift_verl.teacher.siblings import CorrectResponse, Siblings, without_thinking
from gift_verl.teacher.sources import RolloutTexts


class TeacherInputs:
    def __init__(self, prompter: TeacherPrompter) -> None:
        self.prompter, self.settings = prompter, prompter.settings
        fields = (self.settings.solution_key, self.settings.answer_key, self.settings.prompt_key)
        self._columns = {"uid", "raw_prompt", *(field.split(".")[0] for field in fields if field)}
        self._columns |= {"session_id"} if "sibling" in self.settings.sources else set()
        self._columns |= {"extra_fields", "feedback"} if "feedback" in self.settings.sources else set()
        self._built: dict[tuple[object, ...], TeacherPrompt] = {}
        self._siblings = Siblings()

    def forget_step(self) -> None:
        self._built.clear()
        self._siblings = Siblings()

    def require_fields(self, batch: TensorDict) -> None:
        """For data that the driver could not see. A collective call."""
        if not self.settings.depends_on_data:
            return
        rows, fields = rows_of(batch, self._columns), self.settings.data_fields.values()
        if not most_of_any_rank(int(any(has_field(row, field) for row in rows for field in fields))):
            columns = [name for name, value in batch.items() if not isinstance(value, torch.Tensor)]
            raise MissingFieldError(self.settings, rows_of(batch, columns)[0])

    def find_siblings(self, share_of_step: TensorDict, ranks: dist.ProcessGroup) -> None:
        """verl scatters a prompt's responses over `ranks`, so each tells all others of its correct ones."""
        if "sibling" not in self.settings.sources:
            return
        batch, decode = share_of_step, self.prompter.student.tokenizer.decode
        rewards = batch["rm_scores"].to_padded_tensor(0).sum(-1).tolist()
        rows = zip(
            rows_of(batch, {"uid", "session_id"}), batch["responses"].unbind(), rewards, real_rows(batch), strict=True
        )
        mine = [
            CorrectResponse(*_identity(row), without_thinking(decode(response, skip_special_tokens=True)))
            for row, response, reward, is_real in rows
            if is_real and reward >= self.settings.sibling_min_reward
        ]
        by_rank: list[list[CorrectResponse]] = [[] for _ in range(dist.get_world_size(ranks))]
        dist.all_gather_object(by_rank, mine, group=ranks)
        self._siblings = Siblings(response for responses in by_rank for response in responses)

    def __call__(self, batch: TensorDict, student: Sequences) -> tuple[TaughtRows, dict[str, int]]:
        """The student's own response ids after the teacher's prompts, and counts for the log."""
        rows = zip(rows_of(batch, self._columns), student.prompts, real_rows(batch), strict=True)
        prompts = [self._prompt(row, seen.tolist()) if is_real else None for row, seen, is_real in rows]
        ids = [
            None if prompt is None or prompt.ids is None else student.actions.new_tensor(prompt.ids)
            for prompt in prompts
        ]
        taught, built = TaughtRows.of(student, ids), [prompt for prompt in prompts if prompt is not None]
        return taught, {
            "teacher_tokens": sum(
                length for length, shown in zip(taught.teacher.lengths, taught.shown, strict=True) if shown
            ),
            "responses": len(built),
            "missing_solution": sum(prompt.missing for prompt in built),
            "nothing_to_show": sum(prompt.ids is None for prompt in built),
            "overlong_prompt": sum(prompt.overlong for prompt in built),
        }

    def _prompt(self, row: Row, student_ids: list[int]) -> TeacherPrompt:
        # A colocated reward model puts its results at the top of the row.
        feedback = field_at(row, "extra_fields.reward_extra_info.feedback") or row.get("feedback")
        sibling = self._siblings.of(*_identity(row)) if "sibling" in self.settings.sources else ""
        rollout = RolloutTexts(sibling, as_text(feedback))
        key = (row["uid"], rollout, *student_ids)
        if key not in self._built:
            self._built[key] = self.prompter(row, list(cast(Conversation, row["raw_prompt"])), student_ids, rollout)
        return self._built[key]


def _identity(row: Row) -> tuple[str, int]:
    return str(row["uid"]), cast(int, row["session_id"])
