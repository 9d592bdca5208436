"""Stops a run whose training rows hold nothing to show the teacher."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from os.path import expanduser
from typing import Any

import datasets
import fsspec
from omegaconf import OmegaConf
from verl.trainer.ppo.utils import create_rl_dataset
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.fs import copy_to_local

from gift_verl.model.teacher_prompt import PromptSettings, as_text, field_at, field_names
from gift_verl.tasks.parquet import parquet_rows

logger = logging.getLogger(__name__)
Row = Mapping[str, Any]


class MissingFieldError(ValueError):
    def __init__(self, settings: PromptSettings, sample: Row, setting: str | None = None) -> None:
        setting = setting or settings.privileged_field[0]
        key, names = getattr(settings, setting), field_names(sample)
        problem = "is empty in every training row" if key in names else "is not a field of the training rows"
        advice = " To show the teacher the answer alone, set gift.teacher.show=answer." * (setting == "solution_key")
        super().__init__(f"gift.teacher.{setting}={key} {problem}. Their fields are: {', '.join(names)}.{advice}")


def check_training_data(settings: PromptSettings, data: dict[str, Any], model: Any) -> None:
    """Reads only as far as the first row that has the field."""
    try:
        _check_rows(settings, data, file_rows(data["train_files"], data))
    except (ValueError, FileNotFoundError) as error:
        if data["custom_cls"]["path"]:  # the class may read other formats, or add the field
            loaded = omega_conf_to_dataclass(model)
            _check_rows(settings, data, class_rows(data, loaded.tokenizer))
        elif isinstance(error, FileNotFoundError):  # the cluster may see files that the driver does not
            logger.warning("The training data will be checked at the first update, not now: %s", error)
        else:
            raise


def file_rows(files: str | list[str], data: dict[str, Any]) -> Iterator[Row]:
    for file in [files] if isinstance(files, str) else files:
        local = expanduser(copy_to_local(file, cache_dir=expanduser(data.get("cache_dir", "~/.cache/verl/rlhf"))))
        if local.endswith(".parquet"):
            for match in fsspec.open_files(local):  # verl takes patterns and URLs too
                with match as opened:
                    yield from parquet_rows(opened)
        elif local.endswith((".json", ".jsonl")):
            yield from datasets.load_dataset("json", data_files=local, split="train", streaming=True)
        else:
            raise ValueError(f"verl reads .parquet, .json and .jsonl files, not {file}. Run gift-verl prepare on it.")


def class_rows(data: dict[str, Any], tokenizer: Any) -> Iterator[Row]:
    config = OmegaConf.create({**data, "filter_overlong_prompts": False})
    dataset = create_rl_dataset(config.train_files, config, tokenizer, processor=None)
    return (dataset[index] for index in range(len(dataset)))


def _check_rows(settings: PromptSettings, data: dict[str, Any], rows: Iterable[Row]) -> None:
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
    if not any(as_text(field_at(row, settings.privileged_field[1])) for row in chain([first], rows)):
        raise MissingFieldError(settings, first)
    shows_answer = settings.prompt_key is None and "answer" in settings.template_variables
    if shows_answer and not has_field(first, settings.answer_key):
        raise MissingFieldError(settings, first, "answer_key")


def has_field(row: Row, key: str) -> bool:
    return any(f"{name}.".startswith(f"{key}.") for name in field_names(row))
