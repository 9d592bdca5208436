"""From the command line to a run's folder, in this process and without verl."""

import os
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from support import released_run
from support.config import expanded

from gift_verl.plugin.driver import make_paths_absolute
from gift_verl.run.errors import refusals_as_messages
from gift_verl.run.naming import name_run
from gift_verl.run.recipes import run_recipe, typed_command
from gift_verl.run.resuming import prepare_resume

KWARGS = "reward.custom_reward_function.reward_kwargs"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """start(recipe, *arguments) gives the config of each job, as `train` has it when it is ready to launch."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUDGE_KEY", released_run.KEY)

    def started(recipe, *arguments):
        configs = []

        def job(config):
            name_run(config)
            with refusals_as_messages():
                prepare_resume(config)
            configs.append(config)

        monkeypatch.setattr(sys, "argv", ["gift-verl", "train", recipe, *expanded(arguments)])
        run_recipe(job, recipe, expanded(arguments))
        return configs

    return started


def recipe_file(name, builds_on, **settings):
    Path(name).parent.mkdir(exist_ok=True)
    OmegaConf.save({"defaults": [builds_on, "_self_"], **settings}, name)
    return name


@pytest.mark.parametrize(
    ("file", "builds_on", "settings", "folder"),
    [
        ("mine.v2.yaml", "single_gpu", {}, "runs/mine.v2"),
        ("copied.yaml", "recipe/paper", {"recipe": "single_gpu"}, "runs/copied"),
        ("named.yaml", "single_gpu", {"recipe": "chosen"}, "runs/chosen"),
        ("mine/qwen3_4b.yaml", "qwen3_4b", {}, "runs/qwen3_4b"),
    ],
)
def test_a_recipe_file_is_read_and_names_its_folder(start, file, builds_on, settings, folder):
    (config,) = start(recipe_file(file, builds_on, gift={"coef": 0.25}, **settings))
    assert (config.trainer.default_local_dir, config.gift.coef) == (folder, 0.25)


def test_a_sweep_that_the_recipe_declares_gives_each_job_a_folder_and_shows_no_secret(start, capsys):
    sweep = {"mode": "MULTIRUN", "sweeper": {"params": {"data.seed": "1,2"}}}
    configs = start(recipe_file("sweep.yaml", "single_gpu", hydra=sweep), f"+{KWARGS}.api_key=open-sesame")
    assert [config.trainer.default_local_dir for config in configs] == [f"runs/sweep/data.seed_{n}" for n in (1, 2)]
    (record,) = Path().rglob("multirun.yaml")
    assert "api_key=<hidden>" in (printed := capsys.readouterr().out)
    assert "open-sesame" not in printed + record.read_text()


def test_a_released_run_of_a_recipe_file_stays_in_its_folder(start, tmp_path):
    released_run.copy_into(tmp_path)
    recipe_file("upgraded.yaml", released_run.RECIPE, data={"shuffle": False})  # as if our default had changed
    file = recipe_file("mine.yaml", "upgraded")
    (same,), (other,) = start(file, *released_run.OVERRIDES), start(file, *released_run.OVERRIDES, "data.seed=1")
    assert (same.trainer.default_local_dir, same.data.shuffle) == ("runs/qwen3_1_7b", True)
    assert (other.trainer.default_local_dir, other.data.shuffle) == ("runs/mine", False)
    (chosen,) = start("upgraded.yaml", *released_run.OVERRIDES)
    assert (chosen.trainer.default_local_dir, chosen.data.shuffle) == ("runs/upgraded", False)


def test_a_start_that_cannot_resume_leaves_the_folder_as_it_was(start, tmp_path):
    folder, command = released_run.copy_into(tmp_path), [released_run.RECIPE, *released_run.OVERRIDES]
    before = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    with pytest.raises(SystemExit, match=r"lr was 1e-06 and is now 0\.1\nRestore that"):
        start(*command, "A.actor.optim.lr=0.1")
    with pytest.raises(SystemExit, match="saved by 1 ranks, and verl cannot load it on 2"):
        start(*command, "trainer.n_gpus_per_node=2")
    assert {file: file.stat().st_mtime_ns for file in folder.rglob("*")} == before
    assert start(*command, "A.actor.optim.lr=0.1", "gift.allow_changed_resume=true")
    os.truncate(folder / "global_step_2" / "actor" / "optim_world_size_1_rank_0.pt", 5000)
    with pytest.raises(SystemExit, match=r"optim_world_size_1_rank_0\.pt is cut short"):
        start(*command)


def test_a_printed_config_shows_nothing_from_the_environment(start, monkeypatch, capsys):
    monkeypatch.setenv("JUDGE", "open-sesame")
    start("single_gpu", f"+{KWARGS}.judge=${{oc.env:JUDGE}}", "--cfg", "job", "--resolve", "-p", "reward")
    assert "judge: $JUDGE" in capsys.readouterr().out


def test_the_recorded_command_has_no_secret(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "open-sesame")
    words = ["+a.api_key=abc", "+a={password:'hunter two',n:1}", "a.judge=open-sesame", "a.token=${oc.env:T}", "n=1"]
    monkeypatch.setattr(sys, "argv", ["gift-verl", *words])
    assert typed_command() == (
        "gift-verl '+a.api_key=<hidden>' '+a={password:'\"'\"'<hidden>'\"'\"',n:1}' 'a.judge=$HF_TOKEN' "
        "'a.token=${oc.env:T}' n=1"
    )


def test_a_cluster_gets_absolute_paths(start, tmp_path):
    for name in ("a.parquet", "reward.py"):
        Path(name).touch()
    files = ["data.train_files=[a.parquet,s3://b/c]", "data.val_files=a.parquet", "trainer.rollout_data_dir=new"]
    (config,) = start("single_gpu", *files, "reward.custom_reward_function.path=reward.py")
    make_paths_absolute(config)
    assert config.data.train_files == [f"{tmp_path}/a.parquet", "s3://b/c"]
    assert (config.data.val_files, config.trainer.rollout_data_dir) == (f"{tmp_path}/a.parquet", f"{tmp_path}/new")
    assert config.reward.custom_reward_function.path == f"{tmp_path}/reward.py"
    assert config.actor_rollout_ref.model.path == "Qwen/Qwen3-0.6B"
