"""Parquet rows in constant memory. `datasets` holds a whole row group, which pandas makes as large as the file."""

from collections.abc import Iterator
from typing import Any

import pyarrow.parquet as pq


def parquet_rows(file: Any) -> Iterator[dict[str, Any]]:
    """`file` is a path or an open file."""
    for batch in pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(256):
        yield from batch.to_pylist()
