import json
import math
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scores import responses, scores_of

from gift_verl.report.benchmark_scores import benchmark_scores, pass_at, read_responses, scores_tables


def test_benchmarks_weigh_equally_and_intervals_resample_problems():
    scores = scores_of(large=[0, 4] * 50, small=[1] * 3)
    assert scores["benchmarks"]["large"]["interval_95"] == pytest.approx([0.4, 0.6], abs=0.011)
    assert scores["benchmarks"]["small"]["interval_95"] == [0.25, 0.25]
    assert scores["equal_weight"]["mean"] == 0.375
    assert scores["equal_weight"]["interval_95"] == pytest.approx([0.325, 0.425], abs=0.006)
    assert {k: score["mean"] for k, score in scores["equal_weight"]["pass_at"].items()} == {
        "1": 0.375,
        "2": 0.5,
        "4": 0.75,
    }


@given(st.integers(1, 9), st.integers(1, 9), st.floats(0, 1))
def test_pass_at_k_is_unbiased_and_counts_subsets(one, other, chance):
    k, n = sorted((one, other))
    odds = [math.comb(n, right) * chance**right * (1 - chance) ** (n - right) for right in range(n + 1)]
    assert sum(p * pass_at(k, right, n) for right, p in enumerate(odds)) == pytest.approx(1 - (1 - chance) ** k)
    subsets = list(combinations(range(n), k))
    assert pass_at(k, n // 2, n) == pytest.approx(sum(min(subset) < n // 2 for subset in subsets) / len(subsets))


@pytest.mark.parametrize(
    ("kept", "problems", "message"),
    [
        (slice(1, None), {"a": 2}, "a has a grade for 7 of its 8"),
        (slice(4), {"a": 2}, "a has a grade for 4 of its 8"),
        (slice(None), {"a": 2, "b": 1}, "b has a grade for 0 of its 4"),
    ],
)
def test_a_lost_response_problem_or_benchmark_leaves_no_score(kept, problems, message):
    with pytest.raises(ValueError, match=message):
        benchmark_scores(responses("a", [4, 4])[kept], problems, samples=4)


def dump(folder, *graded):
    lines = [{"uid": f"row_{n}_0", "benchmark": "a", "problem_digest": "p", **grade} for n, grade in enumerate(graded)]
    (folder / "0.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return read_responses(folder / "0.jsonl")


def test_the_grade_is_acc_or_else_the_score_and_only_a_number_is_one(tmp_path):
    graded = [{"score": 0.1, "acc": 0}, {"score": 1, "acc": None}, {"score": -1, "acc": True}]
    ungraded = [{"score": math.nan}, {"score": 1, "acc": math.inf}, {"score": 1, "acc": "yes"}]
    further_output = {"uid": "row_0_1", "score": 0.1, "acc": 0}
    assert [response.grade for response in dump(tmp_path, *graded, *ungraded, further_output)] == [0, 1, 1]


def test_partial_credit_has_a_mean_and_no_pass_at_k(tmp_path):
    scores = benchmark_scores(dump(tmp_path, {"score": 0.5}, {"score": 1}), {"a": 1}, samples=2)
    assert (scores["equal_weight"]["mean"], scores["equal_weight"]["pass_at"]) == (0.75, {})
    (table,) = scores_tables(scores, 2)
    assert "not all 0 or 1" in table.caption
