import pytest
from omegaconf import OmegaConf

from gift_verl.report.losses import TRAINING, VALIDATION, Losses


def config(**trainer):
    sizes = {"data": {"train_batch_size": 10}, "actor_rollout_ref": {"rollout": {"n": 2}}}
    return OmegaConf.create({"trainer": trainer, **sizes})


def after(lost_by_step, phase=TRAINING, asked=20, **trainer):
    losses = Losses(config(**trainer))
    for step, lost in enumerate(lost_by_step, start=1):
        losses.ask(phase, step, asked)
        for _ in range(lost):
            losses.lose(phase, step, "down")
    return losses


@pytest.mark.parametrize("phase", [TRAINING, VALIDATION])
@pytest.mark.parametrize(
    ("lost", "stops"), [([19], False), ([2, 2, 2], False), ([9, 0, 0, 9], False), ([3, 3], True), ([9, 0, 9], True)]
)
def test_a_run_stops_once_it_keeps_losing_more_than_a_tenth(phase, lost, stops):
    assert bool(after(lost, phase).reason_to_stop()) == stops
    assert after(lost, phase, max_lost_share=1).reason_to_stop() is None


def test_a_step_that_refills_for_ever_stops():
    assert "lost 40 of 41" in after([40], asked=41).reason_to_stop()


def test_another_process_is_told_each_loss_once(tmp_path):
    counter, reader = (Losses(config(), tmp_path / "losses") for _ in range(2))
    counter.ask(VALIDATION, 5, 6)
    for reason in "aabcde":
        counter.lose(VALIDATION, 5, reason)
    counter.ask(VALIDATION, 5, 4)
    reader.read()
    assert reader.news(up_to_step=4) == []
    (sentence,) = reader.news()
    assert sentence.startswith("Step 5 lost 6 of 10 validation responses")
    assert sentence.endswith(": 2 x a; 1 x b; 1 x c; 2 x other errors") and reader.news() == []
