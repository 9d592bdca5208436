"""Stops a run whose training rows are not text, or hold nothing to show the teacher."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from transformers import PreTrainedTokenizerBase

from gift_verl.config.teacher import TeacherSettings
from gift_verl.plugin.data_files import DataSettings, Rows, class_rows, file_rows
from gift_verl.plugin.text_only import MEDIA_KEYS, require_text_rows
from gift_verl.rows import Row, as_text, field_names


class MissingFieldError(ValueError):
    def __init__(self, settings: TeacherSettings, sample: Row, setting: str | None = None) -> None:
        setting = setting or next(iter(settings.data_fields))
        key, names = getattr(settings, setting), field_names(sample)
        problem = "is empty in every training row" if key in names else "is not a field of the training rows"
        advice = (
            " Without solutions, set gift.teacher.show=sibling or gift.teacher.show=answer."
            if setting == "solution_key"
            else ""
        )
        super().__init__(f"gift.teacher.{setting}={key} {problem}. Their fields are: {', '.join(names)}.{advice}")


def count_sources(data: DataSettings, training: bool) -> Counter[str]:
    """How many rows of the training or validation files each data source has. Training rows must all be text."""
    files, source_key = data["train_files" if training else "val_files"], data["reward_fn_key"]
    media_columns = [data[setting] for setting in MEDIA_KEYS] if training else []
    sources: Counter[str] = Counter()
    for rows in file_rows(files, data, [source_key, *media_columns]):
        if training:
            require_text_rows(rows, data)
        sources.update(map(str, rows.values(source_key)))
    return sources


def check_training_data(settings: TeacherSettings, data: DataSettings, tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """Returns warnings. It reads only as far as the first row that has each field."""
    try:
        return _check_rows(settings, data, file_rows(data["train_files"], data))
    except (ValueError, FileNotFoundError) as error:
        if data["custom_cls"]["path"]:  # the class may read other formats, or add the field
            return _check_rows(settings, data, class_rows(data, tokenizer))
        if isinstance(error, FileNotFoundError):  # the cluster may see files that the driver does not
            return [f"The training data will be checked at the first update, not now: {error}"]
        raise


def _check_rows(settings: TeacherSettings, data: DataSettings, batches: Iterator[Rows]) -> list[str]:
    first_batch = next(batches, None)
    if not first_batch:
        raise ValueError("data.train_files holds no rows.")
    first = first_batch[0]
    require_text_rows(first_batch, data)
    empty = dict(settings.data_fields)
    for rows in chain([first_batch], batches):
        empty = {setting: field for setting, field in empty.items() if not any(map(as_text, rows.values(field)))}
        if not empty:
            break
    if settings.depends_on_data and empty == settings.data_fields:
        raise MissingFieldError(settings, first)
    shows_answer = "solution_key" in settings.data_fields and "answer" in settings.template_variables
    if shows_answer and "solution_key" not in empty and not has_field(first, settings.answer_key):
        raise MissingFieldError(settings, first, "answer_key")
    return [
        f"gift.teacher.{setting}={field} is empty in every training row, so it is never shown."
        for setting, field in empty.items()
    ]


def has_field(row: Row, key: str) -> bool:
    return any(f"{name}.".startswith(f"{key}.") for name in field_names(row))
