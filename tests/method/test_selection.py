import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gift_verl import CoverageScheduler, coverage_ratio, exact_quota_mask


def test_the_papers_schedule():
    steps = [1, 10, 11, 44, 77, 78, 96]
    assert [coverage_ratio(step) for step in steps] == [1, 1, Fraction(67, 68), Fraction(1, 2), Fraction(1, 68), 0, 0]


@pytest.mark.parametrize(
    ("arguments", "name"), [((0,), "step"), ((1.5,), "step"), ((1, -1), "hold_steps"), ((1, 10, 10), "exit_step")]
)
def test_a_senseless_schedule_is_refused(arguments, name):
    with pytest.raises(ValueError, match=f"^{name}"):
        coverage_ratio(*arguments)


@pytest.mark.parametrize(
    ("coverage", "tokens", "count"), [(coverage_ratio(24), 1258, 999), (54 / 68, 1258, 999), (0.29, 100, 29)]
)
def test_the_floor_is_exact(coverage, tokens, count):
    everything = torch.ones(tokens, dtype=torch.bool)
    assert exact_quota_mask(torch.zeros(tokens), everything, everything, coverage).sum() == count


TOKEN = st.tuples(st.sampled_from([-math.inf, -1.0, -0.0, 0.0, 0.5, 2.0]), st.booleans(), st.booleans())


@given(tokens=st.lists(TOKEN, min_size=1, max_size=40), coverage=st.fractions(0, 1))
def test_the_best_scores_fill_the_quota_and_ties_go_by_order(tokens, coverage):
    score, eligible, valid = map(torch.tensor, zip(*tokens, strict=True))
    candidates = [index for index, token in enumerate(tokens) if token[1] and token[2]]
    expected = sorted(candidates, key=lambda index: -tokens[index][0])[: math.floor(coverage * int(valid.sum()))]
    assert exact_quota_mask(score, eligible, valid, coverage).nonzero()[:, 0].tolist() == sorted(expected)


def test_the_scheduler_counts_steps_not_updates():
    scheduler, seen = CoverageScheduler(schedule=lambda step: coverage_ratio(step, 1, 3), updates_per_step=2), []
    for _ in range(6):
        seen.append(scheduler.coverage)
        scheduler.on_update_end()
    assert seen == [1, 1, 0.5, 0.5, 0, 0]


def test_the_scheduler_resumes_after_the_finished_step():
    scheduler = CoverageScheduler()
    scheduler.on_resume(43)
    assert scheduler.coverage == Fraction(1, 2)
