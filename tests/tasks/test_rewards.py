from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import run, stock_environment

from gift_verl.tasks import counting
from gift_verl.tasks.answers import last_boxed
from gift_verl.tasks.equivalence import MAX_CHECKERS
from gift_verl.tasks.rewards import compute_score

ROLES = "Ann is a knight, Bo is a knave, and Cy is a knave."


def score(answer, truth, **kwargs):
    return compute_score("any", f"So \\boxed{{{answer}}}.", truth, **kwargs)["score"]


@pytest.mark.parametrize(
    ("answer", "truth"),
    [
        *[("27", "27.0"), ("27", 27.0), ("25", "025"), ("025", "25"), ("1,000", "1000"), ("1000", "1,000"), ("0", 0)],
        *[
            ("1{,}000", "1000"),
            ("1,\\!000", "1000"),
            ("\\$18", "18"),
            ("\\text{27}", "27"),
            ("\\textbf{(113) }", "113"),
        ],
        *[
            ("\\text{yes}", "Yes"),
            ("5 \\text{ cm}", "5"),
            ("\\frac12", "0.5"),
            ("\\dfrac{50}{2}", "025"),
            ("-3", "-3.0"),
        ],
        *[("2\\sqrt{2}", "\\sqrt{8}"), ("\\{2, 1\\}", "\\{1,2\\}"), ("x = 4", "4"), ("\\frac{1}{2}", "$0.5$")],
        ("cy is a KNAVE; \\text{Ann}: knight \\\\ (3) Bo is a knave", ROLES),
        ("Ann is a knight, Bo and Cy are knaves", ROLES),
        ("Bo is a knave, Ann is a knight", {"Ann": "knight", "Bo": "knave"}),
    ],
)
def test_right_answers(answer, truth):
    assert score(answer, truth) == 1


@pytest.mark.parametrize(
    ("answer", "truth"),
    [
        *[("28", "27.0"), ("27.5", "27"), ("-3", "3"), ("1,000", "1"), ("", "0"), ("1, 2", "12"), ("no", "yes")],
        *[("\\frac13", "0.5"), ("(2, 1)", "(1, 2)"), ("3 \\text{ or } 4", "4"), ("9" * 5000, "9"), ("1\\quad 2", "12")],
        ("Ann is a knight, Bo is a knave", ROLES),
        ("Ann is a knight, Bo is a knight, Cy is a knave", ROLES),
        ("Ann is a knight, Ann is a knave, Bo is a knave, Cy is a knave", ROLES),
        ("Ann is not a knight, Bo is a knave, Cy is a knave", ROLES),
        ("Ann is a knight, Bo is a knave, Cy is a knave, Di is a knave", ROLES),
    ],
    ids=lambda value: value[:30],
)
def test_wrong_answers(answer, truth):
    assert score(answer, truth) == 0


@pytest.mark.parametrize(
    ("response", "expected"),
    [("It is 4", 0), ("\\boxed{3}, no, \\boxed{4}", 1), ("\\boxed{4}, no, \\boxed{3}", 0), ("\\boxed{4} \\boxed{4", 0)],
)
def test_only_the_last_box_counts(response, expected):
    assert compute_score("any", response, "4") == {"score": expected, "acc": expected, "timeout": 0}


@given(
    st.recursive(
        st.sampled_from(["x", "\\{", "\\}", "1+"]),
        lambda inner: st.tuples(inner, inner).map(lambda p: f"{p[0]}{{{p[1]}}}"),
    )
)
def test_a_box_is_read_to_its_own_closing_brace(content):
    assert last_boxed(f"\\boxed{{0}} then \\boxed{{{content}}} and }}") == content


def test_stuck_checks_are_stopped_and_counted_and_do_not_block_a_right_answer():
    stuck = "\\boxed{9^{9^{9^{9^{9}}}} + 1}"
    with ThreadPoolExecutor(2 * MAX_CHECKERS) as threads:
        hanging = [threads.submit(compute_score, "any", stuck, "2", time_limit=0.5) for _ in range(MAX_CHECKERS + 1)]
        right = threads.submit(score, "\\frac12", "0.5")
        assert [future.result(60) for future in hanging] == [{"score": 0, "acc": 0, "timeout": 1}] * len(hanging)
        assert right.result(60) == score("\\frac12", "0.5") == 1


@pytest.mark.ray
def test_in_a_ray_actor(tmp_path):
    import sys

    code = r"""
import ray
from gift_verl.tasks.rewards import compute_score
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8)

@ray.remote
class Grader:
    async def grade(self):
        return compute_score("any", "\\boxed{\\frac12}", "0.5")["score"]

print("score", ray.get(Grader.remote().grade.remote()))
"""
    assert "score 1.0" in run([sys.executable, "-c", code], tmp_path, **stock_environment(tmp_path))


def test_the_demos_held_out_lists_are_not_trained_on(tmp_path):
    import pyarrow.parquet as pq

    files = tmp_path / "train.parquet", tmp_path / "held_out.parquet"
    counting.write_problems(*files)
    train, held_out = ({row["prompt"][-1]["content"]: row for row in pq.read_table(file).to_pylist()} for file in files)
    assert not train.keys() & held_out.keys()
    for question, row in held_out.items():
        assert "Solution" not in str(row["prompt"])
        assert counting.compute_score(f"1, 2: {question.count(',') + 1}.", row["reward_model"]["ground_truth"]) == 1
