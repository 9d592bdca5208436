"""Each baseline and ablation against its definition, by the gradients of verl's own worker."""

import math

import pytest
import torch
from support.config import composed
from support.reference import assert_matches_reference, best, distance, gift, reference_update, with_old_log_probs
from support.worker import ULYSSES, config_for, one_update, rollouts

from gift_verl.algorithms.lookup import algorithm_for
from gift_verl.run.naming import gift_settings
from gift_verl.run.recipes import CONFIGS


def ranked_by(score):
    return lambda t: (1, best(score(t), t.eligible, t.valid, t.coverage), t.kl)


def entropy_kl(t):
    entropy = torch.distributions.Categorical(logits=t.z).entropy()
    return t.kl * (1 - (entropy - entropy[t.valid].min()) / (entropy[t.valid].max() - entropy[t.valid].min()))


def capped_kl(t):
    top = t.q.topk(20).indices
    p, q = (
        torch.cat([x.gather(1, top), 1 - x.gather(1, top).sum(-1, True)], -1)
        for x in (t.z.softmax(-1), t.q.softmax(-1))
    )
    return (q * (q / p).log()).clamp(max=0.05).sum(-1)


def per_rollout(t):
    rows = zip(*(x.split(t.lengths) for x in (t.score, t.eligible, t.valid)), strict=True)
    return 1, torch.cat([best(*row, t.coverage) for row in rows]), t.kl


SCORES = {
    "cosine": lambda t: t.a / t.d.norm(dim=-1),
    "conflict": lambda t: t.a,
    "residual": lambda t: t.b,
    "teacher_norm": lambda t: t.d.norm(dim=-1),
    "entropy_kl": entropy_kl,
    "support.user_code.surprise": lambda t: -t.log_probs,
}
# While the schedule stands at 1/2, and after its exit.
PRESETS = {
    "grpo": [lambda t: (1, t.valid & False, t.kl)] * 2,
    "opsd": [lambda t: (0, t.eligible, capped_kl(t))] * 2,
    "all_tokens": [lambda t: (1, t.eligible, t.kl)] * 2,
    "conflict_free": [lambda t: (1, best(t.score, t.eligible & (t.a >= 0), t.valid, t.coverage), t.kl), gift],
    "quota_per_rollout": [per_rollout, gift],
    "sequential": [lambda t: (0, t.eligible, t.kl), gift],
    "weight_annealing": [lambda t: (1, t.eligible, t.kl / 2), gift],
    "cosine_schedule": [gift, gift],  # and see test_the_cosine_schedule_sets_the_quota
}


def variant_names(results):
    return [key.removeprefix("gift/variant/") for key in results[0]["metrics"] if key.startswith("gift/variant/")]


@pytest.mark.parametrize("name", SCORES)
def test_scores(ranks, models, name):
    config = config_for(models("qwen3"), f"gift.score={name}")
    results = assert_matches_reference(ranks(2), config, rollouts(tool_tokens=True), method=ranked_by(SCORES[name]))
    assert variant_names(results) == [f"score_{name.split('.')[-1]}"]


@pytest.mark.parametrize("step", [2, 3])
@pytest.mark.parametrize("name", PRESETS)
def test_presets(ranks, models, name, step):
    config = config_for(models("qwen3"), gift=name)
    group = ranks(2 if step == 2 else 1)  # after the exit there is no quota for the ranks to differ in
    results = assert_matches_reference(group, config, rollouts(), step, method=PRESETS[name][step - 2])
    assert variant_names(results) == [name]


def test_conflict_free_leaves_the_quota_unfilled(ranks, models):
    config = config_for(models("qwen3"), gift="conflict_free")
    metrics = assert_matches_reference(ranks(1), config, rollouts(), 1, method=PRESETS["conflict_free"][0])[0][
        "metrics"
    ]
    assert metrics["gift/selected_conflict_ratio"] == 0 < metrics["gift/conflict_ratio"]


def test_the_cosine_schedule():
    algorithm = algorithm_for(gift_settings(composed("gift=cosine_schedule", name="qwen3_8b")))
    for step in range(1, 97):
        progress = min(max(step - 10, 0) / 68, 1)
        assert algorithm.coverage(step) == pytest.approx((1 + math.cos(math.pi * progress)) / 2, abs=1e-9)


def test_the_cosine_schedule_sets_the_quota(ranks, models):
    """A third of the way down, the cosine stands at 3/4 and the line at 2/3."""
    config = config_for(models("qwen3"), "gift.exit_step=4", gift="cosine_schedule")
    assert_matches_reference(
        ranks(2), config, rollouts(), method=lambda t: (1, best(t.score, t.eligible, t.valid, 0.75), t.kl)
    )


def test_nan_from_a_users_score_ranks_last_and_is_counted(ranks, models):
    config = config_for(models("qwen3"), "gift.score=support.user_code.surprise_with_gaps")

    def expected(t):
        return (-t.log_probs).masked_fill(torch.arange(len(t.kl)) % 3 == 0, -torch.inf)

    rows = with_old_log_probs(config, rollouts())
    (ours,) = ranks(1).run(one_update, config, rows, 2)
    gradients, _ = reference_update(
        config, ours["weights"], rows, [ours["sub_batches"]], 0.5, method=ranked_by(expected)
    )
    assert distance(ours["gradients"], gradients) < 1e-5
    assert ours["metrics"]["gift/nonfinite_tokens"] >= sum(len(row.response) for row in rows) / 3


def test_the_random_score_follows_its_seed_on_every_sequence_shard(ranks, models):
    rows = with_old_log_probs(config_for(models("qwen3")), rollouts())

    def update(count, *overrides):
        config = config_for(models("qwen3"), "gift.score=random", "A.actor.ppo_max_token_len_per_gpu=1000", *overrides)
        return ranks(count).run(one_update, config, rows, 2, disturbed=False)[0]

    first, sharded, reseeded = update(1), update(2, *ULYSSES), update(1, "A.rollout.seed=1")
    assert (
        distance(first["gradients"], sharded["gradients"])
        < 1e-5
        < 0.01
        < distance(first["gradients"], reseeded["gradients"])
    )
    assert first["metrics"]["gift/selected_tokens"] == first["metrics"]["gift/valid_tokens"] // 2


def test_every_preset_works_on_a_recipe_under_its_own_name():
    names = {file.stem for file in (CONFIGS / "gift").glob("*.yaml")}
    assert names == {"default", "sdpo", "rlsd", *PRESETS}
    for name in names:
        assert algorithm_for(gift_settings(composed(f"gift={name}", name="qwen3_8b"))).name == name.replace(
            "default", "gift"
        )
