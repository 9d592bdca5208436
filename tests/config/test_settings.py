from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gift_verl.config.settings import AblationSettings, GiftSettings
from gift_verl.method.schedule import SCHEDULES


@pytest.mark.parametrize(
    ("hold", "exit_", "steps", "expected"),
    [("10%", "81%", 96, (10, 78)), (0.1, 0.8, 1000, (100, 800)), (5, 1.0, 40, (5, 40)), (0, "12.5%", 80, (0, 10))],
)
def test_shares_of_the_run(hold, exit_, steps, expected):
    assert GiftSettings.defaults(f"hold_steps={hold}", f"exit_step={exit_}").for_run_of(steps).hold_and_exit == expected


@given(hold=st.integers(0, 50), gap=st.integers(2, 50), steps=st.integers(1, 10**6))
def test_steps_do_not_depend_on_the_run(hold, gap, steps):
    settings = GiftSettings.defaults(f"hold_steps={hold}", f"exit_step={hold + gap}")
    assert settings.for_run_of(steps) == settings


def test_the_default_config_departs_from_nothing_and_every_schedule_can_be_named():
    assert GiftSettings.defaults().ablation.changed == {}
    assert set(get_args(AblationSettings.model_fields["schedule"].annotation)) == set(SCHEDULES)
