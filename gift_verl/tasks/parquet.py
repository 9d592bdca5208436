"""Parquet rows in constant memory. `datasets` holds a whole row group, which pandas makes as large as the file."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq


def parquet_batches(file: str | Path | BinaryIO, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """`file` is a path or an open file. With `columns`, only those of them that it has are read."""
    reader = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    return reader.iter_batches(256, columns=columns, use_threads=False)


def parquet_rows(file: str | Path | BinaryIO) -> Iterator[dict[str, object]]:
    for batch in parquet_batches(file):
        yield from batch.to_pylist()
