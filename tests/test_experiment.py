"""What a run's folder takes for the same experiment, and what for another."""

import copy
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from support import released_run
from support.config import composed, expanded

from gift_verl.public_settings import HIDDEN, flattened, public_settings
from gift_verl.run_folder import RunFolder

KWARGS = "reward.custom_reward_function.reward_kwargs"


@pytest.fixture(scope="module")
def base():
    return composed(*released_run.OVERRIDES, name=released_run.RECIPE)


@pytest.fixture
def config(base, tmp_path, monkeypatch):
    """config("a.b=1") is the released run's command with that setting, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUDGE_KEY", "a-replaced-key")

    def changed(*settings):
        result = copy.deepcopy(base)
        OmegaConf.set_struct(result, False)
        result.merge_with_dotlist(expanded(settings))
        return result

    return changed


@pytest.fixture
def released(tmp_path):
    return RunFolder(released_run.copy_into(tmp_path))


def test_a_released_folder_is_the_same_experiment_under_the_same_command(released, config):
    """If this fails, a default has changed: add its old value to EARLIER_DEFAULTS, or its key to MAY_CHANGE."""
    assert released.changes(config()) == []


def test_an_ordinary_resume_is_no_change(released, config):
    ordinary = config(
        *("trainer.total_training_steps=200", "trainer.save_freq=3", "trainer.logger=[wandb]", "gift.chunk_size=8"),
        *("data.val_files=other.parquet", "data.train_files=[./train.parquet]", "A.rollout.val_kwargs.n=1"),
        *("A.actor.ppo_max_token_len_per_gpu=99", "A.model.use_liger=true", "A.actor.fsdp_config.param_offload=true"),
        *("A.model.override_config.attn_implementation=eager", "ray_kwargs.ray_init.runtime_env.env_vars.A=b"),
    )
    assert released.changes(ordinary) == []


def test_each_change_is_named_once(released, config):
    changes = {
        "A.actor.optim.lr=0.5": "actor_rollout_ref.actor.optim.lr was 1e-06 and is now 0.5",
        "A.model.path=other": "actor_rollout_ref.model.path was model and is now other",
        "A.rollout.n=4": "actor_rollout_ref.rollout.n was 2 and is now 4",
        "data.seed=1": "data.seed was 42 and is now 1",
        "data.train_files=b.parquet": "data.train_files was train.parquet and is now b.parquet",
        "gift.coef=0.5": "gift.coef was 1.0 and is now 0.5",
        f"{KWARGS}.strict=true": f"{KWARGS}.strict was not set and is now True",
    }
    assert released.changes(config(*changes)) == list(changes.values())


def test_a_setting_that_an_upgrade_added_is_a_change_only_if_the_user_set_it(released, config):
    saved = OmegaConf.load(released.config_file)
    saved.gift.pop("top_k")
    saved.gift.since_removed = 1
    OmegaConf.save(saved, released.config_file)
    assert released.changes(config()) == []
    assert released.changes(config("gift.top_k=7")) == ["gift.top_k was not set and is now 7"]


def test_a_run_keeps_its_data_order_when_our_default_changes(released, config):
    unshuffled = config("data.shuffle=false")
    assert released.earlier_defaults(unshuffled) == {"data.shuffle": True} and not released.changes(unshuffled)
    assert released.changes(unshuffled, chosen={"data.shuffle"}) == ["data.shuffle was True and is now False"]


def test_files_count_by_their_contents(tmp_path, config):
    Path("model").mkdir()
    for name in ("train.parquet", "moved.parquet", "model/model.safetensors"):
        Path(name).write_text("first")
    (folder := RunFolder(tmp_path / "run")).record(config())
    assert folder.changes(config("data.train_files=moved.parquet")) == []
    for name in ("train.parquet", "model/model.safetensors"):
        Path(name).write_text("other")
    assert [change.split()[0] for change in folder.changes(config())] == [
        "actor_rollout_ref.model.path",
        "data.train_files",
    ]


def test_a_value_from_the_environment_is_compared_but_not_kept(tmp_path, config, monkeypatch):
    monkeypatch.setenv("MODEL", "lab/first-model")
    (folder := RunFolder(tmp_path / "run")).record(from_environment := config("A.model.path=${oc.env:MODEL}"))
    assert not [file for file in folder.path.iterdir() for word in ("first-", "replaced") if word in file.read_text()]
    monkeypatch.setenv("JUDGE_KEY", "a-third-key")
    assert folder.changes(from_environment) == []
    monkeypatch.setenv("MODEL", "lab/second-model")
    assert folder.changes(from_environment) == [
        "actor_rollout_ref.model.path is ${oc.env:MODEL} as before, but what that holds has changed"
    ]


def test_going_on_with_a_change_keeps_the_earlier_settings(released, config):
    released.record(config("A.actor.optim.lr=0.5"))
    earlier = OmegaConf.load(released.path / "config.until_step_2.yaml")
    assert earlier.actor_rollout_ref.actor.optim.lr == 1e-6
    assert OmegaConf.select(earlier, f"{KWARGS}.api_key") == HIDDEN
    assert released.changes(config("A.actor.optim.lr=0.5")) == []


def test_eval_may_sample_and_grade_its_own_way_but_not_score_another_experiment(released, config):
    released.require_own_checkpoint(config("data.max_response_length=99", "reward.custom_reward_function.path=b.py"))
    with pytest.raises(ValueError, match=r"(?s)model\.path was model and is now other.*--model"):
        released.require_own_checkpoint(config("A.model.path=other"))


def test_no_setting_of_a_recipe_is_taken_for_a_secret():
    hidden = [key for key, value in flattened(public_settings(composed(name="demo"))).items() if value == HIDDEN]
    assert hidden == []


def test_a_damaged_config_is_named(released, config):
    released.config_file.write_text("a: [")
    with pytest.raises(ValueError, match=r"config\.yaml is damaged"):
        released.changes(config())
