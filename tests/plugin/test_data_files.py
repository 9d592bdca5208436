import json

import pytest
from support import tiny

from gift_verl.plugin.data_files import count_values, file_rows
from gift_verl.rows import field_at

ROWS = [tiny.data_row(n, solution=None if n % 3 else f"s{n}", data_source=f"source {n % 2}") for n in range(300)]
ROWS[7]["extra_info"] = None


@pytest.fixture(params=["parquet", "jsonl"])
def file(request, tmp_path):
    if request.param == "parquet":
        return tiny.write_rows(tmp_path / "rows.parquet", ROWS)
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    return str(tmp_path / "rows.jsonl")


def test_a_fields_values_are_those_of_the_rows(file):
    batches = list(file_rows(file, {}))
    for field in ("extra_info.solution", "prompt", "extra_info.absent", "absent", "data_source.inside", "prompt.role"):
        assert [value for rows in batches for value in rows.values(field)] == [field_at(row, field) for row in ROWS]
    assert batches[-1][len(batches[-1]) - 1] == ROWS[-1]


def test_counting_a_column_that_exists_and_one_that_does_not(file):
    assert count_values([file, file], {}, "data_source") == {"source 0": 300, "source 1": 300}
    assert count_values(file, {}, "absent") == {None: 300}
