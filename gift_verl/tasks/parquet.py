"""Parquet rows in constant memory. `datasets` holds a whole row group, which pandas makes as large as the file."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow.parquet as pq


def parquet_rows(file: str | Path | BinaryIO) -> Iterator[dict[str, object]]:
    """`file` is a path or an open file."""
    for batch in pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(256, use_threads=False):
        yield from batch.to_pylist()
