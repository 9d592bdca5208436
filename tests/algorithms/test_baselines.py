"""SDPO, RLSD, the other divergences and a user's algorithm, by the gradients of verl's own worker on two ranks."""

import pytest
from support import methods, reference
from support.methods import FEEDBACK_TEMPLATE, assert_gradients, grouped_rollouts, hinted, sibling_of
from support.worker import ULYSSES, config_for, fixed_batches, rollouts

from gift_verl.algorithms.lookup import algorithm_for
from gift_verl.config.settings import GiftSettings


def with_solution(row):
    return hinted(row, row.solution)


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["A.actor.strategy=fsdp", *fixed_batches(1)],
        [*ULYSSES, "A.actor.ppo_max_token_len_per_gpu=90"],
        ["gift.teacher.kind=frozen", "A.model.lora_rank=4"],
        ["gift.teacher.kind=frozen", "A.model.lora_rank=4", "A.actor.strategy=fsdp"],
    ],
    ids=["default", "FSDP1, one row each", "sequence parallel", "adapter off", "adapter off, FSDP1"],
)
def test_sdpo(ranks, models, overrides):
    config = config_for(models("qwen3"), FEEDBACK_TEMPLATE, "A.rollout.n=2", *overrides, gift="sdpo")
    rows = grouped_rollouts()
    teacher = (
        reference.plain_model(config) if config.gift.teacher.kind == "frozen" else None
    )  # a new average is the actor
    metrics = assert_gradients(
        ranks(2), config, rows, methods.sdpo, lambda row: hinted(row, sibling_of(row, rows) or row.feedback), teacher
    )
    assert metrics["gift/variant/sdpo"] == 1 and metrics["gift/nothing_to_show_ratio"] == 3 / 8


@pytest.mark.parametrize(("step", "mix"), [(1, 0.5), (3, 0.25), (5, 0.0)])
def test_rlsd(ranks, models, step, mix):
    config = config_for(models("qwen3"), "+gift.options.decay_steps=4", gift="rlsd")
    rows = rollouts(weighted=True, tool_tokens=True, zero_advantage=[1, 2])
    metrics = assert_gradients(ranks(2), config, rows, methods.rlsd(mix), with_solution, step=step)
    assert metrics["gift/variant/rlsd"] == 1 and (metrics["gift/teacher_tokens"] > 0) == (mix > 0)


@pytest.mark.parametrize(("name", "beta"), [("reverse_kl", 1.0), ("jsd", 0.3)])
def test_gifts_selection_under_another_divergence(ranks, models, name, beta):
    config = config_for(models("qwen3"), f"gift.divergence={name}", "gift.jsd_beta=0.3")
    metrics = assert_gradients(ranks(2), config, rollouts(weighted=True), methods.gift(beta), with_solution)
    assert metrics[f"gift/variant/{name}"] == 1


def test_the_example_of_a_users_algorithm(ranks, models):
    def unsure_tokens(t):
        entropy = -(t.z.softmax(-1) * t.z.log_softmax(-1)).sum(-1).detach()
        divergence = methods.bucketed_divergence(t.z, t.q, t.q.topk(20).indices, beta=0)
        assert 0 < (entropy > 4.95).sum() < len(entropy)
        return (methods.clipped(t, t.advantages, True) + (entropy > 4.95) * divergence).sum() / t.all_valid_tokens

    overrides = ["gift.algorithm=own_algorithm.TeachWhenUnsure", "+gift.options.least_entropy=4.95"]
    metrics = assert_gradients(
        ranks(2), config_for(models("qwen3"), *overrides), rollouts(), unsure_tokens, with_solution
    )
    assert metrics["gift/variant/teach_when_unsure"] == 1 and 0 < metrics["gift/selected_ratio"] < 1


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ("teacher.show=sibling teacher.kind=frozen", "gift"),
        ("score=random divergence=jsd", "score_random-jsd"),
        ("algorithm=sdpo divergence=reverse_kl", "sdpo-reverse_kl"),
        ("algorithm=opsd", "opsd"),
        ("ablation.schedule=constant ablation.rl_while_teaching=false ablation.kl_term_cap=1", "opsd"),
        ("algorithm=opsd ablation.rl_while_teaching=false ablation.kl_term_cap=1", "no_rl-capped_kl"),
        (
            "ablation.quota=rollout ablation.drop_conflicts=true ablation.schedule=cosine",
            "cosine_schedule-quota_per_rollout-conflict_free",
        ),
    ],
)
def test_only_gift_is_called_gift(overrides, name):
    assert algorithm_for(GiftSettings.defaults(*overrides.split())).name == name
