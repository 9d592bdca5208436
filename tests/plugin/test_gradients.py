"""The engine's parameter gradients, inside verl's own worker, against a plain full-logits reference."""

import random

import pytest
import torch
from support import reference
from support.reference import assert_matches_reference, distance, with_old_log_probs
from support.worker import ULYSSES, Actor, batch_of, config_for, filler, fixed_batches, one_update, rollouts

FSDP1 = "A.actor.strategy=fsdp"
LORA = "A.model.lora_rank=4"
AGGREGATIONS = ["token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-mean", "seq-mean-token-sum-norm"]
POLICY_LOSSES = ["vanilla", "gspo", "cispo", "gpg", "dppo_tv", "dppo_kl", "clip_cov", "kl_cov", "dro"]


def policy_loss(name):
    settings = [f"loss_mode={name}", "dro_beta=0.5", "clip_cov_ratio=0.1", "clip_cov_lb=0.0", "kl_cov_ratio=0.2"]
    return [f"A.actor.policy_loss.{setting}" for setting in settings]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("strategy", ["fsdp", "fsdp2"])
@pytest.mark.parametrize("name", ["qwen3", "qwen3_untied"])
def test_tied_and_untied_heads(ranks, models, name, strategy, count):
    config = config_for(models(name), f"A.actor.strategy={strategy}", *fixed_batches(2))
    results = assert_matches_reference(ranks(count), config, rollouts())
    assert all(len(result["sub_batches"]) == 4 // count for result in results)


@pytest.mark.parametrize("name", ["qwen3_moe", "llama", "olmo3", "gemma2", "gemma2_untied"])
def test_architectures(ranks, models, name):
    assert_matches_reference(ranks(2), config_for(models(name), "A.actor.entropy_coeff=0.1"), rollouts())


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("zero_advantage", [(), (0, 1, 2, 3, 6)])
def test_at_coverage_zero_it_is_stock_verl(ranks, models, count, zero_advantage):
    ours, stock = config_for(models("qwen3")), config_for(models("qwen3"), gift=False)
    rows = with_old_log_probs(ours, rollouts(weighted=True, zero_advantage=zero_advantage))
    ours, stock = (ranks(count).run(one_update, config, rows, step=3)[0] for config in (ours, stock))
    assert distance(ours["gradients"], stock["gradients"]) < 1e-5
    assert ours["metrics"]["actor/pg_loss"] == pytest.approx(stock["metrics"]["actor/pg_loss"], abs=1e-6)
    assert ours["metrics"]["gift/teacher_tokens"] == 0


@pytest.mark.parametrize("step", [1, 3])
def test_the_split_does_not_matter_at_coverage_one_and_zero(ranks, models, step):
    rows = with_old_log_probs(config_for(models("qwen3")), rollouts())
    whole, *splits = (
        ranks(count).run(one_update, config_for(models("qwen3"), *fixed_batches(size)), rows, step, disturbed=False)[0]
        for count, size in [(1, 8), (1, 4), (1, 1), (2, 4)]
    )
    assert all(distance(split["gradients"], whole["gradients"]) < 1e-5 for split in splits)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("fused", [True, False])
def test_padding_and_fused_kernel_settings_with_filler_rows(ranks, models, packed, fused):
    config = config_for(models("qwen3"), f"A.model.use_remove_padding={packed}", f"A.model.use_fused_kernels={fused}")
    rows = rollouts(6)
    results = assert_matches_reference(ranks(2), config, [*rows, filler(rows[0]), filler(rows[0])])
    real_tokens = sum(len(reference.teacher_prompt(row) + row.response) for row in rows)
    assert results[0]["metrics"]["gift/teacher_tokens"] == real_tokens


@pytest.mark.parametrize("step", [2, 3])
@pytest.mark.parametrize("mode", AGGREGATIONS)
def test_loss_aggregations(ranks, models, mode, step):
    config = config_for(models("qwen3"), f"A.actor.loss_agg_mode={mode}")
    assert_matches_reference(ranks(2), config, rollouts(zero_advantage=(1, 2)), step)


@pytest.mark.parametrize("name", POLICY_LOSSES)
def test_policy_losses(ranks, models, name):
    assert_matches_reference(ranks(2), config_for(models("qwen3"), *policy_loss(name)), rollouts(weighted=True))


def test_every_registered_policy_loss_is_tested_or_refused():
    from verl.trainer.ppo.core_algos import POLICY_LOSS_REGISTRY

    from gift_verl.config.refusals import UNSUPPORTED_POLICY_LOSSES

    assert set(POLICY_LOSS_REGISTRY) == {*POLICY_LOSSES, *UNSUPPORTED_POLICY_LOSSES}


OPTIONS = {
    "temperature": ["A.rollout.temperature=0.7"],
    "entropy bonus": ["A.actor.entropy_coeff=0.2"],
    "reference KL": ["A.actor.use_kl_loss=true", "A.actor.kl_loss_coef=0.3"],
    "DAPO clipping": ["A.actor.clip_ratio_high=0.28", "A.actor.clip_ratio_c=10.0"],
    "epochs": ["A.actor.ppo_epochs=2"],
    "coefficient": ["gift.coef=0.3"],
    "LoRA": [LORA],
    "frozen teacher": ["gift.teacher.kind=frozen"],
    "no recomputation": ["A.model.enable_gradient_checkpointing=false"],
    "no gradient sync": ["A.actor.fsdp_config.use_no_sync_for_gradient_accumulation=true"],
    "no resharding": ["A.actor.fsdp_config.reshard_after_forward=false"],
    "static padding": ["A.actor.pad_to_length=true", "A.actor.fsdp_config.pad_to_length_bucket=32"],
}


@pytest.mark.parametrize("step", [2, 3])
@pytest.mark.parametrize("option", OPTIONS)
def test_options(ranks, models, option, step):
    assert_matches_reference(
        ranks(2), config_for(models("qwen3"), *OPTIONS[option]), rollouts(zero_advantage=[1]), step
    )


@pytest.mark.parametrize("strategy", ["fsdp", "fsdp2"])
@pytest.mark.parametrize("lora", [0, 4])
def test_frozen_teacher(ranks, models, strategy, lora):
    overrides = [f"A.actor.strategy={strategy}", f"A.model.lora_rank={lora}", "gift.teacher.kind=frozen"]
    assert_matches_reference(ranks(2), config_for(models("qwen3_untied"), *overrides), rollouts())


def test_system_prompts_and_tool_tokens(ranks, models):
    rows = rollouts(tool_tokens=True, system=True)
    metrics = assert_matches_reference(ranks(2), config_for(models("qwen3")), rows, step=1)[0]["metrics"]
    assert metrics["gift/selected_tokens"] == sum(sum(row.mask) for row in rows) < sum(len(row.mask) for row in rows)


@pytest.mark.parametrize("strategy", ["fsdp", "fsdp2"])
@pytest.mark.parametrize("name", ["qwen3", "qwen3_untied"])
def test_sequence_parallel(ranks, models, name, strategy):
    config = config_for(models(name), *ULYSSES, f"A.actor.strategy={strategy}", "A.actor.ppo_max_token_len_per_gpu=70")
    assert_matches_reference(ranks(2), config, rollouts())


def test_sequence_parallel_with_a_shard_of_prompt_alone(ranks, models):
    (row,) = rollouts(1)
    row.prompt, row.response, row.mask = row.prompt[-9:], [5, 6, 7, 8], [1] * 4  # 13 tokens: the first 7 predict none
    assert_matches_reference(ranks(2), config_for(models("qwen3_untied"), *ULYSSES), [row])


def _teacher_forward_lengths(config, rows):
    actor, lengths = Actor(config), []

    def record(module, args, kwargs):
        if not module.training:
            lengths.append(kwargs["input_ids"].numel())

    actor.engine.module.register_forward_pre_hook(record, with_kwargs=True)
    actor.update(rows)
    return lengths, len(actor.sub_batches)


def test_teacher_forwards_keep_to_the_budget_in_step_on_every_rank(ranks, models):
    config, rows = config_for(models("qwen3")), rollouts()
    for row in rows:
        row.solution = "x" * (90 if row in rows[:4] else 1)
    assert_matches_reference(ranks(2), config, rows)
    (long, sub_batches), (short, _) = ranks(2).run(_teacher_forward_lengths, config, rows)
    assert len(long) == len(short) > sub_batches
    assert max(long + short) <= 160


def test_the_teacher_runs_without_dropout(ranks, models):
    config = config_for(models("qwen3_dropout"))
    rows = with_old_log_probs(config, rollouts())
    metrics = ranks(1).run(one_update, config, rows, 1)[0]
    model = reference.plain_model(config, metrics["weights"])
    ends = [reference.response_logits(model, reference.teacher_prompt(row), row.response) for row in rows[1::2]]
    expected = torch.stack([logits[-1].softmax(-1)[rows[1].response[-1]] for logits in ends]).mean().item()
    assert metrics["metrics"]["gift/teacher_end_prob"] == pytest.approx(expected, rel=1e-4)


def test_sub_batches_with_nothing_to_teach_train_on(ranks, models):
    rows = rollouts(6, zero_advantage=range(5))
    config = config_for(models("qwen3"), *fixed_batches(1))
    assert_matches_reference(ranks(2), config, [*rows, filler(rows[0]), filler(rows[0])])


def test_a_teacher_equal_to_the_student_selects_nothing(ranks, models):
    template = "gift.teacher.template='{{ question }}{{ solution[:0] }}'"
    config = config_for(models("qwen3"), template, "A.rollout.temperature=0.7")
    result = ranks(2).run(one_update, config, with_old_log_probs(config, rollouts()), 1)[0]
    assert result["metrics"]["gift/kl"] == result["metrics"]["gift/eligible_ratio"] == 0
    assert result["metrics"]["grad_norm"] > 0


def _log_probs(config, rows, role):
    if role == "actor":
        output = Actor(config).infer(rows)
    else:
        from verl.workers.engine_workers import ActorRolloutRefWorker

        worker = ActorRolloutRefWorker(config.actor_rollout_ref, role="ref")
        worker.init_model()
        assert type(worker.ref.engine).__name__ == "ChunkedHeadEngine"
        settings = {"temperature": 0.7, "calculate_entropy": True, "compute_loss": False}
        output = worker.compute_ref_log_prob(batch_of(rows, range(len(rows)), **settings))
    return output["log_probs"].unbind(), output["entropy"].unbind()


@pytest.mark.parametrize("role", ["actor", "ref"])
def test_old_and_reference_log_probs_come_from_the_chunked_head(ranks, models, role):
    config, rows = config_for(models("gemma2"), "A.rollout.temperature=0.7"), rollouts()
    model = reference.plain_model(config)
    for row, log_probs, entropy in zip(rows, *ranks(1).run(_log_probs, config, rows, role)[0], strict=True):
        logits, start = reference.response_logits(model, row.prompt, row.response, 0.7), len(row.prompt) - 1
        assert not log_probs[:start].any()  # prompt positions never reach the head
        torch.testing.assert_close(log_probs[start:-1], reference.log_probs_of(logits, row.response).float())
        torch.testing.assert_close(entropy[start:-1], torch.distributions.Categorical(logits=logits).entropy().float())


def test_bfloat16_is_close(ranks, models):
    config = config_for(models("qwen3"), "A.rollout.dtype=bfloat16", "A.actor.policy_loss.loss_mode=gpg")
    rows = with_old_log_probs(config, rollouts())
    results = ranks(2).run(one_update, config, rows, 1)
    expected, _ = reference.reference_update(
        config, results[0]["weights"], rows, [r["sub_batches"] for r in results], 1
    )
    assert 1e-4 < distance(results[0]["gradients"], expected) < 0.1


@pytest.mark.parametrize("seed", range(20))
def test_random_combinations(ranks, models, seed):
    rng = random.Random(seed)
    layout = rng.choice([[], ULYSSES, ["A.model.use_remove_padding=false"]])
    names = ["qwen3", "qwen3_untied", "llama", "gemma2"] + ["qwen3_moe", "olmo3"] * (layout != ULYSSES)
    name, loss = rng.choice(names), rng.choice(POLICY_LOSSES)
    # The reference cannot follow LoRA on experts, nor clip_cov's random draws through a second epoch.
    left_out = {"LoRA"} if name == "qwen3_moe" else set()
    left_out |= {"epochs"} if loss == "clip_cov" else set()
    options = [option for option in rng.sample(sorted(OPTIONS), 4) if option not in left_out]
    overrides = [
        *layout,
        *policy_loss(loss),
        *rng.choice([[], fixed_batches(2)]),
        *rng.choice([[], [FSDP1]]),
        *(override for option in options for override in OPTIONS[option]),
        f"A.actor.loss_agg_mode={rng.choice(AGGREGATIONS)}",
        f"A.model.use_fused_kernels={rng.random() < 0.5}",
    ]
    kinds = {kind: rng.random() < 0.5 for kind in ("weighted", "tool_tokens", "system")}
    rows = rollouts(seed=seed, zero_advantage=rng.sample(range(8), 2), **kinds)
    assert_matches_reference(ranks(2), config_for(models(name), *overrides), rows, step=rng.choice([1, 2, 2, 3]))


def _tokens_run(config, rows, step):
    actor, seen = Actor(config), []
    actor.engine.module.model.norm.register_forward_hook(lambda module, args, output: seen.append(output.shape[1]))
    actor.engine.scheduler.on_resume(step - 1)
    actor.update(rows)
    return sum(seen)


def test_a_response_passes_once_through_each_side_and_not_at_all_when_idle(ranks, models):
    config = config_for(models("qwen3"))
    rows = with_old_log_probs(config, rollouts(zero_advantage=range(4)))
    both_sides = sum(len(row.prompt + reference.teacher_prompt(row) + 2 * row.response) for row in rows)
    assert ranks(1).run(_tokens_run, config, rows, 2) == [both_sides]
    assert ranks(1).run(_tokens_run, config, rows, 3) == [
        sum(len(row.prompt + row.response) for row in rows[4:]) + 4 * 2
    ]
