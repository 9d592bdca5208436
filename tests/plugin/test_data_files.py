import json
import re

import pytest
from support import tiny

from gift_verl.plugin.data_check import count_sources
from gift_verl.plugin.data_files import file_rows
from gift_verl.rows import field_at

ROWS = [tiny.data_row(n, solution=None if n % 3 else f"s{n}", data_source=f"source {n % 2}") for n in range(300)]
ROWS[7]["extra_info"] = None


@pytest.fixture(params=["parquet", "jsonl", "json"])
def file(request, tmp_path):
    if request.param == "parquet":
        return tiny.write_rows(tmp_path / "rows.parquet", ROWS)
    file = tmp_path / f"rows.{request.param}"
    file.write_text("\n".join(map(json.dumps, ROWS)) if request.param == "jsonl" else json.dumps(ROWS, indent=1))
    return str(file)


def counted(files, column="data_source"):
    media = {"image_key": "images", "video_key": "videos", "audio_key": "audios"}
    return count_sources({"train_files": files, "reward_fn_key": column, **media}, training=True)


def test_a_fields_values_are_those_of_the_rows(file):
    batches = list(file_rows(file, {}))
    for field in ("extra_info.solution", "prompt", "extra_info.absent", "absent", "data_source.inside", "prompt.role"):
        assert [value for rows in batches for value in rows.values(field)] == [field_at(row, field) for row in ROWS]
    assert batches[-1][len(batches[-1]) - 1] == ROWS[-1]


def test_counting_a_column_that_exists_and_one_that_does_not(file):
    assert counted([file, file]) == {"source 0": 300, "source 1": 300}
    assert counted(file, "absent") == {"None": 300}


LINE = json.dumps({"data_source": "sums", "extra_info": {"note": "x" * 2**10}}).encode() + b"\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.jsonl", LINE + LINE[:50], "JSON"),
        ("empty.jsonl", b"", "empty"),
        ("latin1.jsonl", b'{"data_source": "caf\xe9"}', "UTF-8|utf-8"),
        # verl takes the fields from the first 10 MB.
        ("late_column.jsonl", LINE * 11_000 + b'{"data_source": "sums", "hint": "x"}', "hint"),
        ("late_field.jsonl", LINE * 11_000 + b'{"data_source": "sums", "extra_info": {"solution": "x"}}', "solution"),
        ("cut.parquet", b"PAR1 and no more", "corrupted"),
        ("empty.parquet", b"", "0 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_verl_could_not_read_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"verl cannot read {re.escape(str(tmp_path / name))}: .*({cause})"):
        counted(str(tmp_path / name))


def test_a_field_that_the_first_rows_lack_is_read_as_verl_reads_it(tmp_path):
    late = b'{"data_source": "sums", "extra_info": {"note": "y", "solution": "add"}}\n'
    (tmp_path / "rows.jsonl").write_bytes(LINE * 3000 + late + LINE * 3000)
    solutions = [
        value for rows in file_rows(str(tmp_path / "rows.jsonl"), {}) for value in rows.values("extra_info.solution")
    ]
    assert solutions == [None] * 3000 + ["add"] + [None] * 3000
