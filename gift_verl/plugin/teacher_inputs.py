"""verl's rows -> the sequences that the teacher scores."""

import torch
from tensordict import TensorDict

from gift_verl.model.sequences import Sequences
from gift_verl.model.teacher_prompt import TeacherPrompt, TeacherPrompter
from gift_verl.plugin.data_check import MissingFieldError, Row, has_field


class TeacherInputs:
    def __init__(self, prompter: TeacherPrompter) -> None:
        self.prompter = prompter
        self._built: dict[tuple, TeacherPrompt] = {}

    def forget(self) -> None:
        self._built.clear()

    def lacks_field(self, batch: TensorDict) -> bool:
        key = self.prompter.settings.privileged_field[1]
        return not any(has_field(row, key) for row in _rows(batch, self.prompter.settings.columns))

    def missing_field_error(self, batch: TensorDict) -> ValueError:
        columns = {key for key, value in batch.items() if not isinstance(value, torch.Tensor)}
        return MissingFieldError(self.prompter.settings, _rows(batch, columns)[0])

    def __call__(self, batch: TensorDict, student: Sequences) -> tuple[Sequences, dict[str, int]]:
        """The student's own response ids after the teacher's prompts, and counts for the log."""
        rows = _rows(batch, {"uid", "raw_prompt", *self.prompter.settings.columns})
        real = batch["response_mask"].to_padded_tensor(0).any(-1).tolist()
        prompts, built = [], []
        for row, student_prompt, is_real in zip(rows, student.prompts, real, strict=True):
            if is_real:
                built.append(self._prompt(row, student_prompt.tolist()))
                prompts.append(student_prompt.new_tensor(built[-1].ids))
            else:  # such as verl's filler rows, whose prompts are not their rows'
                prompts.append(student_prompt[:1])
        sequences = Sequences(prompts, student.responses)
        return sequences, {
            "teacher_tokens": sum(length for length, is_real in zip(sequences.lengths, real, strict=True) if is_real),
            "responses": len(built),
            "missing_solution": sum(prompt.missing for prompt in built),
            "overlong_prompt": sum(prompt.overlong for prompt in built),
        }

    def _prompt(self, row: Row, student_ids: list[int]) -> TeacherPrompt:
        key = (row["uid"], *student_ids)
        if key not in self._built:
            self._built[key] = self.prompter(row, list(row["raw_prompt"]), student_ids)
        return self._built[key]


def _rows(batch: TensorDict, columns: set[str]) -> list[Row]:
    values = {column: batch.get(column).tolist() for column in sorted(columns) if column in batch}
    return [{column: cells[index] for column, cells in values.items()} for index in range(len(batch))]
