"""Reads the rows of a run as verl will, in constant memory."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from os.path import expanduser
from typing import TYPE_CHECKING, Any

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
from omegaconf import OmegaConf
from transformers import PreTrainedTokenizerBase
from verl.trainer.ppo.utils import create_rl_dataset
from verl.utils.fs import copy_to_local

from gift_verl.rows import Row, field_at
from gift_verl.tasks.parquet import parquet_batches

if TYPE_CHECKING:
    from datasets import IterableDataset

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
    downloads = expanduser(data.get("cache_dir", "~/.cache/verl/rlhf"))
    for file in [files] if isinstance(files, str) else files:
        local = expanduser(copy_to_local(file, cache_dir=downloads))
        if not local.endswith((".parquet", ".json", ".jsonl")):
            raise ValueError(f"verl reads .parquet, .json and .jsonl files, not {file}. Run gift-verl prepare on it.")
        try:
            yield from _parquet_rows(local, columns) if local.endswith(".parquet") else _json_rows(local, columns)
        except (ValueError, TypeError) as error:  # the second is how `datasets` refuses a row of another shape
            raise ValueError(
                f"verl cannot read {file}: {textwrap.shorten(str(error), 300)}\nIt must be whole, with the same fields "
                "in every row. Mend it, or write it with gift-verl prepare."
            ) from None


def _parquet_rows(file: str, columns: list[str] | None) -> Iterator[Rows]:
    for match in fsspec.open_files(file):  # verl takes patterns and URLs too
        with match as opened:
            yield from map(Rows, parquet_batches(opened, columns))


def _json_rows(file: str, columns: list[str] | None) -> Iterator[Rows]:
    stream = _json_stream(file)
    if present := [name for name in columns or () if name in (stream.column_names or ())]:
        stream = stream.select_columns(present)
    for batch in stream.iter(batch_size=1024):
        yield Rows([dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)])


@cache  # finding the columns' types takes more memory than reading all the rows
def _json_stream(file: str) -> "IterableDataset":
    import datasets  # only now, since it is large and most runs have parquet

    load = partial(datasets.load_dataset, "json", data_files=file, split="train", streaming=True)
    try:
        stream = load()
    except StopIteration:
        raise ValueError("The file is empty.") from None
    # As in verl, the first 10 MB decide the types. Reading can then go in smaller pieces.
    return stream if stream.features is None else load(features=stream.features, chunksize=2**20)


def class_rows(data: DataSettings, tokenizer: PreTrainedTokenizerBase) -> Iterator[Rows]:
    """The training rows as the user's own dataset class gives them."""
    config = OmegaConf.create({**data, "filter_overlong_prompts": False})
    dataset = create_rl_dataset(config.train_files, config, tokenizer, processor=None)
    return (Rows([dataset[index]]) for index in range(len(dataset)))
