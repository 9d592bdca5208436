"""What lasts beyond one update: the schedule, the teacher's weights, checkpoints and the step's metrics."""

import gc
import json
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from support import reference
from support.ranks import RankError
from support.reference import distance, with_old_log_probs
from support.worker import Actor, config_for, fixed_batches, local, rollouts, whole_weights

from gift_verl.plugin import resume

LEARNING = ["A.actor.optim.lr=1e-2", "gift.exit_step=5"]
EMA = ["gift.teacher.kind=ema", "gift.teacher.ema_decay=0.75"]


def train(config, rows, steps, load=None, save=None):
    """On a rank. After each step: the metrics, the actor's weights and those of the teacher's copy."""
    actor, history = Actor(config), []
    if load:
        actor.worker.load_checkpoint(f"{load}/actor")
    for _ in range(steps):
        metrics = actor.update(rows)
        copy = getattr(getattr(actor.engine, "teacher", None), "engine", None)
        state = {"weights": whole_weights(actor.engine.module), "teacher": copy and whole_weights(copy.module)}
        history.append({**metrics, **state, "gradients": actor.gradients, "sub_batches": list(actor.sub_batches)})
    if save:
        actor.worker.save_checkpoint(f"{save}/actor", global_step=int(save.name.split("_")[-1]))
    return history


@pytest.fixture
def rows(models):
    return with_old_log_probs(config_for(models("qwen3")), rollouts())


@pytest.mark.parametrize(
    ("kind", "strategy"), [("live", "fsdp"), ("frozen", "fsdp2"), ("ema", "fsdp"), ("ema", "fsdp2")]
)
def test_two_steps_and_a_resume_equal_four_steps(ranks, models, rows, tmp_path, kind, strategy):
    config = config_for(models("qwen3"), *LEARNING, f"gift.teacher.kind={kind}", f"A.actor.strategy={strategy}")
    straight = ranks(2).run(train, config, rows, 4)[0]
    ranks(2).run(train, config, rows, 2, save=tmp_path / "global_step_2")
    resumed = ranks(2).run(train, config, rows, 2, load=tmp_path / "global_step_2")[0]
    assert [step["gift/coverage"] for step in straight] == [1, 0.75, 0.5, 0.25]
    assert [step["gift/coverage"] for step in resumed] == [0.5, 0.25]
    torch.testing.assert_close(resumed[-1]["weights"], straight[-1]["weights"], rtol=0, atol=0)


@pytest.mark.parametrize("strategy", ["fsdp", "fsdp2"])
def test_the_ema_teacher_averages_the_actor_and_teaches(ranks, models, rows, strategy):
    config = config_for(models("qwen3"), *LEARNING, *EMA, f"A.actor.strategy={strategy}")
    by_rank = ranks(2).run(train, config, rows, 3)
    first, second, third = by_rank[0]
    for name, average in second["teacher"].items():
        torch.testing.assert_close(average, 0.75 * first["teacher"][name] + 0.25 * second["weights"][name])
    sub_batches, teacher = (
        [steps[2]["sub_batches"] for steps in by_rank],
        reference.plain_model(config, second["teacher"]),
    )
    expected, _ = reference.reference_update(config, second["weights"], rows, sub_batches, 0.5, teacher)
    assert distance(third["gradients"], expected) < 1e-5


def _ema_facts(config, rows):
    actor = Actor(config)
    actor.update(rows)
    copy = actor.engine.teacher.engine
    before = [local(shard).clone() for shard in copy.module.parameters()]
    actor.update(rows)
    after = [local(shard) for shard in copy.module.parameters()]
    optimised = {id(shard) for group in actor.engine.optimizer.param_groups for shard in group["params"]}
    return {
        "dtypes": {shard.dtype for shard in after},
        "sharded": [shard.shape for shard in after] == [local(s).shape for s in actor.engine.module.parameters()],
        "moved": any(not torch.equal(*pair) for pair in zip(before, after, strict=True)),
        "in_optimiser": any(id(shard) in optimised for shard in copy.module.parameters()) or bool(copy.optimizer.state),
    }


def test_the_ema_teacher_moves_when_the_actor_is_bfloat16(ranks, models, rows):
    half = ["A.actor.fsdp_config.model_dtype=bf16", "A.rollout.dtype=bfloat16", "gift.teacher.ema_decay=0.999"]
    facts = ranks(2).run(_ema_facts, config_for(models("qwen3"), *LEARNING, *EMA, *half), rows)[0]
    assert facts == {"dtypes": {torch.float32}, "sharded": True, "moved": True, "in_optimiser": False}


def _copy_is_freed(config, rows):
    actor = Actor(config)
    gc.disable()  # so that only the teacher's own release can free the copy
    actor.update(rows)
    weight = weakref.ref(next(actor.engine.teacher.engine.module.parameters()))
    alive = weight() is not None
    actor.update(rows)
    freed = weight() is None
    gc.enable()
    return alive, freed


@pytest.mark.parametrize("kind", ["frozen", "ema"])
def test_the_second_copy_leaves_with_the_teacher(ranks, models, rows, tmp_path, kind):
    config = config_for(models("qwen3"), f"gift.teacher.kind={kind}")
    assert ranks(2).run(_copy_is_freed, config, rows) == [(True, True)] * 2
    ranks(2).run(train, config, rows, 2, save=tmp_path / "global_step_2")
    assert not list(tmp_path.rglob("gift_teacher*"))
    (after,) = ranks(2).run(train, config, rows, 1, load=tmp_path / "global_step_2")[0]
    assert after["teacher"] is None and after["gift/teacher_tokens"] == 0


def _loaded_weights(config, checkpoint):
    actor = Actor(config)
    actor.worker.load_checkpoint(f"{checkpoint}/actor")
    return whole_weights(actor.engine.module)


def test_checkpoints_pass_between_stock_verl_and_gift(ranks, models, rows, tmp_path):
    ours, stock = config_for(models("qwen3"), *LEARNING, *EMA), config_for(models("qwen3"), LEARNING[0], gift=False)
    ranks(2).run(train, stock, rows, 2, save=tmp_path / "global_step_2")
    (step,) = ranks(2).run(train, ours, rows, 1, load=tmp_path / "global_step_2", save=tmp_path / "global_step_3")[0]
    assert step["gift/coverage"] == 0.5
    assert json.loads((tmp_path / "global_step_3/actor/gift.json").read_text())["format_version"] == 1
    assert distance(ranks(2).run(_loaded_weights, stock, tmp_path / "global_step_3")[0], step["weights"]) == 0
    with pytest.raises(RankError, match="the teacher would never run"):
        ranks(2).run(train, config_for(models("qwen3")), rows, 1, load=tmp_path / "global_step_2")


def test_a_checkpoint_without_the_lr_scheduler_keeps_the_schedule(ranks, models, rows, tmp_path):
    config = config_for(models("qwen3"), *LEARNING, "A.actor.checkpoint.save_contents=[model]")
    ranks(1).run(train, config, rows, 2, save=tmp_path / "global_step_2")
    assert ranks(1).run(train, config, rows, 1, load=tmp_path / "global_step_2")[0][0]["gift/coverage"] == 0.5


def test_a_changed_resume_must_be_asked_for(ranks, models, rows, tmp_path):
    checkpoint = tmp_path / "global_step_1"
    ranks(1).run(train, config_for(models("qwen3"), *EMA), rows, 1, save=checkpoint)

    def resumed(*overrides):
        return ranks(1).run(train, config_for(models("qwen3"), *EMA, *overrides), rows, 1, load=checkpoint)[0][0]

    with pytest.raises(RankError, match=r"gift\.exit_step was 3 and is now 5.*gift\.allow_changed_resume=true"):
        resumed("gift.exit_step=5")
    with pytest.raises(RankError, match=r"gift\.teacher\.kind was ema and is now live"):
        resumed("gift.teacher.kind=live")
    assert resumed("gift.exit_step=5", "gift.allow_changed_resume=true")["gift/coverage"] == 0.75
    next(checkpoint.rglob("gift_teacher*")).unlink()
    with pytest.raises(RankError, match="EMA teacher's weights are missing"):
        resumed()
    (checkpoint / "actor" / "gift.json").write_text('{"format_version": 2}')
    with pytest.raises(RankError, match="Upgrade gift_verl"):
        resumed()


def _save_thrice(config, directory):
    actor = Actor(config)
    for step in (1, 2, 3):
        actor.worker.save_checkpoint(f"{directory}/global_step_{step}/actor", global_step=step, max_ckpt_to_keep=1)


def test_the_recorded_checkpoint_outlives_the_next_save(ranks, models, tmp_path):
    ranks(1).run(_save_thrice, config_for(models("qwen3")), tmp_path)
    assert sorted(actor.parent.name for actor in tmp_path.glob("*/actor")) == ["global_step_2", "global_step_3"]


def test_a_pointer_that_a_kill_left_empty_is_mended(tmp_path):
    (tmp_path / "global_step_4" / "actor").mkdir(parents=True)
    torch.save({}, tmp_path / "global_step_4" / "data.pt")
    (tracker := tmp_path / "latest_checkpointed_iteration.txt").touch()
    resume.mend_tracker(SimpleNamespace(directory=tmp_path, resume_mode="auto"))
    assert tracker.read_text() == "4"


@pytest.mark.parametrize(
    ("overrides", "coverages"),
    [
        (["trainer.critic_warmup=3"], [0.5, 0.25, 0, 0]),
        (
            ["trainer.v1.trainer_mode=separate_async", "trainer.v1.separate_async.parameter_sync_step=2"],
            [None, 1, None, 0.75],
        ),
    ],
)
def test_coverage_follows_the_step_that_verl_logs(ranks, models, rows, overrides, coverages):
    history = ranks(1).run(train, config_for(models("qwen3"), *LEARNING, *overrides), rows, 4)[0]
    assert [update.get("gift/coverage") for update in history] == coverages


def _metrics(config, rows, mini_batches):
    return Actor(config).update(rows, mini_batches)


def test_ratios_are_sums_over_sums(ranks, models, rows):
    rows[0].solution, rows[5].solution = "", "x" * 500
    whole, split = (
        ranks(count).run(_metrics, config_for(models("qwen3"), *fixed_batches(size)), rows, mini_batches)[0]
        for count, size, mini_batches in [(1, 8, 1), (2, 1, 2)]
    )
    assert whole["gift/missing_solution_ratio"] == 1 / 8
    for name in ("kl", "conflict_ratio", "neutral_ratio", "teacher_end_prob", "rl_grad_norm", "teacher_grad_norm"):
        assert split[f"gift/{name}"] == pytest.approx(whole[f"gift/{name}"], rel=1e-5)
    assert split["gift/overlong_prompt_ratio"] == 0  # fixed batches state no token budget
    dynamic = ranks(2).run(_metrics, config_for(models("qwen3"), "data.max_response_length=15"), rows, 1)[0]
    assert dynamic["gift/overlong_prompt_ratio"] == 1 / 8
    assert dynamic["gift/cut_off_ratio"] == sum(len(row.response) == 15 for row in rows) / 8


def _poisoned_update(config, rows, side):
    actor = Actor(config)
    before = whole_weights(actor.engine.module)

    def poison(module, args, output):
        return output * torch.nan if dist.get_rank() == 1 and module.training == (side == "student") else output

    with actor.engine.module.model.norm.register_forward_hook(poison):
        spoiled = actor.update(rows)
    untouched = distance(whole_weights(actor.engine.module), before) == 0
    return spoiled, untouched, actor.update(rows)


@pytest.mark.parametrize("side", ["student", "teacher"])
def test_a_nan_on_one_rank_is_counted_and_never_reaches_the_weights(ranks, models, rows, side):
    for spoiled, untouched, after in ranks(2).run(_poisoned_update, config_for(models("qwen3"), *LEARNING), rows, side):
        assert untouched and spoiled["gift/skipped_updates"] == 1
        assert spoiled["gift/nonfinite_tokens"] == sum(len(row.response) for row in rows[4:])
        assert after["gift/skipped_updates"] == after["gift/nonfinite_tokens"] == 0 < after["grad_norm"]
