"""Reads the training rows as verl will, and stops a run whose rows hold nothing to show the teacher."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from os.path import expanduser
from typing import Any

import datasets
import fsspec
import pyarrow.parquet as pq
from omegaconf import OmegaConf
from transformers import PreTrainedTokenizerBase
from verl.trainer.ppo.utils import create_rl_dataset
from verl.utils.fs import copy_to_local

from gift_verl.config.teacher import TeacherSettings
from gift_verl.rows import Row, as_text, field_at, field_names
from gift_verl.tasks.parquet import parquet_rows

DataSettings = Mapping[str, Any]  # verl's `data` node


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


def local_files(files: str | Iterable[str], data: DataSettings) -> list[str]:
    cache = expanduser(data.get("cache_dir", "~/.cache/verl/rlhf"))
    return [expanduser(copy_to_local(file, cache_dir=cache)) for file in ([files] if isinstance(files, str) else files)]


def file_rows(files: str | Iterable[str], data: DataSettings) -> Iterator[Row]:
    for local in local_files(files, data):
        if local.endswith(".parquet"):
            for match in fsspec.open_files(local):  # verl takes patterns and URLs too
                with match as opened:
                    yield from parquet_rows(opened)
        elif local.endswith((".json", ".jsonl")):
            yield from datasets.load_dataset("json", data_files=local, split="train", streaming=True)
        else:
            raise ValueError(f"verl reads .parquet, .json and .jsonl files, not {local}. Run gift-verl prepare on it.")


def class_rows(data: DataSettings, tokenizer: PreTrainedTokenizerBase) -> Iterator[Row]:
    config = OmegaConf.create({**data, "filter_overlong_prompts": False})
    dataset = create_rl_dataset(config.train_files, config, tokenizer, processor=None)
    return (dataset[index] for index in range(len(dataset)))


def _check_rows(settings: TeacherSettings, data: DataSettings, rows: Iterable[Row]) -> list[str]:
    rows = iter(rows)
    first = next(rows, None)
    if first is None:
        raise ValueError("data.train_files holds no rows.")
    for kind in ("image", "video", "audio"):
        if first.get(data[f"{kind}_key"]):
            raise ValueError(
                f"The training rows hold {kind} inputs (data.{kind}_key={data[f'{kind}_key']}), and GIFT's teacher "
                "takes text only. Point data.train_files at text prompts."
            )
    empty = dict(settings.data_fields)
    for row in chain([first], rows):
        empty = {setting: field for setting, field in empty.items() if not as_text(field_at(row, field))}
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


def count_values(files: str | Iterable[str], data: DataSettings, column: str) -> Counter[object]:
    """How many rows have each value of `column`. Of a parquet file it reads that column alone."""
    counts: Counter[object] = Counter()
    for local in local_files(files, data):
        if not local.endswith(".parquet"):
            counts.update(row.get(column) for row in file_rows(local, data))
            continue
        for match in fsspec.open_files(local):
            with match as opened, pq.ParquetFile(opened) as file:
                if column not in file.schema_arrow.names:
                    counts[None] += file.metadata.num_rows
                    continue
                counts.update(
                    {one["values"]: one["counts"] for one in file.read([column])[column].value_counts().to_pylist()}
                )
    return counts


def has_field(row: Row, key: str) -> bool:
    return any(f"{name}.".startswith(f"{key}.") for name in field_names(row))
