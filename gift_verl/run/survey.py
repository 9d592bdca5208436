"""One read through the training rows: counts over all of them, and an even sample."""

import random
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from gift_verl.config.run_facts import RunFacts
from gift_verl.config.teacher import TeacherSettings
from gift_verl.rows import Row, as_text

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from gift_verl.teacher.prompt import Conversation

SAMPLE_SIZE = 300


@dataclass
class Survey:
    rows: int = 0
    empty: Counter[str] = field(default_factory=Counter)  # for each field that the teacher is shown, the rows without
    example: Row | None = None  # the first row that has them all
    sample: list[Row] = field(default_factory=list)


def survey_rows(teacher: TeacherSettings, run: RunFacts, tokenizer: "PreTrainedTokenizerBase") -> Survey:
    from gift_verl.plugin.data_files import class_rows, file_rows

    data, fields, survey, rng = run.data, list(teacher.data_fields.values()), Survey(), random.Random(0)
    for rows in class_rows(data, tokenizer) if data["custom_cls"]["path"] else file_rows(data["train_files"], data):
        gaps = {name: [not as_text(value) for value in rows.values(name)] for name in fields}
        survey.empty.update({name: sum(is_empty) for name, is_empty in gaps.items()})
        for index in range(len(rows)):
            survey.rows += 1
            if survey.example is None and not any(is_empty[index] for is_empty in gaps.values()):
                survey.example = rows[index]
            if len(survey.sample) < SAMPLE_SIZE:
                survey.sample.append(rows[index])
            elif (slot := int(rng.random() * survey.rows)) < SAMPLE_SIZE:
                survey.sample[slot] = rows[index]
    return survey


def conversation_of(row: Row, run: RunFacts) -> "Conversation":
    key = "raw_prompt" if run.data["custom_cls"]["path"] else run.data["prompt_key"]
    if not isinstance(row.get(key), list):
        raise ValueError(f"data.prompt_key={key} must name a list of messages. The columns are: {', '.join(row)}.")
    return cast("Conversation", row[key])
