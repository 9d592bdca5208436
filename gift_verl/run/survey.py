"""One read through the training rows: counts over all of them, and an even sample."""

import random
from dataclasses import dataclass, field
from typing import Any

from gift_verl.model.teacher_prompt import Conversation, as_text, field_at

SAMPLE_SIZE = 300


@dataclass
class Survey:
    rows: int = 0
    missing: int = 0
    example: Any = None
    sample: list[Any] = field(default_factory=list)


def survey_rows(actor_config: Any, tokenizer: Any) -> Survey:
    from gift_verl.plugin.data_check import class_rows, file_rows

    data, key = actor_config.run.data, actor_config.gift.teacher.privileged_field[1]
    survey, rng = Survey(), random.Random(0)
    for row in class_rows(data, tokenizer) if data["custom_cls"]["path"] else file_rows(data["train_files"], data):
        survey.rows += 1
        if not as_text(field_at(row, key)):
            survey.missing += 1
        elif survey.example is None:
            survey.example = row
        if len(survey.sample) < SAMPLE_SIZE:
            survey.sample.append(row)
        elif (slot := rng.randrange(survey.rows)) < SAMPLE_SIZE:
            survey.sample[slot] = row
    return survey


def conversation_of(row: Any, data: dict[str, Any]) -> Conversation:
    key = "raw_prompt" if data["custom_cls"]["path"] else data["prompt_key"]
    if not isinstance(row.get(key), list):
        raise ValueError(f"data.prompt_key={key} must name a list of messages. The columns are: {', '.join(row)}.")
    return row[key]
