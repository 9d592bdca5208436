import json

import pytest
from support.scores import scores_of

from gift_verl.report.comparison import compare, paired_differences


def written(file, scores, **sampling):
    file.write_text(json.dumps({"model": file.stem, "adapter": None, "sampling": {"n": 4, **sampling}, **scores}))
    return file


def test_problems_are_paired_whatever_order_they_came_in():
    first = scores_of(steady=[0, 1, 2, 3] * 5, mixed=[0] * 100)
    second = scores_of(steady=[1, 2, 3, 4] * 5, mixed=[0, 4] * 50, reverse=True)
    each, overall = paired_differences(first, second)
    assert each["steady"] == {"mean": 0.25, "interval_95": [0.25, 0.25]}
    assert each["mixed"]["interval_95"] == pytest.approx([0.4, 0.6], abs=0.011)
    assert overall["mean"] == 0.375
    assert overall["interval_95"] == pytest.approx([0.325, 0.425], abs=0.006)


def test_the_table_gives_the_gain_and_names_different_sampling(tmp_path, capsys):
    base = written(tmp_path / "base.json", scores_of(a=[0, 1]), temperature=0.6)
    compare(base, written(tmp_path / "gift.json", scores_of(a=[2, 3]), temperature=1.0))
    output = capsys.readouterr().out
    assert all(part in output for part in ("A: base", "B: gift", "12.50", "62.50", "+50.00", "+50.0 to +50.0"))
    assert "temperature is 0.6 in A and 1.0 in B" in output


def test_what_cannot_be_paired_is_refused(tmp_path):
    first, second = written(tmp_path / "first.json", scores_of(a=[0, 1])), tmp_path / "second.json"
    estimate = {"mean": 0.5, "interval_95": [0, 1]}
    released = {"benchmarks": {"a": {"problems": 2, "timeouts": 0, **estimate}}, "equal_weight": estimate}
    for scores, message in [
        (scores_of(b=[0, 1]), "benchmarks a, and the other b"),
        (scores_of(a=[0, 1, 1]), "different prompts or answers in a"),
        (released, "second.json was written before.*Run eval again"),
        ({}, "second.json is not a result of gift-verl eval"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare(first, written(second, scores))
