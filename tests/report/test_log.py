import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import released_run

from gift_verl.report.log import RunLog
from gift_verl.report.run_report import write_report
from gift_verl.report.token_records import read_record


def lines(*values):
    return "".join(json.dumps({"step": 1, "data": {"a": value}}) + "\n" for value in values)


def test_lines_are_appended_to_the_same_file(tmp_path):
    log = RunLog(tmp_path)
    log.live_file.write_text(lines(1))
    log.collect()
    with log.file.open() as reader:  # as tail -f holds it
        log.live_file.write_text(lines(1, 2))
        assert [line["data"]["a"] for line in log.collect()] == [2]
        assert reader.read() == lines(1, 2)


@given(st.integers(0, len(lines(2, 3, 1))))
def test_a_kill_at_any_byte_of_a_move_loses_and_repeats_nothing(moved):
    with tempfile.TemporaryDirectory() as folder:
        log = RunLog(Path(folder))
        log.file.write_text(lines(1) + lines(2, 3, 1)[:moved])
        log.live_file.write_text(lines(2, 3, 1) + '{"st')
        RunLog(Path(folder)).close_attempt()
        assert log.file.read_text() == lines(1, 2, 3, 1) and not log.live_file.exists()


@pytest.mark.parametrize("damage", ["<!doctype html>", "[]", '{"step": 2}', "\0\0\0"])
def test_a_damaged_line_is_named(tmp_path, damage):
    (tmp_path / "metrics.jsonl").write_text(f"{lines(1)}{damage}\n")
    with pytest.raises(ValueError, match=r"Line 2 of .*metrics\.jsonl is damaged"):
        RunLog(tmp_path).steps()


def test_a_released_folder_opens_and_its_report_shows_no_secret(tmp_path):
    first, second = (released_run.copy_into(tmp_path / name) for name in "ab")
    config = second / "config.yaml"
    config.write_text(config.read_text().replace(released_run.KEY, "k2").replace("coef: 1.0", "coef: 0.5"))
    assert [step["actor/gift/coverage"] for step in RunLog(first).steps().values()] == [1, 0.75]
    assert read_record(first)["coverage"] == [3, 4]
    write_report([tmp_path], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert ">0.5</td>" in page and ">1.0</td>" in page and released_run.KEY not in page

    with pytest.raises(ValueError, match="is not an HTML page"):
        write_report([first], first / "metrics.jsonl")
    assert (first / "metrics.jsonl").read_bytes() == (released_run.FIXTURE / "metrics.jsonl").read_bytes()
