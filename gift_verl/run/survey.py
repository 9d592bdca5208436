"""One read through the training rows: counts over all of them, and an even sample."""

import random
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from gift_verl.config.run_facts import RunFacts
from gift_verl.config.teacher import TeacherSettings
from gift_verl.rows import Row, as_text, field_at

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from gift_verl.teacher.prompt import Conversation

SAMPLE_SIZE = 300


@dataclass
class Survey:
    rows: int = 0
    empty: Counter[str] = field(
        default_factory=Counter
    )  # for each field that the teacher is shown, the rows without it
    example: Row | None = None  # the first row that has them all
    sample: list[Row] = field(default_factory=list)


def survey_rows(teacher: TeacherSettings, run: RunFacts, tokenizer: "PreTrainedTokenizerBase") -> Survey:
    from gift_verl.plugin.data_check import class_rows, file_rows

    data, fields, survey, rng = run.data, list(teacher.data_fields.values()), Survey(), random.Random(0)
    for row in class_rows(data, tokenizer) if data["custom_cls"]["path"] else file_rows(data["train_files"], data):
        survey.rows += 1
        if empty := [name for name in fields if not as_text(field_at(row, name))]:
            survey.empty.update(empty)
        elif survey.example is None:
            survey.example = row
        if len(survey.sample) < SAMPLE_SIZE:
            survey.sample.append(row)
        elif (slot := rng.randrange(survey.rows)) < SAMPLE_SIZE:
            survey.sample[slot] = row
    return survey


def conversation_of(row: Row, run: RunFacts) -> "Conversation":
    key = "raw_prompt" if run.data["custom_cls"]["path"] else run.data["prompt_key"]
    if not isinstance(row.get(key), list):
        raise ValueError(f"data.prompt_key={key} must name a list of messages. The columns are: {', '.join(row)}.")
    return cast("Conversation", row[key])
