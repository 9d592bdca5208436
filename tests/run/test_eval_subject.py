from pathlib import Path

import pytest
from support import released_run
from support.checkpoints import assert_gives, log_probs_of_model, save_adapter
from support.config import composed
from support.tiny import load_model

from gift_verl.run.eval_subject import choose_subject


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUDGE_KEY", released_run.KEY)
    return released_run.copy_into(tmp_path)


def recipe(*overrides):
    return composed(*released_run.OVERRIDES, *overrides, name=released_run.RECIPE)


def test_the_runs_checkpoint_is_scored_even_if_a_kill_emptied_its_pointer(run):
    (run / "latest_checkpointed_iteration.txt").write_text("")
    assert choose_subject(recipe(), None, set()).checkpoint.resolve() == run / "global_step_2" / "actor"
    (run / "global_step_2" / "data.pt").unlink()
    with pytest.raises(ValueError, match="holds no whole FSDP checkpoint"):
        choose_subject(recipe(), None, set())


@pytest.mark.parametrize(
    ("override", "model", "message"),
    [
        ("A.actor.optim.lr=0.5", None, "holds another experiment"),
        ("trainer.resume_mode=disable", None, "Name what to score"),
        ("A.model.lora_adapter_path=adapter", "other", "Should other be scored under the adapter"),
        ("A.model.lora_rank=4", "merged", "lora_adapter holds an adapter, which would be left out"),
        ("A.model.lora_rank=4", "merged/lora_adapter", "holds an adapter"),
        ("A.model.lora_rank=0", "runs", "neither a checkpoint nor the weights"),
    ],
)
def test_a_subject_in_doubt_is_refused(run, override, model, message):
    Path("merged/lora_adapter").mkdir(parents=True)
    Path("merged/lora_adapter/adapter_config.json").write_text("{}")
    with pytest.raises(ValueError, match=message):
        choose_subject(recipe(override), model, set())


def test_another_model_is_not_read_with_the_recipes_tokenizer(run, models):
    config = recipe("A.model.tokenizer_path=ours", "A.model.hf_config_path=ours")
    assert choose_subject(config, models("llama"), set()).model == models("llama")
    settings = config.actor_rollout_ref.model
    assert (settings.path, settings.tokenizer_path, settings.hf_config_path) == (models("llama"), None, None)


@pytest.mark.parametrize("rank", [0, 4])
def test_an_adapter_without_a_checkpoint_is_merged_into_what_verl_loads(models, tmp_path, rank):
    from peft import PeftModel

    adapter = save_adapter(models("qwen3"), tmp_path / "adapter", use_rslora=True)
    overrides = [
        f"A.model.lora_adapter_path={adapter}",
        f"A.model.lora_rank={rank}",
        f"trainer.default_local_dir={tmp_path}",
    ]
    config = composed("runtime=cpu", f"A.model.path={models('qwen3')}", *overrides, name="qwen3_1_7b")
    choose_subject(config, None, set()).write_weights(config, tmp_path / "weights")
    settings = config.actor_rollout_ref.model
    assert (settings.lora_rank, settings.lora_adapter_path) == (0, None)
    assert_gives(settings.path, log_probs_of_model(PeftModel.from_pretrained(load_model(models("qwen3")), adapter)))
