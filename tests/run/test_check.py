"""`gift-verl check`, on recipes and on commands for stock verl."""

import sys

import pytest
from support.commands import data_overrides
from support.config import GIFT, composed, expanded, grpo_overrides

from gift_verl import cli
from gift_verl.run.recipes import recipe_names


@pytest.fixture
def check(models, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    data = [*data_overrides(tmp_path), "data.train_batch_size=4", "A.actor.ppo_mini_batch_size=4"]

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["gift-verl", "check", *expanded([*words, *data])])
        cli.main()
        return "".join(capsys.readouterr())

    return run


def test_a_command_for_stock_verl(check, models, tmp_path):
    overrides = ["reward.custom_reward_function.path=pkg://support.user_code", "A.rollout.n=4", "gift.exit_step=50%"]
    output = check(GIFT, *grpo_overrides(models("qwen3")), *overrides, "gift.teacher.show=[sibling,answer]")
    assert "It trains: gift" in output and "Solution: (a correct response from this step)" in output
    assert "│ Coverage │ 1.00 │ 1.00 │ 0.75 │ 0.50 │ 0.25 │ 0.00 │ 0.00 │" in output and " 150 " in output
    assert "old log-probs: skipped" in output and "Warning" not in output
    assert sorted(file.name for file in tmp_path.iterdir()) == ["train.parquet", "val.parquet"]


def test_a_command_without_gift(check, models):
    with pytest.raises(SystemExit, match=r"Add \+gift@_global_=default"):
        check(*grpo_overrides(models("qwen3")))


def test_a_gpu_recipe_is_checked_on_any_machine(check, models):
    output = check("single_gpu", f"A.model.path={models('qwen3')}")
    assert "passes verl's checks and ours" in output and "CuTe" not in output


@pytest.mark.parametrize("name", recipe_names())
def test_the_gpu_runtime_needs_only_what_the_vllm_extra_installs(name):
    config = composed("runtime=gpu", name=name)
    roles, variables = config.actor_rollout_ref, config.ray_kwargs.ray_init.runtime_env.env_vars
    assert (
        roles.model.override_config.attn_implementation == "packed_rows"
        and roles.rollout.tensor_model_parallel_size == 1
    )
    assert roles.model.use_liger and variables.LIGER_KERNEL_IMPL_RMS_NORM == "nvidia-triton"
    assert (config.trainer.nnodes * config.trainer.n_gpus_per_node == 1) == (name in ("demo", "single_gpu"))
    assert config.data.shuffle == (name == "demo")
