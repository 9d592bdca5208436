"""Taking the old log-probs from the update changes neither the gradient nor what the trainer is told."""

import copy

import pytest
import torch
from support import tiny
from support.config import GIFT, grpo_overrides, quickly_composed
from support.methods import grouped_rollouts
from support.reference import distance
from support.worker import Actor, config_for, filler, fixed_batches

from gift_verl.plugin.old_log_probs import FROM_UPDATE, REPLAY, update_can_give_old_log_probs

CORRECTION = "algorithm.rollout_correction"


def _step(config, rows, step, skips):
    """On a rank: what verl's trainer does, with the pass before the update or with the replay after it."""
    actor, forwards = Actor(config), []
    actor.engine.scheduler.on_resume(step - 1)
    actor.engine.module.model.norm.register_forward_hook(lambda module, args, output: forwards.append(output.shape[1]))
    if skips:
        metrics = actor.update(
            rows, **{FROM_UPDATE: True}, dataloader_kwargs={"shuffle": config.actor_rollout_ref.actor.shuffle}
        )
        old = actor.infer(rows, **{REPLAY: True})
    else:
        old = actor.infer(rows)
        for number, log_probs in zip(actor._mine(rows), old["log_probs"].unbind(), strict=True):
            row = rows[number]
            row.old_log_probs = log_probs[len(row.prompt) - 1 : -1]
            log_ratio = (row.old_log_probs - row.rollout_log_probs) * torch.tensor(row.mask)
            by_sequence = config.algorithm.rollout_correction.rollout_is == "sequence"
            row.weights = (
                (log_ratio.sum().expand_as(log_ratio) if by_sequence else log_ratio).exp().clamp(max=2).tolist()
            )
        metrics = actor.update(rows)
    return actor.gradients, metrics, {name: old[name].values() for name in ("log_probs", "entropy")}, sum(forwards)


@pytest.mark.parametrize(
    ("count", "step", "overrides"),
    [
        (2, 2, fixed_batches(1)),
        (2, 2, [f"{CORRECTION}.rollout_is=sequence", "gift.teacher.show=sibling"]),
        (1, 1, ["A.actor.shuffle=true"]),
        (2, 3, []),
        (1, 3, ["A.actor.strategy=fsdp", "A.actor.entropy_coeff=0.1"]),
    ],
    ids=str,
)
def test_the_same_step_without_the_pass(ranks, models, count, step, overrides):
    config = config_for(models("qwen3"), f"{CORRECTION}.rollout_is=token", "A.rollout.n=2", *overrides)
    rows = grouped_rollouts()
    rows[0].advantage = rows[1].advantage = 0.0
    rows[7] = filler(rows[0])
    for number, row in enumerate(rows):
        row.rollout_log_probs = -5.8 + torch.randn(len(row.response), generator=torch.Generator().manual_seed(number))
        row.old_log_probs, row.weights = row.rollout_log_probs, [1.0] * len(row.response)  # the trainer's stand-ins
    skipped, passed = (ranks(count).run(_step, config, copy.deepcopy(rows), step, skips) for skips in (True, False))
    for (gradients, metrics, old, tokens), (expected, its_metrics, its_old, its_tokens) in zip(
        skipped, passed, strict=True
    ):
        assert distance(gradients, expected) < 1e-5
        torch.testing.assert_close(old, its_old)
        comparable = [name for name in its_metrics if not name.startswith(("perf/", "mfu", "gift/teacher_seconds"))]
        assert set(metrics) == set(its_metrics)
        assert [metrics[name] for name in comparable] == pytest.approx(
            [its_metrics[name] for name in comparable], rel=1e-4, abs=1e-6
        )
        assert tokens < its_tokens


@pytest.mark.parametrize(
    ("name", "override", "skips"),
    [
        ("qwen3", f"{CORRECTION}.rollout_is=token", True),
        ("qwen3", "A.actor.use_kl_loss=true", True),
        ("qwen3_dropout", "A.actor.ppo_epochs=1", False),
        ("qwen3", "A.actor.ppo_epochs=2", False),
        ("qwen3", "A.actor.ppo_mini_batch_size=2", False),
        ("qwen3", "trainer.v1.trainer_mode=colocate_async", False),
        ("qwen3", "algorithm.use_kl_in_reward=true", False),
        ("qwen3", f"{CORRECTION}.rollout_rs=token_k1", False),
        ("qwen3", f"{CORRECTION}.rollout_is_batch_normalize=true", False),
        ("qwen3", f"{CORRECTION}.bypass_mode=true", False),
    ],
)
def test_when_the_pass_stays(name, override, skips):
    config = quickly_composed(
        *grpo_overrides(name), GIFT, "data.train_batch_size=4", "A.actor.ppo_mini_batch_size=4", override
    )
    assert update_can_give_old_log_probs(config, tiny.model(name).config) == skips
