"""Reads the rows of a run as verl will, in constant memory."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from os.path import expanduser
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
from omegaconf import OmegaConf
from transformers import PreTrainedTokenizerBase
from verl.trainer.ppo.utils import create_rl_dataset
from verl.utils.fs import copy_to_local

from gift_verl.rows import Row, field_at
from gift_verl.tasks.parquet import parquet_batches

DataSettings = Mapping[str, Any]  # verl's `data` node


@dataclass(frozen=True)
class Rows:
    """Consecutive rows. Those of a parquet file become Python values only when asked for, which is the slow part."""

    rows: pa.RecordBatch | list[Row]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index] if isinstance(self.rows, list) else self.rows.slice(index, 1).to_pylist()[0]

    def values(self, field: str) -> list[object]:
        """Each row's value at the dotted key `field`, or None."""
        if isinstance(self.rows, list):
            return [field_at(row, field) for row in self.rows]
        try:
            return pc.struct_field(self.rows.to_struct_array(), field.split(".")).to_pylist()
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # there is no such field
            return [None] * len(self)


def file_rows(files: str | Iterable[str], data: DataSettings, columns: list[str] | None = None) -> Iterator[Rows]:
    """With `columns`, the rows may lack all others."""
    cache = expanduser(data.get("cache_dir", "~/.cache/verl/rlhf"))
    for file in [files] if isinstance(files, str) else files:
        local = expanduser(copy_to_local(file, cache_dir=cache))
        if local.endswith(".parquet"):
            for match in fsspec.open_files(local):  # verl takes patterns and URLs too
                with match as opened:
                    yield from map(Rows, parquet_batches(opened, columns))
        elif local.endswith((".json", ".jsonl")):
            yield from _json_rows(local)
        else:
            raise ValueError(f"verl reads .parquet, .json and .jsonl files, not {file}. Run gift-verl prepare on it.")


def _json_rows(file: str) -> Iterator[Rows]:
    import datasets  # only now, since it is large and most runs have parquet

    for batch in datasets.load_dataset("json", data_files=file, split="train", streaming=True).iter(batch_size=1024):
        yield Rows([dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)])


def class_rows(data: DataSettings, tokenizer: PreTrainedTokenizerBase) -> Iterator[Rows]:
    """The training rows as the user's own dataset class gives them."""
    config = OmegaConf.create({**data, "filter_overlong_prompts": False})
    dataset = create_rl_dataset(config.train_files, config, tokenizer, processor=None)
    return (Rows([dataset[index]]) for index in range(len(dataset)))


def count_values(files: str | Iterable[str], data: DataSettings, column: str) -> Counter[object]:
    """How many rows have each value of `column`."""
    return Counter(value for rows in file_rows(files, data, [column]) for value in rows.values(column))
