"""Unmodified `main_ppo`, on Ray, with GIFT added by one override."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.commands import MAIN_PPO, TINY_RUN, data_overrides, logged, run, stock_environment
from support.config import GIFT, grpo_overrides

pytestmark = pytest.mark.ray


@pytest.fixture
def command(models, tmp_path):
    user = ["reward.custom_reward_function.path=pkg://support.user_code", "trainer.logger=[file]"]
    return [*MAIN_PPO, *grpo_overrides(models("qwen3")), GIFT, *data_overrides(tmp_path), *TINY_RUN, *user]


def coverage(folder):
    return logged(folder / "log.jsonl", "actor/gift/coverage")


def test_two_ranks_with_the_users_own_dataset_reward_and_tool_turns(command, tmp_path):
    (tmp_path / "agents.yaml").write_text("- name: tool_turn\n  _target_: support.user_code.ToolTurnLoop\n")
    (tmp_path / "log.jsonl").write_text("an earlier attempt\n")
    overrides = [
        "trainer.n_gpus_per_node=2",
        "trainer.test_freq=4",
        "data.custom_cls.path=pkg://support.user_code",
        "data.custom_cls.name=HintedDataset",
        "gift.teacher.solution_key=hint",
        "A.rollout.agent.agent_loop_config_path=agents.yaml",
        "A.rollout.agent.default_agent_loop=tool_turn",
        "A.actor.use_kl_loss=true",
        "A.actor.ppo_mini_batch_size=3",  # makes verl add filler rows
        "algorithm.rollout_correction.rollout_is=token",
    ]
    run([*command, *overrides], tmp_path, **stock_environment(tmp_path))
    log = tmp_path / "log.jsonl"
    assert coverage(tmp_path) == {1: 1, 2: 0.5, 3: 0, 4: 0}
    assert [tokens > 0 for tokens in logged(log, "actor/gift/teacher_tokens").values()] == [True, True, False, False]
    assert set(logged(log, "actor/gift/reward_timeout_ratio").values()) == {1}
    assert logged(log, "actor/gift/missing_solution_ratio") == {1: 0, 2: 0}
    assert logged(log, "actor/gift/valid_tokens")[1] == 8 * (logged(log, "response_length/mean")[1] - 3)
    assert list(logged(log, "val-core/sums/acc/mean@1")) == [4]
    assert (tmp_path / "log.1.jsonl").read_text() == "an earlier attempt\n"


def test_one_update_a_step_needs_no_pass_for_the_old_log_probs(command, models, tmp_path):
    """With siblings, a schedule in shares of the run, and a model with a vision tower and linear attention."""
    overrides = [
        f"A.model.path={models('qwen3_5')}",
        "trainer.n_gpus_per_node=2",
        "data.shuffle=false",
        "A.actor.ppo_mini_batch_size=4",
        "A.rollout.n=4",
        "algorithm.rollout_correction.rollout_is=token",
        "reward.custom_reward_function.name=with_feedback",
        "gift.teacher.show=sibling",
        "gift.hold_steps=25%",
        "gift.exit_step=75%",
    ]
    output, log = run([*command, *overrides], tmp_path, **stock_environment(tmp_path)), tmp_path / "log.jsonl"
    assert "gift_one_update" in output and coverage(tmp_path) == {1: 1, 2: 0.5, 3: 0, 4: 0}
    assert all(0.5 <= ratio < 1 for ratio in logged(log, "actor/gift/nothing_to_show_ratio").values())
    # From the real log-probs of every row, also of those with zero advantage, and not from the stand-ins.
    # With torchvision verl loads the model's processor, and the rollout then leaves out two tokens of the 264.
    gap = 0.05 if find_spec("torchvision") else 1e-4
    for key, low, high in [("training/rollout_probs_diff_max", 0, gap), ("actor/entropy", 4.5, 5.5)]:
        assert [low < value < high for value in logged(log, key).values()] == [True] * 4
    assert [0 < abs(value - 1) < 10 * gap for value in logged(log, "rollout_corr/rollout_is_max").values()] == [
        True
    ] * 4


@pytest.mark.parametrize(
    ("preset", "model", "teacher"), [("sdpo", "gemma3", None), ("rlsd", "granite", "llama_large")], ids=["sdpo", "rlsd"]
)
def test_baselines(command, models, tmp_path, preset, model, teacher):
    overrides = [
        f"A.model.path={models(model)}",
        "reward.custom_reward_function.name=with_feedback",
        "data.shuffle=false",
    ]
    overrides += [f"gift.teacher.model_path={models(teacher)}", "gift.teacher.kind=frozen"] if teacher else []
    command[command.index(GIFT)] = f"+gift@_global_={preset}"
    run([*command, *overrides, "trainer.total_training_steps=2"], tmp_path, **stock_environment(tmp_path))
    assert logged(tmp_path / "log.jsonl", f"actor/gift/variant/{preset}") == {1: 1, 2: 1}
    assert all(kl > 0 for kl in logged(tmp_path / "log.jsonl", "actor/gift/kl").values())
    assert all(ratio <= 0.5 for ratio in logged(tmp_path / "log.jsonl", "actor/gift/nothing_to_show_ratio").values())


def test_what_the_preflight_refuses_never_starts_ray(command, tmp_path):
    output = run(
        [*command, "reward.custom_reward_function.path=null"], tmp_path, status=1, **stock_environment(tmp_path)
    )
    assert "no grader for rows whose data_source is sums" in output and "ray init" not in output


def test_colocate_async_with_experts(command, models, tmp_path):
    overrides = ["trainer.v1.trainer_mode=colocate_async", f"A.model.path={models('qwen3_moe')}"]
    run([*command, *overrides], tmp_path, **stock_environment(tmp_path))
    assert coverage(tmp_path) == {1: 1, 2: 0.5, 3: 0, 4: 0}
    assert logged(tmp_path / "log.jsonl", "training/rollout_probs_diff_max")[1] < 1e-4  # the rollout has our weights


def test_separate_async(command, tmp_path):
    overrides = [
        "trainer.v1.trainer_mode=separate_async",
        "trainer.v1.separate_async.parameter_sync_step=2",
        "A.rollout.nnodes=1",
        "A.rollout.checkpoint_engine.backend=ray_queue",
        "A.rollout.checkpoint_engine.custom_backend_module=support.weight_transport",
    ]
    run([*command, *overrides], tmp_path, **stock_environment(tmp_path))
    assert coverage(tmp_path) == {1: 1, 2: 0.5, 3: 0, 4: 0}


def test_a_built_wheel_is_active_in_the_workers(command, tmp_path):
    run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], Path(__file__).parents[2])
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site := tmp_path / "site", "zip")
    assert (site / "gift_verl" / "report" / "templates" / "token_view.js").is_file()
    with (site / "gift_verl" / "configs" / "gift" / "default.yaml").open("a") as config:
        config.write("trainer:\n  experiment_name: from_the_wheel\n")
    with (site / "gift_verl" / "algorithms" / "gift.py").open("a") as source:
        source.write("Gift.label = 'from_the_wheel'\n")
    output = run(
        [*command, "trainer.total_training_steps=1"],
        tmp_path,
        **stock_environment(tmp_path),
        PYTHONPATH=f"{site}:{Path(__file__).parents[1]}",
    )
    assert "'experiment_name': 'from_the_wheel'" in output
    assert logged(tmp_path / "log.jsonl", "actor/gift/variant/from_the_wheel") == {1: 1}


def test_a_plugin_that_cannot_load_stops_the_run(command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['gift_verl.plugin.engine'] = None\n")
    output = run(command, tmp_path, status=1, **stock_environment(tmp_path), PYTHONPATH=str(tmp_path))
    assert "gift_verl.plugin.engine" in output and "ray init" not in output
