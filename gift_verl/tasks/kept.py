"""The columns that --keep copies into `extra_info`."""

import json
from collections.abc import Iterable, Sequence
from itertools import islice

import pyarrow as pa

from gift_verl.rows import Row
from gift_verl.tasks.names import normal_name


class KeptColumns:
    """Each column in `names` keeps its type. If its values in `rows` share none, they become JSON text."""

    def __init__(self, names: Sequence[str], rows: Iterable[Row]) -> None:
        self._columns = {name.removeprefix("extra_info."): normal_name(name) for name in names}
        self.types = dict.fromkeys(self._columns, pa.null())
        self._as_json: set[str] = set()
        rows = iter(rows)
        while names and (batch := list(islice(rows, 500))):
            for field, column in self._columns.items():
                if field not in self._as_json:
                    self._widen(field, [row.get(column) for row in batch])

    def _widen(self, field: str, values: list[object]) -> None:
        try:
            schemas = [pa.schema({field: kind}) for kind in (self.types[field], pa.array(values).type)]
            self.types[field] = pa.unify_schemas(schemas, promote_options="permissive").field(field).type
            fits = "struct<>" not in str(self.types[field])  # parquet cannot hold an object without fields
        except (pa.ArrowException, OverflowError):
            fits = False
        if not fits:
            print(f"extra_info.{field} is kept as JSON text, since its values have no one type.")
            self.types[field] = pa.string()
            self._as_json.add(field)

    def of(self, row: Row) -> dict[str, object]:
        """Return the kept fields of `row`."""
        if not self._columns:
            return {}
        kept = {field: row.get(column) for field, column in self._columns.items()}
        return kept | {field: json.dumps(kept[field], ensure_ascii=False, default=str) for field in self._as_json}
