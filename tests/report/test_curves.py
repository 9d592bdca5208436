from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gift_verl.report.curves import PHASES, best_and_last, curve, timing
from gift_verl.report.run_groups import Run


def run_of(steps):
    return Run(Path("run"), steps, {}, {})


def test_a_missing_value_is_a_gap():
    steps = {0: {}, 1: {"x": 1}, 2: {"x": None}, 3: {"x": 3}, 4: {"x": float("nan")}, 5: {"x": 5}, 8: {"x": 8}, 9: {}}
    points = {point.step: point.values for point in curve([run_of(steps)], "x")}
    assert points == {1: [1], 2: [], 3: [3], 4: [], 5: [5], 6: [], 8: [8]}


def test_validation_has_a_gap_only_where_it_failed():
    key = "val-core/sums/acc/mean@1"
    steps = {0: {key: 0.1}, 1: {}, 2: {key: None}, 3: {}, 4: {key: 0.3}}
    assert [(point.step, point.values) for point in curve([run_of(steps)], "validation")] == [
        (0, [0.1]),
        (2, []),
        (4, [0.3]),
    ]


def test_best_and_last_are_those_of_the_mean_over_seeds():
    runs = [run_of({1: {"x": 9}, 2: {"x": 6}, 3: {"x": 2}}), run_of({1: {"x": 1}, 2: {"x": 8}})]
    best, last = best_and_last(curve(runs, "x"))
    assert (best.step, best.mean, best.spread) == (2, 7, pytest.approx(2**0.5))
    assert (last.step, last.mean, last.spread) == (3, 2, None)
    assert best_and_last(curve(runs, "y")) is None


@given(st.lists(st.dictionaries(st.sampled_from([*PHASES, "adv", "testing"]), st.floats(0, 99)), min_size=1))
def test_the_parts_add_up_to_the_step(timers):
    steps = {
        n: {f"timing_s/{name}": one for name, one in {**step, "step": 999}.items()} for n, step in enumerate(timers)
    }
    assert sum(timing([run_of(steps)]).parts.values()) == pytest.approx(999)


def test_the_teacher_is_taken_out_of_the_update_where_its_time_was_logged():
    untaught = {"timing_s/step": 10, "timing_s/update_actor": 6, "timing_s/testing": 5}
    older = untaught | {"actor/gift/teacher_tokens": 99}
    known = timing([run_of({1: older | {"actor/gift/teacher_seconds": 4}, 2: untaught})])
    assert {name: seconds for name, seconds in known.parts.items() if seconds} == {
        "Update": 4,
        "Teacher": 2,
        "Other": 4,
    }
    assert known.validation == 5 and not known.teacher_is_in_update
    assert timing([run_of({1: older})]).teacher_is_in_update
